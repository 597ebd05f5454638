import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings

import salvage
from salvage.core.mask import pack
from salvage.maximizer.greedy import greedy_order
from tests.maximizer.plain import generators, published_greedy, random_table, with_gaps

PAPER_GAPS = [[1, 6, 10], [2], [3, 9], [1, 4, 7], [2, 5, 10], [3, 6, 10], [3, 4, 7, 10], [1, 3, 4, 8], [6, 9], [10]]


@pytest.fixture
def paper():
    return pd.DataFrame(
        {c: [None if c in gaps else 100 * c + row for row, gaps in enumerate(PAPER_GAPS, 1)] for c in range(1, 12)}
    )


def test_the_papers_example(paper):
    result = salvage.greedy(paper)
    assert result.order == [11, 8, 5, 2, 4, 7, 1, 3, 6, 9, 10]
    assert result.rows == [10, 9, 8, 7, 5, 5, 4, 2, 1, 1, 0]
    assert result.cells == [10, 18, 24, 28, 25, 30, 28, 16, 9, 10, 0]
    assert (result.row_shares[1], result.cell_shares[5]) == (0.9, 30 / 110)
    assert (result.total, result.total_share) == (52, 52 / 110)
    assert salvage.maximize(paper).rows == [10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0]


def test_the_permuted_matrix_holds_each_steps_survivors(paper):
    permuted = salvage.greedy(paper).permuted()
    assert permuted.column_names[:3] == ["11", "8", "5"]
    assert permuted["5"].to_pylist() == [501, 502, 503, 504, 506, 507, 509, 510, None, None]
    assert [len(column.drop_null()) for column in permuted.columns] == [10, 9, 8, 7, 5, 5, 4, 2, 1, 1, 0]


def test_the_permuted_matrix_keeps_types():
    table = pa.table({"n": [1, 2, None], "word": pa.array([" ", "b", "c"], pa.string_view())})
    assert salvage.greedy(table).permuted().to_pydict() == {"n": [1, 2, None], "word": ["b", None, None]}


@given(generators)
def test_greedy_agrees_with_a_plain_reference(rng):
    seen = random_table(rng, rng.choice([1, 7, 64, 130, 3000]), rng.integers(1, 25))
    result, frontier = salvage.greedy(with_gaps(seen)), salvage.maximize(with_gaps(seen), method="greedy")
    assert (result.order, result.rows) == published_greedy(seen)
    assert (frontier.greedy_order, frontier.greedy_rows, frontier.rows) == (result.order, result.rows, result.rows)


@settings(max_examples=15)
@given(generators)
def test_the_many_ties_of_a_short_wide_table_are_broken_as_published(rng):
    seen = rng.random((rng.choice([5, 40, 70]), 150)) > rng.choice([0.02, 0.1])
    result = salvage.greedy(with_gaps(seen))
    assert (result.order, result.rows) == published_greedy(seen)


@pytest.mark.parametrize("copies", [2**19, 2**30])
def test_ties_are_broken_exactly_among_billions_of_empties(copies):
    seen = np.random.default_rng(0).random((40, 100)) > 0.1
    order, rows = greedy_order(pack(seen.T), np.array([copies]), pack(np.ones(40, bool)))
    assert (order.tolist(), (rows // copies).tolist()) == published_greedy(seen)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
def test_empty_tables(shape):
    result = salvage.greedy(np.empty(shape))
    assert (result.order, result.rows, result.total_share) == (list(range(shape[1])), [0] * shape[1], 0)


def test_real_tables_are_reproduced_and_proved(shared):
    expected = json.loads((shared / "data/frontiers.json").read_text())
    assert len(expected) == 14
    for name, figures in expected.items():
        table = pq.read_table(shared / f"data/tables/{name}.parquet")
        result, frontier = salvage.greedy(table), salvage.maximize(table)
        assert result.order == [table.column_names[column] for column in figures["greedy_order"]], name
        assert result.rows == figures["greedy_rows"], name
        assert frontier.rows == frontier.bound == figures["optimal_rows"], name
