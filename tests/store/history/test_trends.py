import math

import numpy as np
import pytest

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.status import (
    Device,
    EstimateStatus,
    InstrumentStatus,
    Layout,
    LoopStatus,
    QuantityLayout,
    QuantityStatus,
)
from beamhelm.store.history.published import Published, Series
from beamhelm.store.history.trends import TrendWriter, list_series, read_trend

START_S, DAY_S = 1_790_000_100.0, 86400


def trend(folder, key, since_s=-math.inf, until_s=math.inf, points=1000):
    return read_trend(folder, key, since_s, until_s, points).columns


def test_a_spike_a_trip_a_gap_and_an_rf_frequency_survive_thinning(tmp_path):
    for start_s in (START_S, START_S + 1000):
        writer = TrendWriter(tmp_path, 1e8, 1.0)
        for second in range(400):
            spike = second == 123
            numbers = np.array([499_654_000.25 + 3 * spike])
            writer.add(start_s + second, "tripped" if spike else "closed", [Series("rf")], numbers)
        writer.close()
    fine, thin = trend(tmp_path, "rf"), trend(tmp_path, "rf", points=4)
    assert (len(fine["mean"]), fine["mean"][0]) == (81, 499_654_000.25)
    assert fine["wall_s"][:2] == [START_S + 5, START_S + 15]
    for one in (fine, thin):
        assert np.nanmax(one["max"]) == pytest.approx(499_654_003.25, abs=1e-4)
        assert np.isnan(one["mean"]).sum() == 1
        assert one["mode"].count("tripped") == 2
    assert len(trend(tmp_path, "rf", START_S + 100, START_S + 200)["mean"]) == 10
    with pytest.raises(BeamhelmError, match="no trend of 'RF'"):
        trend(tmp_path, "RF")


def test_a_small_budget_lengthens_the_steps_and_still_holds_a_month(tmp_path):
    writer, series = TrendWriter(tmp_path, 2e5, 0.1), [Series(f"s{i}") for i in range(20)]
    for hour in range(0, 40 * 24, 4):
        writer.add(START_S + 3600 * hour, "closed", series, np.full(20, hour / 24))
    writer.close()
    assert (tmp_path / "trends.sqlite").stat().st_size < 2e5
    days = np.array(trend(tmp_path, "s7")["mean"])
    assert np.nanmin(days) < 9.5
    assert np.nanmax(days) > 39.5
    assert (np.diff(days[np.isfinite(days)]) > -0.1).all()


def test_coarse_steps_join_the_last_days_fine_ones_without_a_gap(tmp_path, monkeypatch):
    monkeypatch.setattr("beamhelm.store.history.trends.DAY_S", 730)
    writer = TrendWriter(tmp_path, 1e8, 1.0)
    for second in range(40, 1500, 2):
        writer.add(START_S + second, "closed", [Series("a")], np.array([1.0]))
    writer.close()
    found = trend(tmp_path, "a")
    assert found["mean"] == [1.0] * (3 + 73)
    assert found["wall_s"][0] == START_S + 170


def test_every_published_number_has_a_trend_but_only_while_it_is_valid(tmp_path):
    lengths = {"IP:length": 1, "CAM:measured:length": 1, "residual": 1, "latent": 2, "picture": 99}
    layout = Layout(
        sensors=[Device(name="BPM", plane="x", unit="mm", scale=1e-3)],
        quantities={
            k: QuantityLayout(unit="m", length=n, description="") for k, n in lengths.items()
        },
    )
    quantities = {
        key: QuantityStatus(value=2.0, low=1.0, high=3.0, label="inferred")
        if count == 1
        else QuantityStatus(value=[5.0] * count, low=None, high=None, label="inferred")
        for key, count in lengths.items()
    }
    instruments = {"CAM": InstrumentStatus(stamp_s=0, age_s=0, problem="")}
    status = LoopStatus(name="a", kind="b", period_s=1, sensors=[None], target=[4.0])
    published, writer = Published(layout), TrendWriter(tmp_path, 1e8, 1.0)
    for step, alarm in enumerate([None, "", "a strange beam"]):
        if alarm is not None:
            status.estimate = EstimateStatus(
                quantities=quantities, stamp_s=0, stale=False, alarm=alarm, instruments=instruments
            )
        writer.add(START_S + 10 * step, "shadow", published.series, published.numbers(status))
    writer.close()
    keys = {one.key for one in list_series(tmp_path)}
    assert keys >= {"sensor:BPM", "target:BPM", "count:writes", "IP:length", "latent[1]"}
    assert not any("picture" in key or key.endswith("low") for key in keys)
    model = trend(tmp_path, "IP:length")
    assert [model[name][-2] for name in ("low", "mean", "high")] == [1, 2, 3]
    assert math.isnan(model["mean"][-1])
    assert [trend(tmp_path, key)["mean"][-1] for key in ("CAM:measured:length", "residual")] == [
        2,
        2,
    ]
    assert np.isnan(trend(tmp_path, "sensor:BPM")["mean"]).all()
