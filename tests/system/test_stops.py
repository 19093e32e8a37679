"""A stop always works, nothing is armed late, and feedback never ends unseen."""

import json
import resource
import socket
import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.request import urlopen

import psutil
import pytest

from rig.circuit import Circuit
from rig.processes import freeze, frozen, has_exited, thaw
from rig.ring_loop import writing
from rig.waiting import PATIENCE_S, until

MODE_SEL, MODE_STS = "BH:orbit:Mode-Sel", "BH:orbit:Mode-Sts"
NO_ALARM, MINOR, MAJOR = 0, 1, 2
TWIN = '[loops.twin]\nkind = "orbit"\ndevices = "devices.csv"\nresponse = "response.csv"\n'


def post(s, action, loop="orbit", **body):
    """Sends as any HTTP client would. Call the result for the reply."""
    connection = HTTPConnection("127.0.0.1", s.service.http_port, timeout=PATIENCE_S)
    token = (s.folder / "state" / "token").read_text().strip()
    headers = {"Authorization": f"Bearer {token}"}
    connection.request("POST", f"/api/loops/{loop}/{action}", json.dumps(body), headers)

    def reply():
        with closing(connection):
            return json.load(connection.getresponse())

    return reply


def shows(s, mode, severity):
    with Circuit(s.service.ca_port, MODE_STS) as pvs:
        until(lambda: pvs.get(MODE_STS) == (mode, severity), what=lambda: pvs.get(MODE_STS))


def alarm_metric(s, cause):
    with urlopen(f"{s.service.client.url}/metrics") as page:
        return f'beamhelm_alarm{{cause="{cause}",loop="orbit"}} 1.0' in page.read().decode()


def test_a_frozen_service_drops_old_arming_requests_and_keeps_a_stop(site):
    s = site(service="arm_from_pvs = true", more=TWIN)
    s.service.wait(lambda status: status.verdict == "approved")
    with Circuit(s.service.ca_port, MODE_SEL) as pvs:
        freeze(s.service.process)
        pvs.send_put(MODE_SEL, "closed")
        step, stop = post(s, "step", confirm=True), post(s, "mode", "twin", mode="off")
        reset = post(s, "reset", "twin")
        time.sleep(10.2)
        thaw(s.service.process)
        assert not pvs.put_succeeded()
    assert not step()["ok"]
    assert "too late" in reset()["message"]
    assert stop()["ok"]
    status = s.service.status()
    assert (status.mode, status.alive, s.ring.puts(s.ioc)) == ("shadow", True, 0)
    assert any(
        "mode closed: refused: the command came too late" in e.message for e in status.events
    )
    assert s.service.status("twin").mode == "off"
    assert writing(s).service.status().mode == "closed"

    # After a short freeze, the order in which two connections were written is unknown.
    s.service.order("mode", mode="shadow")
    with frozen(s.service.process):
        replies = post(s, "mode", mode="off"), post(s, "mode", mode="closed", confirm=True)
        time.sleep(1.6)
    assert [reply()["ok"] for reply in replies] == [True, False]


def test_a_stop_queued_behind_other_commands_comes_before_the_next_step(site):
    s = writing(site(period_s=0.02))
    (worker,) = s.service.workers()
    freeze(worker)
    replies = [post(s, "reset"), *(post(s, "renew") for _ in range(5)), post(s, "mode", mode="off")]
    # The supervisor answers these only after it has read the seven.
    for _ in range(3):
        s.service.status()
    # Longer than a tick that was under way may take from its read to its write.
    time.sleep(1.1)
    puts = s.ring.puts(s.ioc)
    thaw(worker)
    assert all(reply()["ok"] for reply in replies)
    assert s.service.ticks(3).mode == "off"
    assert s.ring.puts(s.ioc) <= puts + 1
    _arming, *seven = (event for event in s.service.status().events if event.origin)
    assert seven[6].message.startswith("mode off")
    # All were taken between the same two ticks.
    assert len({event.wall_s for event in seven}) == 1


@pytest.fixture
def many_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 4096), limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_both_stops_work_among_more_idle_clients_than_descriptors(site, stack, many_descriptors):
    s = writing(site())
    supervisor = psutil.Process(s.service.process.pid)
    supervisor.rlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    screen = stack.enter_context(Circuit(s.service.ca_port, MODE_STS))
    for port in (s.service.http_port, s.service.ca_port):
        for _ in range(1030):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
    with Circuit(s.service.ca_port, MODE_SEL) as pvs:
        assert screen.get(MODE_STS) == ("closed", NO_ALARM)
        pvs.send_put(MODE_SEL, "shadow")
        assert pvs.put_succeeded()
    assert "now off" in writing(s).service.order("mode", mode="off").message

    writing(s)
    supervisor.rlimit(resource.RLIMIT_NOFILE, (3, 1024))
    stop = post(s, "mode", mode="off")
    until(lambda: "no one could stop this loop" in s.service.log)
    supervisor.rlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    assert "tripped" in stop()["message"]
    assert len(s.service.log) < 10_000


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_kick_left_in_by_a_shutdown_is_a_warning_until_it_is_restored(site, end):
    s = site()
    s.service.order("measure", average=1000)
    until(lambda: s.ring.setpoints(s.ioc).any())
    s.ioc.put("SR:INJECTION", 1)
    s.service.wait(lambda status: status.verdict == "held")
    getattr(s.service, end)()
    assert s.ring.setpoints(s.ioc).any()
    status = s.service.start().wait(lambda status: status.warnings)
    assert "was left in" in status.warnings[0]
    assert "COR001X" in status.warnings[0]
    s.ioc.put("SR:INJECTION", 0)
    s.service.wait(lambda status: status.verdict != "held")
    s.service.order("restore")
    s.service.wait(lambda status: status.outcome and not status.warnings)
    assert not s.ring.setpoints(s.ioc).any()


def test_a_hung_worker_is_in_alarm_and_reset_replaces_it(site):
    s = writing(site(guard={"read_timeout_s": 0.5}))
    (worker,) = s.service.workers()
    freeze(worker)
    assert s.service.wait(lambda status: status.alarm).alarm_cause == "hung"
    shows(s, "closed", MAJOR)
    assert alarm_metric(s, "hung")
    assert "takes this stop first" in s.service.submit("mode", mode="off").message
    s.service.order("reset")
    assert "hung and was ended with the loop closed" in s.service.ticks(1).last_trip.message
    shows(s, "shadow", NO_ALARM)
    until(lambda: has_exited(worker))
    writing(s)


def test_a_long_pause_and_a_crash_while_closed_are_in_alarm(site):
    s = site(run=False)
    text = s.service.config.read_text()
    s.service.config.write_text(text.replace("period_s", "pause_alarm_s = 1\nperiod_s"))
    s.service.start()
    writing(s)
    s.ioc.put("SR:INJECTION", 1)
    assert "paused for over 1 s" in s.service.wait(lambda status: status.alarm).reason
    shows(s, "closed", MINOR)
    s.ioc.put("SR:INJECTION", 0)
    shows(s, "closed", NO_ALARM)

    s.service.kill()
    status = s.service.start().status()
    assert "the service died with the loop closed" in status.reason
    assert "the service died with the loop closed" in [event.message for event in status.events]
    s.service.stop()
    s.service.start()
    shows(s, "shadow", MAJOR)
    assert alarm_metric(s, "crashed")
    s.service.order("mode", mode="shadow")
    shows(s, "shadow", NO_ALARM)
    writing(s).service.stop()
    assert not s.service.start().status().alarm
