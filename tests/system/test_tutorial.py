"""Runs the tutorial's commands from a built wheel, which borrows this environment's libraries."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from beamhelm.core.loopback import free_port, loopback_environment
from beamhelm.physics.ring.lattice import load_ring
from beamhelm.web.client import Client
from rig.pytac_files import write_pytac
from rig.small_ring import DECK
from rig.waiting import PATIENCE_S, until

ROOT = Path(__file__).parents[2]
STEPS = (ROOT / "docs" / "tutorial.md").read_text().split("\n## ")


class Terminal:
    """Keeps what a shell keeps between lines. It changes only the ports, the demo's length and how
    long a read may take."""

    def __init__(self, folder):
        self.folder, self.wheels, self.jobs, self.port = folder, folder / "wheels", [], free_port()
        self.environment = os.environ | loopback_environment(free_port())
        self.environment["PYTHONPATH"] = str(self.wheels)
        programs = self.wheels / "bin", Path(sys.executable).parent, os.environ["PATH"]
        self.environment["PATH"] = ":".join(map(str, programs))
        self._starting = False

    def enter(self, line):
        line = line.replace("8080", str(self.port)).replace("--seconds 20", "--seconds 1")
        command, *arguments = line.split()
        if command == "pip":
            self._install()
        elif command == "cd":
            self.folder /= arguments[0]
            config = self.folder / "beamhelm.toml"
            config.write_text(config.read_text().replace("= 8080", f"= {self.port}"))
        elif command == "export":
            self.environment |= dict(pair.split("=") for pair in arguments)
        elif command == "kill":
            for number in arguments:
                job = self.jobs[int(number.removeprefix("%")) - 1]
                job.terminate()
                job.wait(PATIENCE_S)
        elif line.endswith("&"):
            self.jobs.append(self._start(line.removesuffix("&")))
            self._starting = True
        else:
            # A reader waits for what they have just started; we try again.
            patience_s, self._starting = PATIENCE_S * self._starting, False
            return until(lambda: self._succeeds(line), patience_s, lambda: (line, self._said))
        return ""

    def close(self):
        for job in self.jobs:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
            job.wait()

    def _start(self, line, **pipes):
        return subprocess.Popen(
            f"exec {line}",
            shell=True,
            cwd=self.folder,
            env=self.environment,
            process_group=0,
            **pipes,
        )

    def _succeeds(self, line):
        with self._start(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
            self._said = run.stdout.read()
        return run.returncode == 0 and (self._said or "nothing")

    def _install(self):
        python, built = [sys.executable, "-m"], self.folder / "dist"
        subprocess.run(
            [*python, "hatchling", "build", "-t", "wheel", "-d", built], cwd=ROOT, check=True
        )
        options = ["--no-deps", "--no-index", "--no-compile", "--target", self.wheels]
        subprocess.run([*python, "pip", "install", *options, *built.iterdir()], check=True)
        where = self.enter(f"{sys.executable} -c 'import beamhelm; print(beamhelm.__file__)'")
        assert where.startswith(str(self.wheels))


def follow(terminal, steps, effects=()):
    """What each line last printed. A line in `effects` takes a moment to show in the orbit loop's
    reason, which a reader would not notice."""
    said, client = {}, Client(f"http://127.0.0.1:{terminal.port}")
    try:
        for step in steps:
            if step.startswith("5. Run in shadow"):
                terminal.enter("beamhelm sim &")
            for block in re.findall(r"```sh\n(.*?)```", step, re.DOTALL):
                for line in block.splitlines():
                    said[line] = terminal.enter(line)
                    if line in effects:
                        until(lambda line=line: effects[line] in client.status("orbit").reason)
    finally:
        terminal.close()
    return said


def test_the_first_half_runs_as_written(tmp_path):
    load_ring().lattice.save(str(tmp_path / "ring.mat"))
    said = follow(Terminal(tmp_path), STEPS[:6])
    assert "closed" in said["beamhelm mode orbit closed --yes"]
    assert "restored" in said["beamhelm restore orbit --yes"]
    assert "shadow" in said["beamhelm status"]


def test_the_second_half_runs_as_written(tmp_path):
    """A small ring stands in for Diamond."""
    (tmp_path / "ring.lte").write_text(DECK.replace("ID", "SOURCE"))
    load_ring(tmp_path / "ring.lte").lattice.save(str(tmp_path / "DIAD.mat"))
    write_pytac(tmp_path / "DIAD", tmp_path / "ring.lte")
    terminal = Terminal(tmp_path)
    terminal.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    said = follow(terminal, STEPS[6:], {"beamhelm fault fast-feedback on": "FOFB-01:RUN"})
    assert "gain" in said["beamhelm preset diff orbit users"]
    assert "in y it takes SR-VSTR-" in said["beamhelm bump orbit id5 --at 'source#5' yp=0.01 --yes"]
    assert "closed" in said["beamhelm status"]
    assert "SR01A-CS-FOFB-01:RUN" in said["beamhelm status"]
    assert "now shadow" in said["beamhelm mode orbit shadow"]


def test_the_linac_tutorial_runs_as_written(tmp_path):
    terminal = Terminal(tmp_path)
    terminal.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    said = follow(terminal, [(ROOT / "docs" / "tutorial-linac.md").read_text()])
    plan = "beamhelm plan spacing IP:bunch_spacing="
    assert "bunch_length" in said["beamhelm track shots.h5 --name TCAV3"]
    assert "cannot be reached" in said[plan + "400e-6 IP:energy=9.97e9.."]
    applied = said[plan + "150e-6 IP:energy=10e9 --apply --yes"]
    assert float(applied.split()[-2]) == pytest.approx(150e-6, abs=10e-6)
    assert "restored" in said["beamhelm restore spacing --yes"]
