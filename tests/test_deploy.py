"""The files under deploy/, checked by the programs that read them."""

import shutil
import subprocess

import pytest


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on the PATH")


@needs("promtool")
def test_the_alert_rules_pass_their_tests(pytestconfig):
    folder = pytestconfig.rootpath / "deploy/prometheus"
    subprocess.run(["promtool", "check", "config", "prometheus.yml"], cwd=folder, check=True)
    subprocess.run(["promtool", "test", "rules", "alerts.test.yml"], cwd=folder, check=True)


@needs("systemd-analyze")
def test_systemd_accepts_the_unit(pytestconfig):
    command = ["systemd-analyze", "verify", pytestconfig.rootpath / "deploy/beamhelm.service"]
    # An unknown key is only a warning, which names the file.
    assert b"beamhelm" not in subprocess.check_output(command, stderr=subprocess.STDOUT)
