"""Applying the window, the filter, the rules and the labels. Only the parts that they change are written again."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from salvage.core.arrays import whole, without
from salvage.core.parts import PartList
from salvage.core.storage import Location
from salvage.core.tables import Flags
from salvage.ingest.cache.parts import Cache, Part, stored_file, write_tables
from salvage.ingest.cache.schema import types_of
from salvage.ingest.results import Findings, add_counts
from salvage.ingest.transform.columns import encode, moments
from salvage.ingest.transform.rules import RULE_CELLS, disbelieved, limits_of, meets
from salvage.ingest.transform.window import Window
from salvage.settings.source import Source

OUTSIDE = "outside the window"


def refine(
    cache: Cache,
    schema: pa.Schema,
    parts: Sequence[Part],
    source: Source,
    window: Window,
    joined: dict[str, pa.ChunkedArray],
    findings: Findings,
) -> list[Part]:
    """`joined` has whole columns that the parts are to take on."""
    limits = limits_of(source, schema, findings.time, pivoted=findings.pivoted)
    if not (source.filter or limits or joined) and all(map(window.covers, parts)):
        return list(parts)
    chosen = [_choose_rows(cache, schema, part, source, window, findings) for part in parts]
    running, keep = map(np.concatenate, zip(*chosen, strict=True))
    series = [source.group] if source.group else []
    # At a bit a cell, the flags of a large table would take as much memory as all else, so they wait in a file.
    with tempfile.TemporaryFile() as spool:
        blanks = {}
        for name, taken in disbelieved(cache.table(schema, parts), joined, limits, findings.time, series, running):
            add_counts(
                findings.markers, {name: {rule: int(np.count_nonzero(cells & keep)) for rule, cells in taken.items()}}
            )
            if (cells := np.logical_or.reduce(list(taken.values())) & keep).any():
                blanks[name] = 8 * spool.tell()
                spool.write(np.packbits(cells).data)
        refined, offset = [], 0
        for part in parts:
            rows = part.file.rows
            own = {name: _Bits(spool, start + offset) for name, start in blanks.items()}
            own = {name: bits for name, bits in own.items() if bits.slice(0, rows).any()}
            kept = keep[offset : offset + rows]
            if kept.all() and not own and not joined:
                refined.append(part)
            elif kept.any():
                labels = {name: column.slice(offset, rows) for name, column in joined.items()}
                refined.append(_rewrite(cache, schema, part, kept, own, labels))
            offset += rows
    return refined


class _Bits(NamedTuple):
    """The flags of one column of one part, from the bit `offset` of a file."""

    file: IO[bytes]
    offset: int

    def slice(self, first: int, rows: int) -> Flags:
        byte, bit = divmod(self.offset + first, 8)
        self.file.seek(byte)
        packed = np.frombuffer(self.file.read((bit + rows + 7) // 8), np.uint8)
        return np.unpackbits(packed, count=bit + rows)[bit:].view(bool)


def _choose_rows(
    cache: Cache, schema: pa.Schema, part: Part, source: Source, window: Window, findings: Findings
) -> tuple[Flags, Flags]:
    """The rows that pass the filter, up to the window's end; and those of them that are in the window."""
    running, keep = np.ones(part.file.rows, bool), np.ones(part.file.rows, bool)
    table = cache.table(schema, [part])
    if not window.covers(part):
        times = moments(table.read(findings.time), findings.time)
        running, keep = times <= window.end, window.holds(times)
        findings.drop("no time", undated := np.count_nonzero(np.isnan(times)))
        findings.drop(OUTSIDE, np.count_nonzero(~keep) - undated)
    for name, condition in source.filter.items():
        passed = meets(table.read([name])[0], condition, name)
        findings.drop(f"filter on {name}", np.count_nonzero(keep & ~passed))
        running, keep = running & passed, keep & passed
    return running, keep


def _rewrite(
    cache: Cache,
    table_schema: pa.Schema,
    part: Part,
    keep: Flags,
    blanks: dict[str, _Bits],
    labels: dict[str, pa.ChunkedArray],
) -> Part:
    schema = pa.schema([table_schema.field(name) for name in dict.fromkeys([*types_of(part), *labels])])

    def batches() -> Iterator[pa.Table]:
        unlabelled = pa.schema([field for field in schema if field.name not in labels])
        for offset, batch in cache.table(unlabelled, [part]).batches():
            columns = dict(zip(batch.column_names, batch.columns, strict=True))
            columns |= {name: column.slice(offset, len(batch)) for name, column in labels.items()}
            for name, bits in blanks.items():
                columns[name] = without(whole(columns[name]), bits.slice(offset, len(batch)))
            table, step = pa.table(columns, schema=schema), max(1024, RULE_CELLS // len(schema))
            for first in range(0, len(table), step):
                yield table.slice(first, step).filter(keep[offset : offset + len(table)][first : first + step])

    def write(file: Location) -> Part:
        write_tables(file, schema, batches())
        return Part(file=stored_file(cache, file, int(keep.sum())), arrow_schema=PartList.of(schema, []).arrow_schema)

    edits = xxhash.xxh3_128(keep.data)
    for name, bits in blanks.items():
        edits.update(name.encode() + np.packbits(bits.slice(0, len(keep))).tobytes())
    for column in labels.values():
        values = encode(column)
        edits.update(repr(values.dictionary.to_pylist()).encode() + values.indices.to_numpy().tobytes())
    return cache.get(cache.key(part.file.checksum, schema.serialize().hex(), edits.hexdigest()), write)
