"""With `causal`, no fill uses a later row."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from salvage import Imputer
from salvage.impute.autoregression import Autoregression, SeriesGaps
from salvage.impute.kalman import MAX_GAPS, KalmanFilter


@pytest.mark.parametrize("method", ["previous", "interpolate", "regression", "mice", "auto"])
@pytest.mark.parametrize("max_gap", [None, 3, "3min"])
def test_a_row_is_filled_the_same_with_and_without_later_rows(method, max_gap, sensors, hide):
    true = sensors(rows=460, columns=3, memory=0.95).assign(line=["A", "B"] * 230)
    true.loc[430:, "s1"] += np.linspace(0, 50, 30)  # it drifts out of the fitted range
    table = hide(true, 0.2).assign(line=true.line)
    table.loc[410:425, "s0"] = np.nan
    imputer = Imputer(method, time="time", group="line", max_gap=max_gap, causal=True).fit(table[:400])
    later = table[400:]
    together = imputer.transform(later)
    for row in range(1, 60, 4):
        alone = imputer.transform(later[row : row + 1], history=later[:row])
        pd.testing.assert_frame_equal(alone, together[row : row + 1], rtol=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_the_filter_gives_what_solving_each_prefix_gives(seed):
    random = np.random.default_rng(seed)
    missing = random.random((12, 3)) < 0.5
    linked = np.append(False, random.random(11) < 0.8)
    design = random.normal(size=(12, 3)) * ~missing
    model = Autoregression(step=0.5 * random.normal(size=(3, 3)), precision=np.cov(random.normal(size=(3, 12))))
    row_precision = np.cov(random.normal(size=(3, 12)))
    kalman = KalmanFilter(model, row_precision)
    filled = np.vstack([kalman.fill(design[rows], missing[rows], linked[rows])[0] for rows in (slice(5), slice(5, 12))])
    for end in range(1, 13):
        expected = SeriesGaps(missing[:end], linked[:end]).fill(design[:end], model, row_precision)
        assert filled[end - 1] == pytest.approx(expected[-1], abs=0.02)


def test_a_row_with_too_many_gaps_is_filled_from_its_own_cells(sensors):
    table = sensors(rows=1500, columns=MAX_GAPS + 10, memory=0.9)
    imputer = Imputer(time="time", causal=True).fit(table)
    batch = table[:3].copy()
    batch.iloc[1, : MAX_GAPS + 1] = np.nan
    batch.iloc[2, 0] = np.nan
    filled = imputer.transform(batch)
    for row in (1, 2):
        pd.testing.assert_frame_equal(filled[row : row + 1], imputer.transform(batch[row : row + 1]))


def test_intervals_cover_their_level(sensors, hide):
    true = sensors(rows=3000, memory=0.95)
    table = hide(true, 0.2)
    low, high = Imputer(time="time", causal=True).fit(table[:1500]).intervals(table[1500:], level=0.9)
    covered = ((low <= true[1500:]) & (true[1500:] <= high)).to_numpy()
    assert covered[table[1500:].isna()].mean() == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["drifting", "explained", "noise"])
def test_auto_holds_an_hourly_analyser_only_where_that_is_better(kind, seed, sensors):
    table = sensors(rows=6000, columns=3, memory=0.9, seed=seed)
    noise = np.random.default_rng(seed + 10).normal(size=6000)
    analyser = {"drifting": lfilter([1], [1, -0.995], noise), "explained": table.s0 + 0.1 * noise, "noise": noise}[kind]
    table["analyser"] = np.where(table.index % 60 == 0, analyser, np.nan)
    imputer = Imputer("auto", time="time", causal=True).fit(table)
    assert (imputer.methods_["analyser"] == "previous") == (kind == "drifting")
    if kind == "drifting":
        assert imputer.transform(table)["analyser"].equals(table["analyser"].ffill())
        assert imputer.validate(table)["columns"][-1]["badness"] < 0.9
