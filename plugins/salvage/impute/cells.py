"""Reading a table's features into one matrix of numbers, in time order."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from salvage.core.grammar import parse_numbers
from salvage.core.tables import (
    Array,
    Column,
    Flags,
    Floats,
    as_labels,
    is_number,
    is_text,
    numbers,
    row_count,
    value_type,
)
from salvage.errors import InputError
from salvage.impute.series import Columns, RowTimes, sort_rows

_LARGEST = 1e100  # sums of squares must stay finite, whatever an exporter writes for a failed reading


class Features(TypedDict):
    """What fitting learns of each feature alone. Stored imputers depend on these keys."""

    names: list[Any]
    types: list[str]
    """The name of each feature's Arrow type."""
    levels: list[list[str]]
    """A category's most frequent labels, the mode first. A cell is coded as a position here. Empty for a number."""
    center: Array
    """The mean, or 0 for a category, which is the code of its mode."""
    low: Array
    high: Array
    has_bounds: Flags
    """Whether `low` and `high` were given by the user, rather than observed."""


@dataclass(frozen=True)
class Cells:
    values: Array
    """One column for each feature, with NaN where a cell is missing. Rows are sorted by group and time."""
    times: RowTimes
    order: Array
    """The table's row number for each row of `values`."""
    labels: dict[int, pa.Array]
    """By the position of each category: its levels, followed by the other labels that this table holds."""


def read_cells(tables: Sequence[Columns], features: Features, time: Sequence[Hashable], group: Hashable) -> Cells:
    """Stack the tables by column name. A feature that a table lacks is missing in its rows."""
    times, order = sort_rows(tables, time, group)
    values = np.empty((len(order), len(features["names"])), order="F")
    labels = {}
    for feature, name in enumerate(features["names"]):
        columns = [table[name] if name in table else pa.nulls(row_count(table)) for table in tables]
        levels = features["levels"][feature]
        if levels:
            text = [read_labels(name, column, features["types"][feature]) for column in columns]
            # Codes are given in order of appearance, so putting the levels first keeps their fitted codes.
            coded = pa.concat_arrays([pa.array(levels, pa.large_string()), *text]).dictionary_encode()
            labels[feature] = coded.dictionary
            stacked = numbers(coded.indices[len(levels) :])
        else:
            stacked = np.concatenate([read_numbers(name, column) for column in columns])
        values[:, feature] = stacked[order]
    return Cells(values, times, order, labels)


def read_numbers(name: Hashable, column: Column) -> Floats:
    """Read a feature that held numbers when fitting. A missing cell is NaN, and so is a stray word."""
    kind = value_type(column.type)
    if is_text(kind):
        column = parse_numbers(as_labels(column))
    elif not (is_number(kind) or pa.types.is_null(kind)):
        column = _convert(name, column, pa.float64(), "numbers")
    values = numbers(column)
    # This is `tables.observed` for numbers, without its cost per call, which one-row batches would feel.
    values[np.isinf(values)] = np.nan
    return values.clip(-_LARGEST, _LARGEST, out=values)


def read_labels(name: Hashable, column: Column, fitted_type: str) -> pa.Array:
    """Read a feature that was a category when fitting, as text."""
    if fitted_type == "bool":
        return _convert(name, column, pa.bool_(), "booleans").cast(pa.large_string())
    return as_labels(column)


def _convert(name: Hashable, column: Column, kind: pa.DataType, description: str) -> pa.Array:
    try:
        return as_labels(column).cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"column {name!r} held {description} when fitting, but now holds other values ({error}); make those missing"
        ) from None
