"""Writing fills into a copy of the caller's table, of the same kind, without touching any other cell."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import (
    Array,
    Column,
    Flags,
    is_number,
    is_text,
    observed_flags,
    row_count,
    value_type,
    without_views,
)
from salvage.errors import InputError
from salvage.impute.cells import Cells, Features
from salvage.impute.series import Columns

_LARGEST_EXACT_INTEGER = 2**53  # in a float
_PLACEHOLDER_LABEL = "missing_value"  # as in scikit-learn's SimpleImputer


class Patch(NamedTuple):
    """New values for some cells of one column."""

    rows: Flags
    values: pa.Array
    replaces_column: bool
    """Whether the values are a whole new column, of their own type."""


def make_patches(
    columns: Columns, cells: Cells, filled: Array, features: Features, history_rows: int
) -> dict[Hashable, Patch]:
    """Return the patch of each feature that has gaps. In `cells`, the table comes after `history_rows` other rows."""
    positions = np.argsort(cells.order, kind="stable")[history_rows : history_rows + row_count(columns)]
    has_gaps = np.asarray(np.isnan(cells.values).any(axis=0))
    patches = {}
    for feature, name in enumerate(features["names"]):
        if name in columns and not has_gaps[feature]:
            continue
        values = cells.values[:, feature][positions]
        gaps = np.isnan(values)
        if name in columns and not gaps.any():
            continue
        fills = filled[:, feature][positions[gaps]]
        labels = cells.labels.get(feature)
        fitted_type = pa.type_for_alias(features["types"][feature])
        kind = without_views(value_type(columns[name].type)) if name in columns else pa.null()

        if labels is None and is_text(kind) and (observed_flags(columns[name]) & gaps).any():
            # Stray words made a sensor text. They are gaps, and once they are filled it is numbers again.
            values[gaps] = fills
            patches[name] = Patch(np.ones_like(gaps), pa.array(values), replaces_column=True)
            continue
        is_whole_by_chance = pa.types.is_integer(kind) and pa.types.is_floating(fitted_type)
        if is_whole_by_chance and not (abs(values) >= _LARGEST_EXACT_INTEGER).any():
            kind = pa.float64()
        # The type of a column without any value means nothing.
        replaces_column = bool(gaps.all()) and _type_family(kind) != _type_family(fitted_type)
        typed = _typed_fills(name, fills, labels, fitted_type, fitted_type if replaces_column else kind)
        patches[name] = Patch(gaps, typed, replaces_column)
    return patches


def placeholder_patches(columns: Columns, names: Iterable[Hashable]) -> dict[Hashable, Patch]:
    """Return patches for columns that had no value to learn from: 0 for a number, and a fixed label for text."""
    patches = {}
    for name in names:
        column = columns[name] if name in columns else pa.nulls(row_count(columns))
        kind = without_views(value_type(column.type))
        gaps = ~observed_flags(column)
        if pa.types.is_null(kind):
            patches[name] = Patch(gaps, pa.array(np.zeros(len(gaps))), replaces_column=True)
        elif gaps.any() and (is_text(kind) or is_number(kind) or pa.types.is_boolean(kind)):
            placeholder = _PLACEHOLDER_LABEL if is_text(kind) else 0.0
            patches[name] = Patch(gaps, pa.repeat(placeholder, int(gaps.sum())).cast(kind), replaces_column=False)
    return patches


def _type_family(kind: pa.DataType) -> str:
    if is_number(kind):
        return "number"
    return "text" if is_text(kind) else str(kind)


def _typed_fills(
    name: Hashable, fills: Array, labels: pa.Array | None, fitted_type: pa.DataType, kind: pa.DataType
) -> pa.Array:
    try:
        if labels is not None:
            text = labels.take(fills.astype(int))
            return (text.cast(fitted_type) if pa.types.is_boolean(fitted_type) else text).cast(kind)
        if pa.types.is_integer(kind):
            limits = np.iinfo(kind.to_pandas_dtype())
            # The largest 64-bit integers round up to a float that no longer fits.
            fills = fills.round().clip(limits.min, np.nextafter(limits.max + 1.0, 0)).astype(limits.dtype)
        return pa.array(fills).cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"column {name!r} is {kind} and cannot hold its fills ({error}); make it {fitted_type}"
        ) from None


def write(table: Any, columns: Columns, patches: dict[Hashable, Patch], names: list[Any]) -> Any:
    """Return the columns `names` of the table, with the patches applied."""
    if isinstance(table, np.ndarray):
        table = table.copy()
        for name, patch in patches.items():
            table[patch.rows, name] = patch.values.to_numpy(zero_copy_only=False)
        return table if len(names) == table.shape[1] else table[:, names]
    if isinstance(table, pd.DataFrame):
        return _write_pandas(table, patches, names)
    is_polars = hasattr(table, "with_columns")
    if is_polars:
        # Polars makes its own views of text. Those that pyarrow 23 makes crash it.
        columns = {name: columns[name].cast(without_views(columns[name].type)) for name in patches if name in columns}
    changed = {name: _patch_arrow(columns.get(name), patch) for name, patch in patches.items()}
    if is_polars:
        return table.with_columns(type(table)(pa.table(changed)).get_columns())[names]
    all_columns = {**columns, **changed}
    return pa.table({name: all_columns[name] for name in names})


def _patch_arrow(column: Column, patch: Patch) -> Column:
    if patch.replaces_column:
        return patch.values
    original = pa.chunked_array(column.cast(patch.values.type)).combine_chunks()
    patched = pc.replace_with_mask(original, patch.rows, patch.values)
    if not pa.types.is_dictionary(column.type):
        return patched.cast(column.type) if is_text(column.type) else patched
    coded = patched.dictionary_encode()
    most_labels = 1 << (column.type.index_type.bit_width - 1)
    return coded.cast(column.type) if len(coded.dictionary) < most_labels else coded


def _write_pandas(table: pd.DataFrame, patches: dict[Hashable, Patch], names: list[Any]) -> pd.DataFrame:
    changed = {name: _patch_pandas(table, name, patch) for name, patch in patches.items()}
    result = table.drop(columns=[name for name in changed if name in table.columns])
    if changed:
        result = pd.concat([result, pd.DataFrame(changed, table.index, copy=False)], axis=1)
    return result.reindex(columns=names).rename_axis(columns=table.columns.names)


def _patch_pandas(table: pd.DataFrame, name: Any, patch: Patch) -> Any:
    fills = patch.values.to_numpy(zero_copy_only=False)
    if patch.replaces_column:
        return fills
    values = table[name].array.copy()
    if isinstance(values, pd.Categorical):
        values = values.add_categories(pd.Index(fills).difference(values.categories))
    elif values.dtype.kind in "iu" and fills.dtype.kind == "f":
        values = values.astype("Float64")
    values[patch.rows] = fills
    if values.dtype.name == "object":  # which pandas would otherwise turn into its own type for text
        return pd.Series(values, table.index, object)
    return values
