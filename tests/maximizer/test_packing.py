import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given

from salvage import InputError
from salvage.core.mask import Mask, pack
from salvage.maximizer.merged_rows import MergedRows, number_patterns
from salvage.maximizer.packing import mask_of
from tests.maximizer.plain import complete, generators, random_table

FORMS = {
    "by row": lambda values: values,
    "by column": np.asfortranarray,
    "strided": lambda values: np.repeat(values, 2, axis=1)[:, ::2],
    "masked": lambda values: np.ma.masked_array(np.ones(values.shape), ~np.isfinite(values)),
    "pandas": pd.DataFrame,
    "mixed pandas": lambda values: pd.DataFrame(values).astype({0: "Float64"}),
    "nullable pandas": lambda values: pd.DataFrame(values).astype("Float64"),
    "arrow": lambda values: pa.table({str(name): column for name, column in enumerate(values.T)}),
    "polars": lambda values: pl.DataFrame(values, orient="row"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(1, 1), (65, 3), (20_001, 30)])
def test_every_kind_of_table_gives_the_same_mask(form, shape):
    values = np.random.default_rng(0).choice(np.array([0, 1.5, np.nan, np.inf, -np.inf], np.float32), shape)
    mask = mask_of(FORMS[form](values))
    assert (mask.rows, len(mask.names)) == shape
    np.testing.assert_array_equal(mask.bits, pack(np.isfinite(values).T))


def test_repeated_names_are_refused():
    with pytest.raises(InputError, match="more than one column is named 'a'"):
        mask_of(pd.DataFrame(np.ones((2, 2)), columns=["a", "a"]))


@given(generators)
def test_merged_rows_count_as_the_rows_they_stand_for(rng):
    seen = random_table(rng, rng.choice([1, 500, 40_000]), rng.choice([1, 5, 70]))
    merged = MergedRows.of(Mask(range(seen.shape[1]), len(seen), pack(seen.T)))
    for width in (0, 1, 4):
        columns = rng.integers(seen.shape[1], size=width)
        assert merged.count(merged.complete(columns)) == complete(seen, columns).sum()


def test_a_long_mask_is_merged_only_if_its_rows_repeat():
    scattered = np.random.default_rng(0).integers(2**64, size=(40, 9000), dtype=np.uint64)
    assert MergedRows.of(Mask(range(40), 64 * 9000, scattered)).bits is scattered
    assert MergedRows.of(Mask(range(4), 64 * 9000, scattered[:4])).bits.shape[1] < 20


def test_rows_that_differ_in_one_cell_get_different_numbers():
    bits = pack(~np.tile(np.eye(300, dtype=bool), 2))
    assert number_patterns(bits)[:600].tolist() == [*range(300)] * 2
