"""The one pass over the values of a table. It keeps the mask, each column's range, and a sample of rows.

The result depends only on the table's parts, so whatever an earlier scan has seen of them need not be read again.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from salvage.core.arrays import from_numpy
from salvage.core.mask import Mask
from salvage.core.parts import IngestedTable, Span
from salvage.core.storage import digest
from salvage.core.tables import Integers
from salvage.profile.ranges import Ranges

_SAMPLE_CELLS = 5_000_000  # the tests on the sample then take about a second
_MIN_SAMPLE_ROWS = 1_000
_MAX_SAMPLE_ROWS = 50_000
_RATES_PER_OCTAVE = 16


@dataclass(frozen=True)
class Stretch:
    """Consecutive spans that were read together. A later scan can use all of it or none."""

    spans: list[str]
    """The name of each, which follows from its content."""
    offset: int
    ranges: Ranges


@dataclass(frozen=True)
class Scan:
    mask: Mask
    stretches: list[Stretch]
    sample: pa.Table
    sample_rows: Integers

    @property
    def ranges(self) -> Ranges:
        ranges = Ranges.empty(self.sample.column_names)
        for stretch in self.stretches:
            ranges.include(stretch.ranges)
        return ranges


def sample_rows(table: IngestedTable) -> Integers:
    """Return seeded random rows, in order. Every n-th row would miss a value that comes every n-th row.

    Each part seeds its own draw, and the rate moves in steps. So when a table grows, or its window moves, the rows
    drawn from an old part are among those drawn from it before.
    """
    size = min(table.rows, _MAX_SAMPLE_ROWS, max(_MIN_SAMPLE_ROWS, _SAMPLE_CELLS // len(table.schema)))
    rate = 2 ** (math.floor(math.log2(size / table.rows) * _RATES_PER_OCTAVE) / _RATES_PER_OCTAVE)
    drawn = []
    for part, span in zip(table.stored.parts, table.spans(), strict=True):
        random = np.random.default_rng(int(digest(part.checksum), 16))
        count = int(part.rows * rate + random.random())
        drawn.append(span.offset + random.choice(part.rows, min(part.rows, _MAX_SAMPLE_ROWS), replace=False)[:count])
    return np.sort(np.concatenate(drawn))


def scan(
    table: IngestedTable,
    spans: Sequence[Span],
    earlier: Scan | None = None,
    progress: Callable[[int], None] = lambda rows: None,
) -> Scan:
    """Scan consecutive spans. The scans of a table's shards add up to the scan of the whole.

    `earlier` is the scan of a whole table with the same schema.
    """
    scanner = _Scanner(table, sample_rows(table), earlier, progress, samples=[pa.Table.from_batches([], table.schema)])
    rows = sum(span.rows for span in spans)
    mask = Mask.stack(table.schema.names, rows, scanner.masks(spans))
    sample = pa.concat_tables(scanner.samples).combine_chunks()
    return Scan(mask, scanner.stretches, sample, scanner.sampled(spans[0].offset, rows))


class _Match(NamedTuple):
    spans: Sequence[Span]
    known: Stretch | None

    @property
    def shift(self) -> int | None:
        """How many rows later the spans lay in the earlier table."""
        return self.known.offset - self.spans[0].offset if self.known else None


@dataclass
class _Scanner:
    table: IngestedTable
    sample_rows: Integers
    earlier: Scan | None
    progress: Callable[[int], None]
    stretches: list[Stretch] = field(default_factory=list)
    samples: list[pa.Table] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._checksums = {part.path: part.checksum for part in self.table.stored.parts}

    def sampled(self, offset: int, rows: int) -> Integers:
        first, last = np.searchsorted(self.sample_rows, [offset, offset + rows])
        return self.sample_rows[first:last]

    def masks(self, spans: Sequence[Span]) -> Iterator[Mask]:
        """Yield the masks of consecutive rows, and note their stretches and samples on the way."""
        # Neighbours that have moved by the same number of rows are copied as one.
        for shift, run in groupby(self._matches(spans), lambda match: match.shift):
            matches = list(run)
            covered = [span for own, _ in matches for span in own]
            if self.earlier is None or shift is None:
                yield from self._read(covered)
                continue
            self.stretches += [Stretch(known.spans, own[0].offset, known.ranges) for own, known in matches if known]
            rows = sum(span.rows for span in covered)
            positions = np.searchsorted(self.earlier.sample_rows, self.sampled(covered[0].offset, rows) + shift)
            self.samples.append(self.earlier.sample.take(from_numpy(positions, pa.int64())))
            yield from self.earlier.mask.pieces(covered[0].offset + shift, rows)

    def _matches(self, spans: Sequence[Span]) -> Iterator[_Match]:
        """Cover the spans in order, each with the earlier stretch that stands for it, if any does."""
        by_first_span = defaultdict(list)
        for stretch in self.earlier.stretches if self.earlier else []:
            by_first_span[stretch.spans[0]].append(stretch)
        spans = [span for span in spans if span.rows]
        position = 0
        while position < len(spans):
            candidates = by_first_span[self._name(spans[position])]
            fitting = (each for each in candidates if self._fits(each, spans[position : position + len(each.spans)]))
            known = next(fitting, None)
            length = len(known.spans) if known else 1
            yield _Match(spans[position : position + length], known)
            position += length

    def _fits(self, stretch: Stretch, spans: Sequence[Span]) -> bool:
        if self.earlier is None or stretch.spans != list(map(self._name, spans)):
            return False
        wanted = self.sampled(spans[0].offset, sum(span.rows for span in spans)) - spans[0].offset + stretch.offset
        return bool(np.isin(wanted, self.earlier.sample_rows).all())

    def _read(self, spans: Sequence[Span]) -> Iterator[Mask]:
        names = self.table.schema.names
        position_after = {span.offset + span.rows: position + 1 for position, span in enumerate(spans)}
        first = 0
        ranges = Ranges.empty(names)
        for offset, batch in self.table.batches(spans=spans):
            columns = batch.columns
            ranges.include(Ranges.of(names, columns))
            self.samples.append(batch.take(from_numpy(self.sampled(offset, len(batch)) - offset, pa.int64())))
            last = position_after.get(offset + len(batch))
            if last:
                self.stretches.append(Stretch(list(map(self._name, spans[first:last])), spans[first].offset, ranges))
                first = last
                ranges = Ranges.empty(names)
            self.progress(offset + len(batch))
            yield Mask.of(dict(zip(names, columns, strict=True)))

    def _name(self, span: Span) -> str:
        return f"{self._checksums[span.path]} {span.row_groups or 'whole'}"
