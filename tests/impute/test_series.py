"""`previous` and `interpolate`."""

from datetime import date, time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from salvage import Imputer

_ = None


def fill(method, x, mean=50.0, roles=None, **options):
    """Fitted so that a cell which the method leaves to the mean shows as `mean`."""
    table = pd.DataFrame({"x": np.array(x, float), **(roles or {})})
    imputer = Imputer(method, **options).fit(table.assign(x=mean))
    return imputer.transform(table)["x"].tolist()


def test_without_a_time_column_rows_are_evenly_spaced():
    assert fill("previous", [_, 1, _, _, 4, _]) == [50, 1, 1, 1, 4, 4]
    assert fill("interpolate", [_, 1, _, _, 4, _]) == [1, 1, 2, 3, 4, 4]


@pytest.mark.parametrize("method", ["previous", "interpolate"])
def test_none_of_a_long_outage_is_bridged(method):
    assert fill(method, [1, _, _, _, 5, _, 5], max_gap=1) == [1, 50, 50, 50, 5, 5, 5]


def test_max_gap_as_a_duration_follows_the_clock():
    hours = {"t": pd.Timestamp("2026-01-01") + pd.to_timedelta([0, 1, 2, 9, 10], "h")}
    assert fill("previous", [1, _, 3, _, 5], roles=hours, time="t", max_gap="1h") == [1, 1, 3, 50, 5]


@pytest.mark.parametrize(
    "times",
    [
        [4, 0, 1],
        ["2026-01-05", "2026-01-01", "2026-01-02"],
        [date(2026, 1, 5), date(2026, 1, 1), date(2026, 1, 2)],
        pd.to_datetime(["2026-10-25 04:00Z", "2026-10-25 00:00Z", "2026-10-25 01:00Z"]).tz_convert("CET"),
    ],
)
def test_interpolation_weighs_by_time_in_time_order(times):
    assert fill("interpolate", [8, 0, _], roles={"t": times}, time="t") == [8, 0, 2]


def test_a_date_and_a_time_of_day():
    roles = {"day": [date(2026, 1, 1), date(2026, 1, 2), date(2026, 1, 2)], "hour": [time(23), time(0), time(3)]}
    assert fill("interpolate", [0, _, 8], roles=roles, time=["day", "hour"]) == [0, 2, 8]


def test_no_reading_crosses_groups():
    roles = {"line": ["a", "b", "a", "b", "a", "c", None, None]}
    assert fill("interpolate", [1, 9, _, _, 3, _, 7, _], roles=roles, group="line") == [1, 9, 2, 9, 3, 50, 7, 50]


def test_a_row_without_a_time_has_no_neighbours():
    assert fill("previous", [1, _, 7, _], roles={"t": [0, _, _, 1]}, time="t") == [1, 50, 7, 1]


def test_categories_take_the_nearer_reading_even_if_it_is_new():
    imputer = Imputer("interpolate").fit(pa.table({"valve": ["open", "shut"]}))
    filled = imputer.transform(pa.table({"valve": ["half", _, _, "shut"]}))
    assert filled["valve"].to_pylist() == ["half", "half", "shut", "shut"]


def test_history_lends_its_readings():
    table = pd.DataFrame({"x": [0, 9, np.nan]})
    assert Imputer("previous").fit(table).transform(table[2:], history=table[:2])["x"].to_dict() == {2: 9}
