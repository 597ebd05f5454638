"""Applying the window, the filter and the rules. Only the parts that they change are written again."""

import tempfile
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from salvage.core.tables import Flags, plain, value_type
from salvage.ingest.cache.parts import Part
from salvage.ingest.checks import require_rows
from salvage.ingest.results import Findings, add_counts
from salvage.ingest.transform.columns import moments
from salvage.ingest.transform.rules import RULE_CELLS, Limits, invalid_cells, meets
from salvage.ingest.transform.table import CachedTable, fingerprint
from salvage.ingest.transform.window import OUTSIDE, Window
from salvage.settings.source import Source


def refine(table: CachedTable, source: Source, window: Window, limits: Limits, findings: Findings) -> CachedTable:
    if not source.filter and not limits and all(map(window.covers, table.parts)):
        return table
    chosen = [_choose_rows(table, part, source, window, findings) for part in table.parts]
    running, keep = map(np.concatenate, zip(*chosen, strict=True))
    # At a bit a cell, the flags of a large table would take as much memory as all else, so they wait in a file.
    with tempfile.TemporaryFile() as spool:
        blanks = {}
        for name, taken in invalid_cells(table, limits, running, source.decimal):
            counts = {rule: int(np.count_nonzero(cells & keep)) for rule, cells in taken.items()}
            add_counts(findings.markers, {name: counts})
            if any(counts.values()):
                blanks[name] = 8 * spool.tell()
                spool.write(np.packbits(np.logical_or.reduce(list(taken.values())) & keep).data)
        refined = []
        offset = 0
        for part in table.parts:
            kept = keep[offset : offset + part.file.rows]
            own = {name: _Bits(spool, start + offset) for name, start in blanks.items()}
            own = {name: bits for name, bits in own.items() if bits.slice(0, len(kept)).any()}
            if kept.any():
                refined.append(part if kept.all() and not own else _rewrite(table, part, kept, own))
            offset += len(kept)
    require_rows(source, refined, findings)
    return table.with_parts(refined)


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
    table: CachedTable, part: Part, source: Source, window: Window, findings: Findings
) -> tuple[Flags, Flags]:
    """Return the rows that pass the filter, up to the window's end; and those of them that are in the window."""
    running = np.ones(part.file.rows, bool)
    keep = running.copy()
    if not window.covers(part):
        times = moments(table.open(part, table.key.time).read(), table.key.time)
        running = times <= window.end
        keep = window.holds(times)
        findings.drop("no time", np.count_nonzero(np.isnan(times)))
        findings.drop(OUTSIDE, np.count_nonzero(~keep & ~np.isnan(times)))
    for name, condition in source.filter.items():
        passed = meets(table.open(part, [name]).read()[0], condition, name, source.decimal)
        findings.drop(f"filter on {name}", np.count_nonzero(keep & ~passed))
        running &= passed
        keep &= passed
    return running, keep


def _rewrite(table: CachedTable, part: Part, keep: Flags, blanks: dict[str, _Bits]) -> Part:
    fields = table.fields(table.columns_of(part))
    schema = pa.schema([field.with_type(value_type(field.type)) if field.name in blanks else field for field in fields])
    step = max(1024, RULE_CELLS // len(schema))

    def batches() -> Iterator[pa.Table]:
        for offset, batch in table.open(part, schema.names).batches():
            columns = dict(zip(batch.column_names, batch.columns, strict=True))
            for name, bits in blanks.items():
                columns[name] = pc.if_else(bits.slice(offset, len(batch)), None, plain(columns[name]))
            blanked = pa.table(columns, schema=schema)
            for first in range(0, len(batch), step):
                yield blanked.slice(first, step).filter(keep[offset : offset + len(batch)][first : first + step])

    edits = xxhash.xxh3_128(keep.data)
    for name, bits in blanks.items():
        edits.update(name.encode() + np.packbits(bits.slice(0, len(keep))).tobytes())
    inputs = "refine", part.file.checksum, fingerprint(schema), edits.hexdigest()
    return table.write(inputs, lambda: (schema, batches()))
