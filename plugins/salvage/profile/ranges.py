"""Each column's lowest and highest number, and whether it is constant."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, islice
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from salvage.core.arrays import to_numpy, whole
from salvage.core.mask import concatenate, short_number_groups
from salvage.core.tables import Column, Floats, numbers, observed, plain

_GLANCE_ROWS = 64  # most columns show two different values within these


@dataclass(frozen=True)
class Ranges:
    names: Sequence[str]
    ends: Floats
    """The shape is (columns, 2, 2): the low and the high end, of the numbers and of the marks. NaN without a value.

    A mark stands for a value of any type, so that a column is constant if its marks have one end.
    """

    @classmethod
    def empty(cls, names: Sequence[str]) -> Self:
        return cls(names, np.full((len(names), 2, 2), np.nan))

    @classmethod
    def of(cls, names: Sequence[str], columns: list[Column]) -> Self:
        ranges = cls.empty(names)
        rows = len(columns[0]) if columns else 0
        for positions in short_number_groups(columns, rows) if rows else []:
            first = columns[positions[0]]
            if pa.types.is_floating(first.type):
                # A float is its own mark.
                ranges.ends[positions] = _float_ends([columns[position] for position in positions])[..., None]
            else:
                ranges.ends[positions] = [_other_ends(columns[position]) for position in positions]
        return ranges

    def include(self, other: "Ranges") -> None:
        """Widen these ranges by those of other rows."""
        np.fmin(self.ends[:, 0], other.ends[:, 0], out=self.ends[:, 0])
        np.fmax(self.ends[:, 1], other.ends[:, 1], out=self.ends[:, 1])

    @cached_property
    def numbers(self) -> dict[str, tuple[float, float]]:
        """The lowest and highest number of each column that has any."""
        ends = (self.ends[:, :, 0] + 0.0).tolist()  # adding 0 makes -0.0 the same as 0.0
        return {name: (low, high) for name, (low, high) in zip(self.names, ends, strict=True) if low <= high}

    @cached_property
    def constant(self) -> set[str]:
        return set(compress(self.names, self.ends[:, 0, 1] == self.ends[:, 1, 1]))


def _float_ends(columns: list[Column]) -> Floats:
    if len(columns) == 1:
        # numpy finds the range ten times faster than Arrow does.
        column = whole(columns[0].drop_null() if columns[0].null_count else columns[0])
        values = to_numpy(column, f"f{column.type.byte_width}")
        ends = np.array([[values.min(), values.max()]] if len(values) else [[np.nan, np.nan]], float)
        if np.isfinite(ends).all() or not len(values):
            return ends
    dtype = np.float64 if columns[0].type == pa.float64() else np.float32
    values = numbers(concatenate(columns), dtype).reshape(len(columns), -1)
    values[np.isinf(values)] = np.nan
    return np.column_stack([np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)])


def _other_ends(column: Column) -> Floats:
    ends = np.full((2, 2), np.nan)
    if column.null_count == len(column):
        return ends
    if pa.types.is_integer(column.type):
        # Large integers that differ can be the same float, so they need marks too.
        examples = list(pc.min_max(column).as_py().values())
        ends[:, 0] = examples
    else:
        examples = _two_values(column[:_GLANCE_ROWS])
        if len(examples) < 2:
            examples = _two_values(column)
    if examples:
        marks = [xxh3_64_intdigest(str(example).encode()) for example in examples]
        ends[:, 1] = min(marks), max(marks)
    return ends


def _two_values(column: Column) -> list[str]:
    if pa.types.is_nested(column.type):
        cells = map(str, column.drop_null())
        first = list(islice(cells, 1))
        return first + list(islice((cell for cell in cells if cell not in first), 1))
    distinct = pc.unique(plain(column))
    return [str(value) for value in distinct.filter(observed(distinct))[:2]]
