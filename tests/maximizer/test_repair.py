import numpy as np
from hypothesis import given

import salvage
from salvage.maximizer import Repair, repairs
from tests.maximizer import plain
from tests.maximizer.plain import generators, with_gaps


def gain(seen, subset, repaired):
    fixed = seen.copy()
    fixed[:, repaired] = seen.any(axis=1, keepdims=True)
    columns = {*subset.columns, *repaired}
    rows = int(plain.complete(fixed, columns).sum())
    return rows - subset.rows, rows * len(columns) - subset.cells


@given(generators)
def test_gains_are_what_repairing_the_table_gives(rng):
    seen = plain.random_table(rng, rng.choice([30, 2000]), rng.integers(2, 14))
    seen[0] = True
    frontier = salvage.maximize(with_gaps(seen))
    subset = frontier.top(2)[-1]
    found = repairs(frontier, subset, limit=1000)
    mended = [r for r in found if not r.is_shared_outage]
    assert [(r.rows_gained, r.cells_gained) for r in mended] == [gain(seen, subset, r.columns) for r in mended]
    assert sum(r.rows_gained for r in found if r.is_shared_outage) == (~seen.any(axis=1)).sum()
    assert [r.cells_gained for r in found] == sorted((r.cells_gained for r in found), reverse=True)
    assert all([column] in [r.columns for r in mended] for column in subset.columns if gain(seen, subset, [column])[0])
    assert repairs(frontier, subset, limit=2) == found[:2]


def test_a_gateway_is_ranked_as_one_and_chance_overlaps_are_not():
    seen = np.ones((1000, 8), bool)
    seen[:50, :3] = seen[45:65, 3] = seen[100:110, 0] = seen[200:, 6] = seen[:, 7] = False
    frontier = salvage.maximize(with_gaps(seen), exclude=[7])
    assert repairs(frontier, frontier.top(1)[0]) == [
        Repair([6], rows_gained=0, cells_gained=925),
        Repair([0, 1, 2], rows_gained=55, cells_gained=330),
        Repair([3], rows_gained=15, cells_gained=90),
        Repair([0], rows_gained=10, cells_gained=60),
    ]


def test_an_outage_of_all_sensors_is_ranked_but_rows_without_a_target_are_not():
    table = np.ones((100, 4))
    table[:30, :3] = np.nan
    table[20:50, 3] = np.nan
    frontier = salvage.maximize(table, target=3)
    assert repairs(frontier, frontier.top(1)[0]) == [Repair([0, 1, 2], 20, 60, is_shared_outage=True)]
