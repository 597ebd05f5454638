"""Putting filled cells into a copy of the caller's table, of its own kind, without touching any other cell."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import Column, Flags, is_number, is_text, value_type, without_views
from salvage.errors import InputError
from salvage.impute.cells import Cells, Features
from salvage.impute.patterns import Matrix
from salvage.impute.timeline import Columns, row_count


class Patch(NamedTuple):
    gaps: Flags
    fills: pa.Array
    replaces: bool
    """The table lacks the column, or holds it without a value and so without a meaningful type."""


def make_patches(
    columns: Columns, cells: Cells, filled: Matrix, features: Features, skip: int
) -> dict[Hashable, Patch]:
    """The fills for a table whose rows follow `skip` rows of context in `cells`."""
    places = np.argsort(cells.order, kind="stable")[skip : skip + row_count(columns)]
    patches, incomplete = {}, set(np.flatnonzero(np.isnan(cells.values).any(axis=0)))
    for at, name in enumerate(features["names"]):
        if name in columns and at not in incomplete:
            continue
        gaps = np.isnan(cells.values[:, at][places])
        if name in columns and not gaps.any():
            continue
        fitted = pa.type_for_alias(features["types"][at])
        kind = without_views(value_type(columns[name].type)) if name in columns else pa.null()
        if pa.types.is_integer(kind) and pa.types.is_floating(fitted) and not (abs(cells.values[:, at]) >= 2**53).any():
            kind = pa.float64()  # this batch's readings merely happen to be whole
        replaces = bool(gaps.all()) and _family(kind) != _family(fitted)
        fills = _typed(name, filled[:, at][places[gaps]], cells.labels.get(at), fitted, fitted if replaces else kind)
        patches[name] = Patch(gaps, fills, replaces)
    return patches


def _family(kind: pa.DataType) -> str:
    return "number" if is_number(kind) else "text" if is_text(kind) else str(kind)


def _typed(name: Hashable, values: Matrix, labels: pa.Array | None, fitted: pa.DataType, kind: pa.DataType) -> pa.Array:
    try:
        if labels is not None:
            fills = labels.take(values.astype(int))
            return (fills.cast(fitted) if pa.types.is_boolean(fitted) else fills).cast(kind)
        if pa.types.is_integer(kind):
            limits = np.iinfo(kind.to_pandas_dtype())
            # The largest 64-bit integers round up to a float that no longer fits.
            values = values.round().clip(limits.min, np.nextafter(limits.max + 1.0, 0)).astype(limits.dtype)
        return pa.array(values).cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"column {name!r} is {kind} and cannot hold its fills ({error}); make it {fitted}") from None


def write(table: Any, columns: Columns, patches: dict[Hashable, Patch], names: list[Any]) -> Any:
    """The table with these patches, and its columns in the order of `names`."""
    if isinstance(table, np.ndarray):
        table = table.copy()
        for name, patch in patches.items():
            table[patch.gaps, name] = patch.fills.to_numpy(zero_copy_only=False)
        return table
    if isinstance(table, pd.DataFrame):
        return _write_pandas(table, patches, names)
    changed = {name: _patch_arrow(columns.get(name), patch) for name, patch in patches.items()}
    if hasattr(table, "with_columns"):  # Polars
        return table.with_columns(type(table)(pa.table(changed)).get_columns())[names]
    whole = {**columns, **changed}
    return pa.table({name: whole[name] for name in names})


def _patch_arrow(column: Column, patch: Patch) -> Column:
    if patch.replaces:
        return patch.fills
    patched = pc.replace_with_mask(
        pa.chunked_array(column.cast(patch.fills.type)).combine_chunks(), patch.gaps, patch.fills
    )
    if not pa.types.is_dictionary(column.type):
        return patched.cast(column.type) if is_text(column.type) else patched
    coded = patched.dictionary_encode()
    return coded.cast(column.type) if len(coded.dictionary) < 1 << (column.type.index_type.bit_width - 1) else coded


def _write_pandas(table: pd.DataFrame, patches: dict[Hashable, Patch], names: list[Any]) -> pd.DataFrame:
    changed = {}
    for name, patch in patches.items():
        values = fills = patch.fills.to_numpy(zero_copy_only=False)
        if not patch.replaces:
            values = table[name].array.copy()
            if isinstance(values, pd.Categorical):
                values = values.add_categories(pd.Index(fills).difference(values.categories))
            elif values.dtype.kind in "iu" and fills.dtype.kind == "f":
                values = values.astype("Float64")
            values[patch.gaps] = fills
            if values.dtype.name == "object":  # which pandas would otherwise turn into its own type for text
                values = pd.Series(values, table.index, object)
        changed[name] = values
    kept = table.drop(columns=[name for name in changed if name in table.columns])
    joined = pd.concat([kept, pd.DataFrame(changed, table.index, copy=False)], axis=1) if changed else kept
    return joined.reindex(columns=names).rename_axis(columns=table.columns.names)
