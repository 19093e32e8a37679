"""pyepics in a process of its own."""

import contextlib
import json
import subprocess
import sys

# libca reads the environment only once, so each server gets a client process of its own.
PYEPICS = """
import json, sys, warnings
import epics
def read(name):
    pv = epics.get_pv(name, connect=True, timeout=60, auto_monitor=False)
    text = "char" in pv.type or "enum" in pv.type
    control = pv.get_ctrlvars(timeout=60)
    # After a caput, get_pv returns that call's monitored PV, whose cached value may lag.
    reading = pv.get_with_metadata(as_string=text, use_monitor=False, timeout=60)
    return control | reading | {"writable": pv.write_access}
monitors = {}
def stamps(name):
    # Of the updates that a monitor has had since the first call.
    if name not in monitors:
        seen = []
        monitors[name] = seen, epics.PV(name, lambda **one: seen.append(one["timestamp"]))
    return monitors[name][0]
def put(name, value):
    return epics.caput(name, value, wait=True, connection_timeout=60)
for line in sys.stdin:
    function, *arguments = json.loads(line)
    answer = globals()[function](*arguments)
    print("=", json.dumps(answer, default=lambda one: list(one)), flush=True)
"""


@contextlib.contextmanager
def pyepics(environment=None):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PYEPICS], env=environment, **pipes) as client:

        def call(*arguments):
            print(json.dumps(arguments), file=client.stdin, flush=True)
            return json.loads(next(line[1:] for line in client.stdout if line.startswith("=")))

        yield call
