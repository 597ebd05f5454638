import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from salvage.core.mask import Mask, pack, unpack
from salvage.core.storage import Connections
from salvage.core.tables import named_columns
from salvage.errors import InputError
from salvage.store.tables import load_mask, save_mask


def observed_flags(table):
    mask = Mask.of(named_columns(table))
    return dict(zip(mask.names, unpack(mask.bits, mask.rows).astype(int).tolist(), strict=True))


def test_null_nan_infinity_and_blank_text_are_missing():
    table = pa.table(
        {
            "double": [1, float("nan"), None, float("-inf")],
            "half": pa.array(np.array([1, np.nan, np.inf, 0], np.float16)),
            "text": ["None", "", " \t", None],
            "category": pa.array(["a", " ", None, "a"]).dictionary_encode(),
            "nothing": pa.nulls(4),
        }
    )
    assert observed_flags(table) == {
        "double": [1, 0, 0, 0],
        "half": [1, 0, 0, 1],
        "text": [1, 0, 0, 0],
        "category": [1, 0, 0, 1],
        "nothing": [0, 0, 0, 0],
    }


def test_pandas_and_numpy_have_the_same_definition():
    frame = pd.DataFrame({"time": pd.to_datetime(["2026-01-01", None, None]), 7: [1.5, "Bad", np.inf]})
    assert observed_flags(frame) == {"time": [1, 0, 0], 7: [1, 1, 0]}
    assert observed_flags(np.array([[1, np.nan], [np.inf, 0]])) == {0: [1, 0], 1: [0, 1]}
    assert observed_flags(np.ma.array([[1, 2]], mask=[[0, 1]])) == {0: [1], 1: [0]}


def test_a_repeated_name_is_refused():
    with pytest.raises(InputError, match="'a'"):
        named_columns(pd.DataFrame([[1, 2]], columns=["a", "a"]))


@given(st.integers(0, 999), st.lists(st.integers(0, 150), min_size=1, max_size=5))
def test_masks_of_slices_stack_to_the_whole(seed, sizes):
    rng = np.random.default_rng(seed)
    values = rng.choice([1.0, np.nan, np.inf], (3, sum(sizes)), p=[0.96, 0.02, 0.02])
    nulls = rng.random(values.shape) < 0.3
    table = pa.table({name: pa.array(values[i], mask=nulls[i]) for i, name in enumerate("abc")})
    starts = np.cumsum([0, *sizes])
    pieces = [Mask.of(named_columns(table.slice(start, size))) for start, size in zip(starts, sizes, strict=False)]
    mask = Mask.stack(list("cab"), len(table), pieces)
    expected = (np.isfinite(values) & ~nulls)[[2, 0, 1]]
    assert np.array_equal(mask.bits, pack(expected))
    assert mask.observed_by_row().tolist() == expected.sum(axis=0).tolist()


def test_a_saved_mask_gives_any_of_its_columns(tmp_path):
    flags = np.random.default_rng(0).random((3, 200)) < 0.5
    file = Connections().locate(tmp_path / "mask")
    save_mask(file, Mask(["a", "b", "c"], 200, pack(flags)))
    assert np.array_equal(unpack(load_mask(file, ["c", "a"]).bits, 200), flags[[2, 0]])
