from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import salvage
from salvage.maximizer import quotas
from salvage.settings.search import SearchSettings

HALF_OF_EACH_DAY = SearchSettings(min_period_coverage=0.5, period="1d")


def test_missing_cells_belong_to_no_part():
    (classes,) = quotas(SearchSettings(min_class_rows=2), target=pa.chunked_array([[1.0, np.nan], [None, 0.0, 1.0]]))
    assert classes.labels.to_pylist() == [1, 0]
    assert (classes.stratum.tolist(), classes.minimum.tolist()) == ([0, -1, -1, 1, 0], [2, 2])


def test_a_share_is_rounded_up_but_not_for_rounding_error():
    (groups,) = quotas(
        SearchSettings(min_group_coverage=0.07), group=pa.array(["a"] * 100 + ["b"] * 15).dictionary_encode()
    )
    assert groups.minimum.tolist() == [7, 2]


@pytest.mark.parametrize(
    "time",
    [
        pa.array([datetime(2026, 1, 3, 7), None, datetime(2026, 1, 1, 6), datetime(2026, 1, 2, 5)]),
        pa.array([date(2026, 1, 3), None, date(2026, 1, 1), date(2026, 1, 1)]),
        pa.array([2 * 86_400 * 10**9 + 5000, None, 1, 2], pa.timestamp("ns", "Europe/Berlin")),
        pa.array([200_000, None, 10, 86_409]),
    ],
)
def test_periods_count_from_the_earliest_time(time):
    (periods,) = quotas(HALF_OF_EACH_DAY, time=time)
    assert periods.stratum.tolist() == [0, -1, 1, 1]


def test_text_is_no_time():
    with pytest.raises(salvage.InputError, match="needs times or seconds"):
        quotas(HALF_OF_EACH_DAY, time=pa.array(["Monday"]))


def test_period_coverage_keeps_a_subset_from_being_just_last_winter():
    data = pd.DataFrame({"time": pd.date_range("2026-01-01", periods=96, freq="h"), "old": 1.0, "a": 1.0, "b": 1.0})
    data.loc[:23, ["a", "b"]] = np.nan
    assert salvage.maximize(data, time="time").top(1)[0].columns == ["old", "a", "b"]
    assert salvage.maximize(data, time="time", min_period_coverage=0.5, period="1d").top(1)[0].columns == ["old"]


def test_coverage_is_a_share_of_the_rows_that_have_a_target():
    data = pl.DataFrame({"line": ["a", "a", "b"], "y": ["ok", None, "ok"], "x": [1, 2, 3]}).cast(
        {"line": pl.Categorical}
    )
    assert salvage.maximize(data, target="y", group="line", min_group_coverage=1, min_class_rows=2).rows == [2]
