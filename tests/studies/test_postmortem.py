"""Faults of each sort are injected into a closed loop, and the report must name them."""

import numpy as np
import pytest

from beamhelm.core.commands import Reset, SetMode
from beamhelm.core.errors import BeamhelmError
from beamhelm.core.snapshot import DISCONNECTED, ChannelInfo
from beamhelm.studies.postmortem.diagnosis import diagnose
from beamhelm.studies.postmortem.incident import find_incident
from beamhelm.studies.postmortem.page import render
from rig.recorded import ORBIT, RecordedLoop
from rig.toy_ring import ToyRing


def lose_the_beam(run):
    run.ticks(8).machine.conditions[0] = 0


def reversed_corrector(run):
    run.plant[:, 2] *= -1
    run.errors_m -= 2 * run.plant[:, 2] * run.machine.setpoints[2]
    run.kicks[2] += 2e-5


def dead_corrector(run):
    run.errors_m += run.plant[:, 10] * (run.machine.setpoints[10] + 2e-5)
    run.plant[:, 10] = 0


def _change_plant(run, plant):
    run.errors_m += (run.plant - plant) @ run.machine.setpoints
    run.plant = plant
    run.kicks += run.rng.normal(0, 5e-6, len(run.kicks))


def reversed_plane(run):
    _change_plant(run, run.plant * np.repeat([1, -1], 8))


def tenfold_response(run):
    _change_plant(run, run.plant * 10)


def other_optics(run):
    _change_plant(run, np.roll(run.plant.reshape(2, 40, 16), 9, axis=1).reshape(80, 16))


def foreign_put(run):
    run.machine.setpoints[5] += 3e-5


def stuck_supply(run):
    row, stuck = run.loop.parts.wiring.readback_rows.start + 4, run.machine.setpoints[4]
    run.machine.meddle = lambda snapshot: snapshot.values.put(row, stuck)
    run.kicks[4] += 1e-4


def dead_ioc(run):
    def meddle(snapshot):
        snapshot.values[-40:], snapshot.severities[-40:] = np.nan, DISCONNECTED

    run.machine.meddle = meddle


def jumping_bpm(run):
    run.errors_m[7] += 2e-3
    lose_the_beam(run)


def stray_kick(run):
    run.kicks[3] += 4e-5
    lose_the_beam(run)


def kick_beyond_the_travel(run):
    run.kicks[3] += 8e-4


CASES = [
    (reversed_corrector, "device", "COR003X acted the wrong way"),
    (dead_corrector, "device", "COR003Y had next to no effect"),
    (foreign_put, "device", "COR006X went to"),
    (stuck_supply, "device", "COR005X's readback left its setpoint"),
    (dead_ioc, "device", "BPM001Y is not connected; and likewise 39 other"),
    (jumping_bpm, "device", "BPM008X moved by"),
    (reversed_plane, "matrix", "Every step in y acted the wrong way"),
    (tenfold_response, "matrix", "times the predicted effect"),
    (other_optics, "matrix", "matrix"),
    (lose_the_beam, "outside", "The permit SR:CURRENT reads 0"),
    (stray_kick, "outside", "The permit SR:CURRENT reads 0"),
    (kick_beyond_the_travel, "outside", "Something else moved the orbit"),
]


def tripped(folder, fault, seed=0):
    ring, toml = ToyRing(bpms=40, correctors=8, seed=seed), ORBIT + "guard.total_travel = 0.2"
    with RecordedLoop(folder, toml=toml, ring=ring) as run:
        run.rng = np.random.default_rng(seed)
        fault(run.closed().ticks(60))
        run.until(lambda loop: loop.mode == "tripped").ticks(2)
    return find_incident(run.folder, None, pytest.fail)


@pytest.mark.parametrize(("fault", "culprit", "words"), CASES)
def test_the_likelier_cause_is_the_injected_one(tmp_path, fault, culprit, words):
    incident = tripped(tmp_path, fault)
    diagnosis = diagnose(incident)
    assert (diagnosis.cause.culprit, words in diagnosis.cause.text) == (culprit, True), diagnosis
    assert "<svg" in render(incident, diagnosis)


def test_a_device_is_not_taken_for_one_whose_name_begins_like_its_own(tmp_path):
    incident = tripped(tmp_path, foreign_put)
    assert [incident.is_named(name) for name in ("COR006X", "COR00", "")] == [True, False, False]


@pytest.mark.parametrize("factor", [-1, 1e-3])
def test_a_matrix_that_is_wrong_from_the_start_is_blamed_after_a_soft_start(tmp_path, factor):
    ToyRing().write_tables(tmp_path, factor=factor)
    with RecordedLoop(tmp_path) as run:
        run.ticks(10).closed().until(lambda loop: loop.mode == "tripped")
    diagnosis = diagnose(find_incident(run.folder, None, pytest.fail))
    assert (diagnosis.cause.culprit, diagnosis.kick) == ("matrix", []), diagnosis


def test_a_kick_that_the_loop_corrected_is_found_with_its_time_place_and_size(tmp_path):
    diagnosis = diagnose(tripped(tmp_path, stray_kick))
    assert (diagnosis.first.source, diagnosis.first.time_s) == ("motion", pytest.approx(-0.8, 1e-3))
    assert "0.04 mrad at COR004X" in diagnosis.kick[-1]


def test_a_kick_in_the_very_tick_that_lost_the_beam_is_found(tmp_path):
    def fault(run):
        run.kicks[12], run.machine.conditions[0] = 3e-4, 0

    assert "0.3 mrad at COR005Y" in diagnose(tripped(tmp_path, fault)).kick[-1]


def test_a_trip_is_chosen_by_its_time_and_recorded_text_stays_text(tmp_path):
    with RecordedLoop(tmp_path) as run:
        run.closed().ticks(10)
        with pytest.raises(BeamhelmError, match="no trip is on record"):
            find_incident(run.folder, None, pytest.fail)
        foreign_put(run)
        earlier = run.until(lambda loop: loop.mode == "tripped").loop.last_trip
        run.command(Reset()).ticks(30)
        lose_the_beam(run.command(SetMode(mode="closed", confirm=True, by="<script>", why="<b>")))
        run.ticks(3)
    assert find_incident(run.folder, earlier.wall_s + 1, pytest.fail).trip == earlier
    latest = find_incident(run.folder, None, pytest.fail)
    page = render(latest, diagnosis := diagnose(latest))
    assert "SR:CURRENT" in diagnosis.first.text
    assert "&lt;script&gt;" in page
    assert not any(text in page for text in ("<script", "<b>", "http", "src="))


def test_a_text_is_reported_as_it_was_at_each_tick_whenever_the_checkpoints_fell(tmp_path):
    with RecordedLoop(tmp_path) as run:

        def show(text, ticks):
            channels = {**run.machine.describe(), "SR:CURRENT": ChannelInfo(text=text)}
            run.machine.describe = lambda: channels
            run.ticks(ticks)

        run.closed()
        show("before the window", 320)
        show("within it", 10)
        run.recorder.checkpoint()
        lose_the_beam(run)
        run.until(lambda loop: loop.mode == "tripped")
    texts = [
        one["SR:CURRENT"].text for one in find_incident(run.folder, None, pytest.fail).channels
    ]
    assert (texts[0], texts[-1]) == ("before the window", "within it")
