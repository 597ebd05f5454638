"""The one pass over the values of a table. It keeps the mask, each column's range, and a sample of rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from salvage.core.mask import Mask
from salvage.core.parts import IngestedTable, Span
from salvage.core.records import Record
from salvage.core.tables import Array, Column, Integers, named_columns, observed, plain

_SAMPLE_CELLS = 5_000_000  # the tests on the sample then take about a second
_MIN_SAMPLE_ROWS = 1_000
_MAX_SAMPLE_ROWS = 50_000


class ColumnValues(Record):
    examples: list[str] = Field(default_factory=list)
    """Up to two different values, which tells an empty and a constant column from the rest."""
    low: float | None = None
    high: float | None = None

    def add(self, examples: list[str], numbers: Sequence[float | None]) -> None:
        self.examples = sorted({*self.examples, *examples})[:2]
        known = [float(number) for number in (self.low, self.high, *numbers) if number is not None]
        self.low = min(known, default=None)
        self.high = max(known, default=None)

    def add_column(self, column: Column) -> None:
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            # numpy finds the range ten times faster than Arrow does.
            values = (column.drop_null() if column.null_count else column).to_numpy(zero_copy_only=False)
            extremes = _min_and_max(values)
            if not all(map(math.isfinite, extremes)):
                extremes = _min_and_max(values[np.isfinite(values)])
            self.add([str(value + 0) for value in extremes], extremes)  # adding 0 makes -0.0 the same as 0.0
        elif len(self.examples) < 2:
            column = plain(column)
            present = column.filter(observed(column))
            distinct = present if pa.types.is_nested(column.type) else pc.unique(present)
            self.add([str(value) for value in distinct[:2]], [])


class Values(Record):
    columns: dict[str, ColumnValues]

    def merge(self, other: Self) -> None:
        for name, values in other.columns.items():
            self.columns.setdefault(name, ColumnValues()).add(values.examples, [values.low, values.high])


@dataclass(frozen=True)
class Scan:
    mask: Mask
    values: Values
    sample: pa.Table
    """The rows at `sample_rows`."""


def sample_rows(table: IngestedTable) -> Integers:
    """Return seeded random rows, in order. Every n-th row would miss a lab value that comes every n-th row."""
    size = min(table.rows, _MAX_SAMPLE_ROWS, max(_MIN_SAMPLE_ROWS, _SAMPLE_CELLS // len(table.schema)))
    return np.sort(np.random.default_rng(0).choice(table.rows, size, replace=False, shuffle=False))


def scan(table: IngestedTable, spans: Sequence[Span], progress: Callable[[int], None] = lambda rows: None) -> Scan:
    """Scan consecutive spans. The scans of a table's shards add up to the scan of the whole."""
    values = Values(columns={name: ColumnValues() for name in table.schema.names})
    sampled = sample_rows(table)
    samples = [table.schema.empty_table()]

    def masks() -> Iterator[Mask]:
        for offset, batch in table.batches(spans=spans):
            columns = named_columns(batch)
            for name, column in zip(batch.column_names, columns.values(), strict=True):
                values.columns[name].add_column(column)
            end = offset + len(batch)
            samples.append(batch.take(sampled[(sampled >= offset) & (sampled < end)] - offset))
            progress(end)
            yield Mask.of(columns)

    mask = Mask.stack(table.schema.names, sum(span.rows for span in spans), masks())
    return Scan(mask, values, pa.concat_tables(samples).combine_chunks())


def _min_and_max(values: Array) -> list[float]:
    return [values.min().item(), values.max().item()] if len(values) else []
