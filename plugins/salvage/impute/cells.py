"""A table's features as one matrix of numbers, in time order."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from salvage.core.tables import Column, Flags
from salvage.errors import InputError
from salvage.impute.patterns import Matrix
from salvage.impute.timeline import Columns, Timeline, as_labels, row_count

_LARGEST = 1e100  # sums of squares must stay finite, whatever an exporter writes for a failed reading


class Features(TypedDict):
    """What fitting keeps of each feature. A category's numbers are positions in its `levels`."""

    names: list[Any]
    types: list[str]
    """Arrow's names for them."""
    levels: list[list[str]]
    """A category's most frequent labels, the mode first; empty for a number."""
    center: Matrix
    low: Matrix
    high: Matrix
    has_bounds: Flags
    """Whether `low` and `high` were given, rather than observed."""


@dataclass(frozen=True)
class Cells:
    values: Matrix
    """NaN where a cell is missing."""
    timeline: Timeline
    order: Matrix
    """The table's row at each row of `values`."""
    labels: dict[int, pa.Array]
    """For each category, its levels followed by the other labels that this table holds."""


def read_cells(pieces: Sequence[Columns], features: Features, time: Sequence[Hashable], group: Hashable) -> Cells:
    """Stack tables by column name. A feature that one lacks is missing there."""
    timeline, order = Timeline.sort(pieces, time, group)
    values, labels = np.empty((len(order), len(features["names"])), order="F"), {}
    for at, (name, kind, levels) in enumerate(
        zip(features["names"], features["types"], features["levels"], strict=True)
    ):
        columns = [piece[name] if name in piece else pa.nulls(row_count(piece)) for piece in pieces]
        if levels:
            text = [pa.array(levels, pa.large_string()), *(read_labels(name, column, kind) for column in columns)]
            coded = pa.concat_arrays(text).dictionary_encode()
            numbers, labels[at] = coded.indices[len(levels) :].to_numpy(zero_copy_only=False), coded.dictionary
        else:
            numbers = np.concatenate([read_numbers(name, column) for column in columns])
        values[:, at] = numbers[order]
    return Cells(values, timeline, order, labels)


def read_numbers(name: Hashable, column: Column) -> Matrix:
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        column = _convert(name, column, pa.float64(), "numbers")
    numbers = column.to_numpy(zero_copy_only=False).astype(float)
    # This is `tables.observed` for numbers, without its cost per call, which one-row batches would feel.
    numbers[np.isinf(numbers)] = np.nan
    return numbers.clip(-_LARGEST, _LARGEST, numbers)


def read_labels(name: Hashable, column: Column, kind: str) -> pa.Array:
    if kind == "bool":
        return _convert(name, column, pa.bool_(), "booleans").cast(pa.large_string())
    return as_labels(column)


def _convert(name: Hashable, column: Column, kind: pa.DataType, what: str) -> pa.Array:
    try:
        return as_labels(column).cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"column {name!r} held {what} when fitting, but now holds other values ({error}); make those missing"
        ) from None
