"""The mask, shrunk to a picture whose size does not depend on the number of rows."""

import base64
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.arrays import from_numpy
from salvage.core.display import moment
from salvage.core.mask import Bits, pack, unpack
from salvage.core.records import Record
from salvage.core.tables import Column
from salvage.profile.outages import Rows, as_numbers

MAX_BINS = 1_000
MAX_CELLS = 1_500_000
_BLOCK_CELLS = 1_000_000  # of the mask, drawn at a time
FULL = 15
"""The level of a bin in which every row counts. 0 is for none, so that a single row still shows."""


class GapMap(Record):
    """Grids are compressed bytes, one strip of `bins` bytes after another."""

    bins: int
    first_rows: list[int]
    """The place in time order at which each bin starts, and the number of rows."""
    times: list[str | None] | None
    """The time of each bin's first row."""
    last_time: str | None
    gaps: str
    """For each feature, the level of missing rows in each bin."""
    drawn: str
    """For each feature, 1 where the row drawn from each bin is missing."""
    kept: str
    """For each sub-set, the level of kept rows in each bin."""
    drawn_kept: str


@dataclass(frozen=True)
class Bins:
    """Equal numbers of rows in time order. Equal times would let one stray date squash all the others."""

    edges: Rows
    order: Rows | None
    """None where the table is in time order already. Rows without a time come last."""

    @classmethod
    def of(cls, rows: int, strips: int, time: Column | None) -> Self:
        count = min(rows, MAX_BINS, max(1, MAX_CELLS // strips))
        values = np.zeros(0) if time is None else as_numbers(time)
        order = None if (values[1:] >= values[:-1]).all() else np.argsort(values, kind="stable")
        return cls(np.arange(count + 1) * rows // count, order)

    def rows_at(self, places: Rows) -> Rows:
        return places if self.order is None else self.order[places]

    def levels(self, bits: Bits) -> NDArray[np.uint8]:
        """Return how much of each bin each set of rows fills. Only a full bin is FULL, and only an empty one is 0."""
        if self.order is not None:
            bits = pack(unpack(bits, len(self.order)).take(self.order, axis=1))
        words, offsets = np.divmod(self.edges, 64)
        totals = np.zeros((len(bits), bits.shape[1] + 1), np.int64)
        np.cumsum(np.bitwise_count(bits), axis=1, out=totals[:, 1:])
        before = totals[:, words]
        bits_before_edge = ~(~np.uint64(0) << offsets.astype(np.uint64))
        within = np.bitwise_count(bits.take(words, axis=1, mode="clip") & bits_before_edge)
        counts = np.diff(before + within)
        sizes = np.diff(self.edges)
        partial_levels = np.ceil(counts * (FULL - 1) / sizes)
        return np.where(counts == sizes, FULL, partial_levels).astype(np.uint8)


def draw_map(rows: int, strips: int, time: Column | None, observed: Iterable[Bits], kept: Iterable[Bits]) -> GapMap:
    bins = Bins.of(rows, strips, time)
    # Random, since every n-th row would miss a lab value that comes every n-th row.
    drawn = bins.rows_at(np.random.default_rng(0).integers(bins.edges[:-1], bins.edges[1:]))

    def grids(sets: Iterable[Bits]) -> tuple[str, str]:
        levels = bytearray()
        flags = bytearray()
        remaining = iter(sets)
        while block := list(islice(remaining, max(1, _BLOCK_CELLS // rows))):
            bits = np.stack(block)
            levels += bins.levels(bits).tobytes()
            flags += (bits.view(np.uint8)[:, drawn // 8] >> (drawn % 8).astype(np.uint8) & 1).tobytes()
        return compress(levels), compress(flags)

    gaps, drawn_gaps = grids(~bits for bits in observed)
    kept_levels, drawn_kept = grids(kept)
    times = None if time is None else _times(time, bins.rows_at(bins.edges[:-1]))
    return GapMap(
        bins=len(drawn),
        first_rows=bins.edges.tolist(),
        times=times[:-1] if times else None,
        last_time=times[-1] if times else None,
        gaps=gaps,
        drawn=drawn_gaps,
        kept=kept_levels,
        drawn_kept=drawn_kept,
    )


def compress(content: bytes | bytearray) -> str:
    """Return the bytes as text that a browser's DecompressionStream can read."""
    return base64.b64encode(zlib.compress(content, 3)).decode()


def _times(time: Column, rows: Rows) -> list[str | None]:
    """Return the times of these rows, and the last time. Keep seconds only where minutes would not tell them apart."""
    times = [*time.take(from_numpy(rows, pa.int64())).to_pylist(), pc.max(time).as_py()]
    exact = [None if each is None else str(each) for each in times]
    brief = [text and moment(text) for text in exact]
    return brief if 10 * len(set(brief)) > len(set(exact)) else exact
