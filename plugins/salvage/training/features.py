"""A table's features and target as the numbers that estimators take."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.tables import Column, as_labels, is_number, is_text, row_count
from salvage.impute.cells import read_numbers
from salvage.store.training_records import Label

Matrix = NDArray[np.float64]
Columns = NDArray[np.intp]
"""Positions in a matrix."""

MAX_LEVELS = 250
RARE_LEVEL_ROWS = 5
_LARGEST = 1e37  # scikit-learn's trees work in float32


def is_usable(kind: pa.DataType) -> bool:
    """Dates, bytes and lists are no features."""
    return is_number(kind) or is_text(kind) or pa.types.is_boolean(kind) or pa.types.is_dictionary(kind)


@dataclass
class Encoder:
    stored_as = "encoder"

    names: list[str]
    levels: dict[str, list[str | None]]
    """Each category's labels, in the order of their codes. None stands for all rare and unseen ones."""

    @classmethod
    def fit(cls, table: pa.Table) -> Self:
        categories = [field.name for field in table.schema if not is_number(field.type)]
        return cls(table.column_names, {name: _levels(as_labels(table[name])) for name in categories})

    @cached_property
    def position(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.names)}

    def positions(self, names: list[str]) -> Columns:
        return np.array([self.position[name] for name in names], np.intp)

    def select(self, positions: Columns) -> Self:
        names = [self.names[at] for at in positions]
        return type(self)(names, {name: self.levels[name] for name in names if name in self.levels})

    def encode(self, columns: Mapping[Hashable, Column], names: list[str] | None = None) -> Matrix:
        """Return the columns as numbers, with NaN where a cell is missing or its whole column is absent."""
        names = self.names if names is None else names
        values = np.full((row_count(columns), len(names)), np.nan, order="F")
        for at, name in enumerate(names):
            if name in columns:
                values[:, at] = self._numbers(name, columns[name])
        return bounded(values)

    def _numbers(self, name: str, column: Column) -> Matrix:
        if name not in self.levels:
            return read_numbers(name, column)
        levels = self.levels[name]
        labels = as_labels(column)
        codes = pc.index_in(labels, pa.array(levels, pa.large_string())).fill_null(levels.index(None))
        return np.where(labels.is_valid().to_numpy(zero_copy_only=False), codes.to_numpy(), np.nan)


def bounded(values: Matrix) -> Matrix:
    """In place: clip to what every estimator can take."""
    return values.clip(-_LARGEST, _LARGEST, out=values)


def _levels(labels: pa.Array) -> list[str | None]:
    coded = labels.drop_null().dictionary_encode()
    rows = np.bincount(coded.indices.to_numpy())
    common = np.argsort(-rows, kind="stable")[:MAX_LEVELS]
    common = common[rows[common] >= min(RARE_LEVEL_ROWS, len(labels) // 20)]
    return [*coded.dictionary.take(common).to_pylist(), None]


def classes_of(target: Column) -> list[Label]:
    """Return the classes in ascending order. Of two words, the rarer comes last."""
    counts = pc.value_counts(_plain(target).drop_null()).to_pylist()
    by_rarity = len(counts) == 2 and isinstance(counts[0]["values"], str)
    counts.sort(key=lambda count: (-count["counts"] if by_rarity else 0, count["values"]))
    labels = [count["values"] for count in counts]
    # pandas writes 1.0 for 1 while some labels are outstanding, which must not rename the columns of the scores.
    is_whole = all(isinstance(label, float) and label.is_integer() and abs(label) < 2**53 for label in labels)
    return list(map(int, labels)) if is_whole else labels


def encode_target(target: Column, classes: list[Label]) -> Matrix:
    """Return a quantity as it is, or each row's position in `classes`."""
    if not classes:
        return read_numbers("target", target)
    plain = _plain(target)
    return pc.index_in(plain, pa.array(classes, plain.type)).to_numpy(zero_copy_only=False).astype(float)


def _plain(target: Column) -> Column:
    """Return the target in a type that JSON can hold."""
    kind = target.type
    is_plain = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return target if is_plain else as_labels(target)
