"""An EPICS base IOC in its own process, read and written through its console, not the network."""

import ast
import os
import subprocess
import sys

from beamhelm.core.loopback import free_port, loopback_environment
from rig.processes import freeze, thaw

# With one repeater for all parallel tests, a service would lose it whenever another test ends.
OWN_REPEATER = dict.fromkeys(("EPICS_CA_REPEATER_PORT", "EPICS_CAS_BEACON_PORT"), str(free_port()))

# Each line of standard input is a field to get or put. QSRV2 serves pvAccess if asked to.
CONSOLE = """
import ctypes, os, sys
from epicscorelibs import ioc
extras = {}
if sys.argv[2] == "pva":
    import pvxslibs.path
    os.environ["PVXS_QSRV_ENABLE"] = "YES"
    extras = dict(
        extra_dbd_load=[("pvxsIoc.dbd", pvxslibs.path.dbd_path)],
        extra_dso_load=["pvxslibs.lib.pvxsIoc"],
    )
replies = os.fdopen(os.dup(1), "w", 1)
os.dup2(2, 1)
if sys.argv[3]:
    ioc.iocshRegisterCommon()
    ioc.ioc(f'asSetFilename("{sys.argv[3]}")')
ioc.start_ioc(sys.argv[1], **extras)
print("None", file=replies)
core, DOUBLE, STRING = ioc.dbCore, 10, 0
for line in sys.stdin:
    name, value = eval(line)
    address = ctypes.create_string_buffer(256)
    status = core.dbNameToAddr(name.encode(), address)
    if status:
        reply = "no such field"
    elif value is None:
        data, count = (ctypes.c_double * 8192)(), ctypes.c_long(8192)
        status = core.dbGetField(address, DOUBLE, data, None, ctypes.byref(count), None)
        reply = [repr(x) for x in data[: count.value]]
    elif isinstance(value, str):
        text = ctypes.create_string_buffer(value.encode(), 40)
        reply = status = core.dbPutField(address, STRING, text, ctypes.c_long(1))
    else:
        data = (ctypes.c_double * len(value))(*map(float, value))
        reply = status = core.dbPutField(address, DOUBLE, data, ctypes.c_long(len(value)))
    print(repr((status, reply)), file=replies)
os._exit(0)
"""


def record(kind, name, **fields):
    body = "".join(f' field({key}, "{value}")' for key, value in fields.items())
    return f'record({kind}, "{name}") {{{body} }}\n'


class Ioc:
    def __init__(self, folder, database, pva=False, access=""):
        self.port, self.pva_port, self.search_port = free_port(), free_port(), free_port()
        self._path = folder / f"ioc-{self.port}.db"
        self._path.write_text(database, "latin-1")
        rules = self._path.with_suffix(".acf")
        rules.write_text(access)
        self._arguments = [str(self._path), "pva" if pva else "ca", str(rules) if access else ""]
        self.process = None

    def start(self, **settings):
        environment = os.environ | loopback_environment(self.port) | OWN_REPEATER | settings
        environment["EPICS_PVAS_SERVER_PORT"] = str(self.pva_port)
        environment["EPICS_PVAS_BROADCAST_PORT"] = str(self.search_port)
        with self._path.with_suffix(".log").open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-c", CONSOLE, *self._arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=environment,
            )
        assert self.process.stdout.readline(), self._path.with_suffix(".log").read_text()
        return self

    def _ask(self, name, value):
        print(repr((name, value)), file=self.process.stdin, flush=True)
        status, reply = ast.literal_eval(self.process.stdout.readline())
        assert status == 0, f"{name}: {reply}"
        return reply

    def get_all(self, name):
        return [float(text) for text in self._ask(name, None)]

    def get(self, name):
        return self.get_all(name)[0]

    def put(self, name, value):
        numbers = value if isinstance(value, list) else [value]
        self._ask(name, value if isinstance(value, str) else [repr(float(x)) for x in numbers])

    def freeze(self):
        freeze(self.process)

    def thaw(self):
        thaw(self.process)

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
