from itertools import pairwise

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from salvage.core.mask import pack
from salvage.profile.gap_map import FULL, MAX_CELLS, Bins, draw_map
from tests.report.reading import grid


def draw(observed, time=None):
    return draw_map(observed.shape[1], len(observed), time, pack(observed), [])


@given(st.integers(1, 5000), st.sampled_from([0, 0.01, 0.5, 0.99, 1]), st.booleans())
def test_levels_are_the_missing_shares_in_time_order(rows, share, is_shuffled):
    random = np.random.default_rng(rows)
    missing = random.random(rows) < share
    order = random.permutation(rows) if is_shuffled else np.arange(rows)
    gap_map = draw(~missing[order][None], pa.array(order))
    shares = np.array([missing[start:stop].mean() for start, stop in pairwise(gap_map.first_rows)])
    levels = grid(gap_map, "gaps")[0]
    assert ((levels == 0) == (shares == 0)).all()
    assert ((levels == FULL) == (shares == 1)).all()
    assert np.abs(levels / FULL - shares).max() <= 1 / FULL
    drawn = grid(gap_map, "drawn")[0]
    assert (drawn[shares == 0] == 0).all()
    assert (drawn[shares == 1] == 1).all()


def test_one_missing_row_in_ten_million_stays_visible():
    observed = np.ones((1, 10_000_000), bool)
    observed[0, 7_654_321] = False
    assert np.flatnonzero(grid(draw(observed), "gaps")).tolist() == [765]


def test_the_drawn_rows_meet_a_periodic_lab_value_at_its_own_rate():
    observed = (np.arange(100_000) % 10 == 0)[None]
    assert 0.87 < grid(draw(observed), "drawn").mean() < 0.93


def test_rows_without_a_time_come_last():
    time = pa.array([None, 120, 0], pa.timestamp("s"))
    gap_map = draw(np.array([[False, True, True]]), time)
    assert grid(gap_map, "gaps").tolist() == [[0, 0, FULL]]
    assert (gap_map.times, gap_map.last_time) == (["1970-01-01 00:00", "1970-01-01 00:02", None], "1970-01-01 00:02")


def test_a_short_period_keeps_its_seconds():
    gap_map = draw(np.ones((1, 100), bool), pa.array(range(100), pa.timestamp("s")))
    assert gap_map.last_time == "1970-01-01 00:01:39"


def test_a_wider_table_gets_fewer_bins():
    assert 20_000 * (len(Bins.of(10_000_000, 20_000, None).edges) - 1) <= MAX_CELLS
