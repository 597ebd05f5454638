import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from salvage import Imputer
from salvage.impute.sampling import RowSample


@pytest.mark.parametrize("batch_rows", [10_000, 500_000])
def test_the_sample_is_bounded_and_made_of_stretches_from_all_over(batch_rows):
    sample = RowSample([], None, np.random.default_rng(0))
    for start in range(0, 500_000, batch_rows):
        sample.add({"row": pa.array(np.arange(start, start + batch_rows))})
    rows = np.concatenate([piece["row"] for piece in sample.tables()])
    assert 90_000 < len(rows) <= 100_000
    assert np.mean(np.diff(rows) == 1) > 0.99
    assert np.histogram(rows, 4, (0, 500_000))[0].min() > 10_000


def test_polars_text_and_lists_can_be_sampled():
    table = pl.DataFrame({"word": ["x", None, "x"], "tags": [["a"]] * 3}).sample(120_000, with_replacement=True, seed=0)
    assert Imputer().fit_transform(table).unique().rows() == [("x", ["a"])]


def test_means_cover_rows_outside_the_sample_and_columns_that_come_late():
    x = np.arange(300_000.0) ** 2
    tables = [pa.table({"x": x, "late": pa.nulls(len(x))}), pa.table({"late": ["on"], "later": [5]})]
    filled = Imputer("mean").fit_batches(tables).transform(pa.table({"x": [None]}))
    assert filled.to_pylist() == [{"x": pytest.approx(x.mean()), "late": "on", "later": 5}]
