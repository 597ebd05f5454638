"""The one pass over the values of a table. It keeps the mask, each column's range, and a sample of rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field

from salvage.core.mask import Mask
from salvage.core.parts import IngestedTable, Span
from salvage.core.records import Record
from salvage.core.tables import named_columns, observed

SAMPLE_CELLS = 5_000_000


class ColumnValues(Record):
    examples: list[str] = Field(default_factory=list)
    """Up to two different values, which tells an empty and a constant column from the rest."""
    low: float | None = None
    high: float | None = None

    def add(self, examples: list[str], numbers: Sequence[float | None]) -> None:
        self.examples = sorted({*self.examples, *examples})[:2]
        ends = [float(end) for end in (self.low, self.high, *numbers) if end is not None]
        self.low, self.high = min(ends, default=None), max(ends, default=None)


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


def sample_rows(table: IngestedTable) -> NDArray[np.int64]:
    """Seeded random rows, in order. Every n-th row would miss a lab value that comes every n-th row."""
    size = min(table.rows, 50_000, max(1_000, SAMPLE_CELLS // len(table.schema)))
    return np.sort(np.random.default_rng(0).choice(table.rows, size, replace=False, shuffle=False))


def scan(table: IngestedTable, spans: Sequence[Span], reached: Callable[[int], None] = lambda rows: None) -> Scan:
    """Scan consecutive spans. The scans of a table's shards add up to the scan of the whole."""
    values = Values(columns={name: ColumnValues() for name in table.schema.names})
    sampled, samples = sample_rows(table), [table.schema.empty_table()]

    def masks() -> Iterator[Mask]:
        for offset, batch in table.batches(spans=spans):
            columns = named_columns(batch)
            for name, column in zip(batch.column_names, columns.values(), strict=True):
                _note_values(values.columns[name], column)
            samples.append(batch.take(sampled[(sampled >= offset) & (sampled < offset + len(batch))] - offset))
            reached(offset + len(batch))
            yield Mask.of(columns)

    mask = Mask.stack(table.schema.names, sum(span.rows for span in spans), masks())
    return Scan(mask, values, pa.concat_tables(samples).combine_chunks())


def _note_values(known: ColumnValues, column: pa.ChunkedArray) -> None:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        # numpy finds the ends ten times faster than Arrow does.
        numbers = (column.drop_null() if column.null_count else column).to_numpy()
        if not all(map(math.isfinite, ends := _ends(numbers))):
            ends = _ends(numbers[np.isfinite(numbers)])
        known.add([str(end + 0) for end in ends], ends)  # adding 0 makes -0.0 the same as 0.0
    elif len(known.examples) < 2:
        present = column.filter(observed(column))
        distinct = present if pa.types.is_nested(column.type) else pc.unique(present)
        known.add([str(value) for value in distinct[:2]], [])


def _ends(numbers: NDArray[Any]) -> list[float]:
    return [numbers.min().item(), numbers.max().item()] if len(numbers) else []
