from collections import Counter
from datetime import datetime, timedelta
from itertools import groupby

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

import salvage
from salvage.core.mask import Mask, identical_columns, pack
from salvage.profile.outages import TimeAxis, gap_runs
from salvage.profile.patterns import commonest_patterns, groups
from salvage.store.plan import FrontierColumns
from tests.prepared import start

_ = None


def hours(*offsets):
    return [datetime(2026, 3, 1, 6, 17) + timedelta(hours=offset) for offset in offsets]


def profile_of(tmp_path, columns, **settings):
    return start(tmp_path, columns, "profile", **settings).profile


def test_a_small_table_by_hand(tmp_path):
    columns = {
        "time": hours(0, 1, 2, 3, 4),
        "full": [7, 7, 7, 7, 7],
        "a": [1.0, _, float("nan"), 4, 5],
        "b": ["x", "", _, "y", "y"],
        "c": [_, 2, 3, 4, -5],
    }
    profile = profile_of(tmp_path, columns, time="time")
    assert (profile.rows, profile.columns, profile.missing_cells) == (5, 5, 5)
    assert [(c.missing, c.is_constant) for c in profile.by_column] == [(0, 0), (0, 1), (2, 0), (2, 0), (1, 0)]
    assert (profile.by_column[4].low, profile.by_column[4].high) == (-5, 4)
    assert profile.by_row == {0: 2, 1: 1, 2: 2}
    assert [(p.missing, p.rows) for p in profile.patterns] == [(["a", "b"], 2), ([], 2), (["c"], 1)]
    assert [(g.columns, g.rows, g.identical) for g in profile.groups] == [(["a", "b"], 2, True)]
    assert [(o.columns, o.start, o.seconds) for o in profile.outages] == [
        (["a", "b"], "2026-03-01 07:17:00", 7200),
        (["c"], "2026-03-01 06:17:00", 3600),
    ]
    assert dict(profile.row_deletion) == {"rows": 2, "columns": 4, "cells": 8}
    assert dict(profile.column_deletion) == {"rows": 5, "columns": 1, "cells": 5}


def test_outages_follow_time_where_rows_are_unsorted(tmp_path):
    profile = profile_of(tmp_path, {"time": hours(3, 0, 1, 4, 2), "a": [_, 1, _, 2, _]}, time="time")
    assert [(o.first_row, o.rows, o.seconds) for o in profile.outages] == [(2, 3, 3 * 3600)]


def test_each_machine_has_its_own_outages(tmp_path):
    columns = {"time": hours(0, 0, 1, 1, 2, 2), "machine": list("ABABAB"), "a": [1, _, _, 2, _, 3]}
    profile = profile_of(tmp_path, columns, time="time", group="machine")
    assert [(o.first_row, o.rows, o.seconds) for o in profile.outages] == [(2, 2, 7200), (1, 1, 3600)]


def test_a_time_without_any_row_is_an_outage():
    axis = TimeAxis.of(5, pa.array(hours(0, 1, 2, 50, 51)))
    assert [(o.start, o.seconds) for o in axis.silences(3)] == [("2026-03-01 08:17:00", 48 * 3600)]


def test_a_lab_value_is_not_silent_between_samples():
    axis, row = TimeAxis.of(1000), np.arange(1000)
    sensors = [row % 96 == 0, row % 200 < 100, row < 985, row < 995]
    assert [axis.is_silent(pack(flags)) for flags in sensors] == [False, False, True, False]


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([1, 2, 63, 64, 65])), min_size=1, max_size=8))
def test_gap_runs_are_those_of_a_plain_loop(stretches):
    flags = [flag for flag, length in stretches for _ in range(length)]
    runs = [[row for row, _ in run] for seen, run in groupby(enumerate(flags), lambda cell: cell[1]) if not seen]
    starts, stops = gap_runs(pack(np.array(flags)), len(flags))
    assert list(zip(starts, stops, strict=True)) == [(run[0], run[-1] + 1) for run in runs]


@given(st.integers(0, 999), st.integers(1, 200), st.integers(1, 6))
def test_patterns_are_those_of_a_plain_count(seed, rows, columns):
    flags = np.random.default_rng(seed).random((columns, rows)) < 0.8
    mask = Mask([str(i) for i in range(columns)], rows, pack(flags))
    expected = Counter(tuple(map(str, np.flatnonzero(~row))) for row in flags.T)
    distinct, patterns = commonest_patterns(mask, identical_columns(mask.bits, range(len(mask.names))), 5)
    assert distinct == len(expected)
    assert [(tuple(pattern.missing), pattern.rows) for pattern in patterns] == expected.most_common(5)


def test_sensors_on_one_gateway_go_together_and_sparse_strangers_do_not():
    rng, row = np.random.default_rng(0), np.arange(5000)
    gateway = (row < 1000) | (row >= 1500)
    flags = [gateway, rng.random(5000) < 0.05, gateway & (row > 30), rng.random(5000) < 0.05, row > 2000]
    mask = Mask(list("abcde"), 5000, pack(np.array(flags)))
    assert [
        (g.columns, g.rows, g.identical) for g in groups(mask, identical_columns(mask.bits, range(len(mask.names))))
    ] == [(["a", "c"], 500, False)]


def test_an_outage_has_its_start_end_and_machine(tmp_path):
    columns = {"time": hours(0, 1, 2, 3, 4, 5), "machine": list("AAABBB"), "a": [1, _, _, _, 2, 3]}
    profile = profile_of(tmp_path, columns, time="time", group="machine")
    assert [(o.machine, o.start, o.end, o.last_row, o.ongoing) for o in profile.by_column[2].outages] == [
        ("A", "2026-03-01 07:17:00", None, 2, True),
        ("B", "2026-03-01 09:17:00", "2026-03-01 10:17:00", 3, False),
    ]


@given(st.integers(0, 999))
def test_the_listed_outages_are_the_longest_of_all(seed):
    rng = np.random.default_rng(seed)
    gaps = np.repeat(rng.random((200, 3)) < 0.3, rng.integers(2, 30, 200), axis=0)
    runs = {(start, stop) for column in gaps.T for start, stop in zip(*gap_runs(pack(~column), len(gaps)), strict=True)}
    profile = salvage.missingness(np.where(gaps, np.nan, 1))
    assert [outage.rows for outage in profile.outages] == sorted((stop - start for start, stop in runs))[:-21:-1]
    for outage in profile.outages:
        assert gaps[outage.first_row : outage.last_row + 1, list(map(int, outage.columns))].all()


def test_the_plan_has_the_columns_of_every_width_and_an_outage_of_all_sensors(tmp_path):
    columns = {"a": [1, 2, 3, _, _, _], "b": [1, 2, 3, 4, _, _], "c": [1, 2, _, _, _, _], "y": [1.5, 2, 3, 4, 5, _]}
    run = start(tmp_path, columns, "maximize", target="y")
    widths = run.attempt.load(FrontierColumns)
    assert [widths.columns(width) for width in (1, 2, 3)] == [[1], [0, 1], [0, 1, 2]]
    assert [(r.rows_gained, r.cells_gained) for r in run.plan.repairs if r.is_shared_outage] == [(1, 2)]
