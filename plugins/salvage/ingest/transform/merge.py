"""Rewriting the parts that overlap, so that each row stands once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from salvage.core.parts import IngestedTable
from salvage.core.storage import Location
from salvage.ingest.cache.describe import describe
from salvage.ingest.cache.parsing import Parsed
from salvage.ingest.cache.parts import Cache, Part, write_tables
from salvage.ingest.cache.schema import types_of
from salvage.ingest.results import Findings
from salvage.ingest.transform.columns import Codes, starts
from salvage.ingest.transform.long_columns import Layout
from salvage.ingest.transform.overlap import Identity, find_overlaps
from salvage.settings.source import Source

NOTED_PAIRS = 20


@dataclass(frozen=True)
class Patch:
    """Cells that some rows of a part take from another file."""

    rows: Codes
    donor: Part
    donor_rows: Codes
    names: list[str]


class _Cursor:
    """Takes rows from a part, holding one batch. It is quickest when they are asked for in order."""

    def __init__(self, table: IngestedTable) -> None:
        self.table, self.batches = table, table.batches()
        self.offset, self.batch = next(self.batches)

    def take(self, rows: Codes) -> pa.Table:
        order = np.argsort(rows)
        wanted, pieces = rows[order], []
        if wanted[0] < self.offset:
            self.batches = self.table.batches()
            self.offset, self.batch = next(self.batches)
        while True:
            here = np.searchsorted(wanted, self.offset + len(self.batch))
            pieces.append(self.batch.take(wanted[:here] - self.offset))
            if not len(wanted := wanted[here:]):
                return pa.concat_tables(pieces).take(np.argsort(order))
            self.offset, self.batch = next(self.batches)


def merge_overlaps(
    cache: Cache,
    schema: pa.Schema,
    files: Sequence[Parsed],
    source: Source,
    time: list[str],
    layout: Layout | None,
    findings: Findings,
) -> list[Part]:
    """`files` are in time order."""
    partitions = [key for file in files for key in file.version.file.partition]
    keys = dict.fromkeys([source.id, source.group, layout.tag if layout else None, *partitions])
    identity = Identity(
        time=time,
        keys=[name for name in keys if name and name in schema.names],
        declared=bool(source.time or source.id or layout),
        one_machine=bool(source.id or source.group or source.overlap == "replace"),
        measured=schema.names if layout else [source.target, *source.ignore],
        timezone=source.timezone,
    )
    if source.overlap == "keep" or len(files) < 2 or not (overlaps := find_overlaps(cache, schema, files, identity)):
        return [file.part for file in files]
    order = np.lexsort((overlaps.home_row, overlaps.file, overlaps.home))
    pairs = (
        np.split(order, np.flatnonzero(starts(overlaps.home[order], overlaps.file[order]))[1:]) if len(order) else []
    )
    patches: list[list[Patch]] = [[] for _ in files]
    dropped: list[list[Codes]] = [[] for _ in files]
    # Newer files are applied later, and so win. An older one adds only the columns that the part lacks.
    for noted, pair in enumerate(sorted(pairs, key=lambda pair: files[overlaps.file[pair[0]]].age)):
        home, other = overlaps.home[pair[0]], overlaps.file[pair[0]]
        older, newer = sorted([home, other], key=lambda number: files[number].age)
        own = types_of(files[home].part)
        if names := [name for name in types_of(files[other].part) if other == newer or name not in own]:
            patches[home].append(Patch(overlaps.home_row[pair], files[other].part, overlaps.row[pair], names))
        dropped[other].append(overlaps.row[pair])
        if noted >= len(pairs) - NOTED_PAIRS:
            findings.notes.append(f"{files[newer].name} replaces {len(pair):,} row(s) of {files[older].name}")
    findings.drop("in more than one file", len(order))
    findings.notes += overlaps.notes
    parts = []
    for file, own_patches, gone in zip(files, patches, dropped, strict=True):
        if not own_patches and not gone:
            parts.append(file.part)
        elif sum(map(len, gone)) < file.part.file.rows:
            parts.append(_rewrite(cache, schema, file.part, own_patches, gone, layout))
    return parts


def _rewrite(
    cache: Cache, whole: pa.Schema, part: Part, patches: list[Patch], dropped: list[Codes], layout: Layout | None
) -> Part:
    names = dict.fromkeys([*types_of(part), *(name for patch in patches for name in patch.names)])
    schema = pa.schema([whole.field(name) for name in names])
    keep = np.ones(part.file.rows, bool)
    for rows in dropped:
        keep[rows] = False

    def batches() -> Iterator[pa.Table]:
        cursors = [_Cursor(cache.table(pa.schema(map(schema.field, p.names)), [p.donor])) for p in patches]
        for offset, batch in cache.table(schema, [part]).batches():
            for patch, cursor in zip(patches, cursors, strict=True):
                first, last = np.searchsorted(patch.rows, [offset, offset + len(batch)])
                if first < last:
                    batch = _overwrite(
                        batch, patch.rows[first:last] - offset, cursor.take(patch.donor_rows[first:last])
                    )
            yield batch.filter(keep[offset : offset + len(batch)])

    def write(file: Location) -> Part:
        write_tables(file, schema, batches())
        return describe(cache, file, part.time, layout)

    edits = [
        (p.donor.file.checksum, p.names, xxhash.xxh3_128_hexdigest(np.r_[p.rows, p.donor_rows].data)) for p in patches
    ]
    kept = xxhash.xxh3_128_hexdigest(keep.data)
    return cache.get(cache.key(part.file.checksum, part.time, layout, schema.serialize().hex(), edits, kept), write)


def _overwrite(batch: pa.Table, rows: Codes, cells: pa.Table) -> pa.Table:
    taken = np.arange(len(batch))
    taken[rows] = len(batch) + np.arange(len(rows))
    changed = pa.concat_tables([batch.select(cells.column_names), cells]).take(taken)
    columns = dict(zip(batch.column_names + changed.column_names, batch.columns + changed.columns, strict=True))
    return pa.table(list(columns.values()), schema=batch.schema)
