"""Pivoting a long source a stretch of time at a go, whichever files its readings are in."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.parts import conform
from salvage.core.storage import Location
from salvage.errors import InputError
from salvage.ingest.cache.describe import describe
from salvage.ingest.cache.parts import Cache, Part, cores, each, write_tables
from salvage.ingest.cache.schema import types_of
from salvage.ingest.read.convert import holds_text
from salvage.ingest.results import Findings, add_counts
from salvage.ingest.transform.columns import Floats, moments, ticks, time_type
from salvage.ingest.transform.long_columns import Layout, check_width
from salvage.ingest.transform.pivot import BAD_QUALITY, Pivot, carried, longest_hold
from salvage.settings.source import Long, Source

STRETCH_READINGS = 2_000_000
MAX_GRID_ROWS = 50_000_000


def pivot_parts(
    cache: Cache,
    schema: pa.Schema,
    parts: Sequence[Part],
    layout: Layout,
    source: Source,
    since: float,
    end: float,
    findings: Findings,
) -> list[Part]:
    """The wide parts for the readings after `since`, up to `end`."""
    long, kind = source.long or Long(), time_type(schema, layout.time)
    grid, hold = ticks(long.grid), longest_hold(long)
    if (grid or hold) and not pa.types.is_timestamp(kind):
        raise InputError(
            f"{source.title}: long.grid and long.hold need dates and times, but {layout.time[0]!r} is {kind}"
        )
    time = pa.field(layout.time[0], pa.timestamp("us", kind.tz) if pa.types.is_timestamp(kind) else kind)
    keys = carried(source, schema.names)
    tags = {tag for part in parts for tag in part.tags}
    check_width(len(tags), layout)
    if clash := tags.intersection([time.name, *keys]):
        raise InputError(f"{source.title}: the tag {clash.pop()!r} has the name of a role column; rename one")
    needed = dict.fromkeys(filter(None, [*layout.time, layout.tag, layout.value, layout.quality, *keys]))
    if unused := [name for name in schema.names if name not in needed]:
        findings.notes.append(f"pivoting leaves out the column(s) {', '.join(unused)}")
    findings.drop("no time", sum(part.undated for part in parts))
    findings.drop("no tag", sum(part.untagged for part in parts))
    types = {name: schema.field(name).type for name in needed}
    if all(holds_text(types_of(part)[layout.tag]) for part in parts):
        types[layout.tag] = pa.dictionary(pa.int32(), pa.string())
    readings = _Readings(cache, pa.schema(types), layout)
    spans = [(part, part.start, part.end) for part in parts if part.start is not None and part.end is not None]
    start, stop = min(span[1] for span in spans), np.nextafter(min(end, max(span[2] for span in spans)), np.inf)
    start = start // grid * grid if grid else start
    if start <= since:
        start = (since // grid + 1) * grid if grid else np.nextafter(since, np.inf)
    if grid and (stop - start) / grid > MAX_GRID_ROWS:
        raise InputError(f"{source.title} spans over {MAX_GRID_ROWS:,} steps; set a coarser long.grid, or a window")

    def write(inside: list[Part], low: float, high: float, file: Location) -> Part:
        table, times = readings.between(inside, low - hold, high)
        if grid and not keys:  # a reading of no tag, so that the grid begins here even in an outage
            table = pa.concat_tables([table, pa.table([pa.nulls(1, f.type) for f in table.schema], table.schema.names)])
            times = np.append(times, low)
        pivot = Pivot(table, times, low, high, layout, source)
        write_tables(file, pivot.schema(time), pivot.batches(time))
        part = describe(cache, file, [time.name])
        part.markers, part.words, part.held = pivot.markers, pivot.words, pivot.held
        return part

    settings = source.model_dump_json(include={"long", "columns", "range", "missing", "id", "group", "target"})
    marks = np.array([(mark, part.file.rows / len(part.marks)) for part in parts for mark in part.marks])
    # A large file that is not in time order is read once for each stretch, so it gets fewer and larger ones.
    size = min(max(STRETCH_READINGS, max(part.file.rows for part in parts) // 16), 4 * STRETCH_READINGS)

    def stretch(bounds: tuple[float, float]) -> Part:
        low, high = bounds
        inside = [part for part, first, last in spans if first < high and last >= low - hold]
        checksums = [part.file.checksum for part in inside]
        key = cache.key(checksums, bounds, layout, settings, readings.schema.serialize().hex())
        return cache.get(key, partial(write, inside, low, high))

    stretches = list(_stretches(marks, size, grid or 1, start, stop))
    wide = list(each(stretch, stretches, cores() if size == STRETCH_READINGS else 1))
    for part in wide:
        add_counts(findings.markers, part.markers)
        findings.held_cells += part.held
    if any(BAD_QUALITY in counts for counts in findings.markers.values()) and not any(
        tags.intersection(types_of(part)).difference(part.empty) for part in wide
    ):
        raise InputError(
            f"{source.title}: no reading has a good flag in {layout.quality!r}; list the good flags, as in good: [1]"
        )
    return [part for part in wide if part.file.rows]


def _stretches(marks: Floats, size: int, step: int, start: float, stop: float) -> Iterator[tuple[float, float]]:
    """Halve all time until each stretch is small. A new day then leaves the earlier ones, and their parts, alone."""
    width = step * 2.0 ** np.ceil(np.log2(max(abs(start), abs(stop), step) / step))
    waiting = [(0.0, width), (-width, 0.0)]
    while waiting:
        low, high = waiting.pop()
        if high <= start or low >= stop:
            continue
        if high - low > step and marks[(marks[:, 0] >= low) & (marks[:, 0] < high), 1].sum() > size:
            waiting += [((low + high) / 2, high), (low, (low + high) / 2)]
        else:
            yield float(max(low, start)), float(min(high, stop))


class _Readings:
    """Reads by time. A row group's times are noted when it is first read, and it is not read again in vain."""

    def __init__(self, cache: Cache, schema: pa.Schema, layout: Layout) -> None:
        self.cache, self.schema, self.layout = cache, schema, layout
        self.extents: dict[tuple[str, int], tuple[float, float]] = {}

    def between(self, parts: Sequence[Part], low: float, high: float) -> tuple[pa.Table, Floats]:
        tables, times = [self.schema.empty_table()], [np.zeros(0)]
        for part in parts:
            for batch, found in self._batches(part, low, high):
                wanted = (found >= low) & (found < high)
                if part.untagged:
                    tags = batch[self.layout.tag].cast(pa.string())
                    wanted &= np.asarray(pc.is_in(tags, pa.array(part.tags, pa.string())))
                tables.append(batch if wanted.all() else batch.filter(wanted))
                times.append(found[wanted])
        return pa.concat_tables(tables), np.concatenate(times)

    def _batches(self, part: Part, low: float, high: float) -> Iterator[tuple[pa.Table, Floats]]:
        names = [name for name in self.schema.names if name in types_of(part)]
        with self.layout.open(self.cache.root / part.file.path) as file:
            for group in range(file.num_row_groups):
                first, last = self.extents.get((part.file.path, group), (-np.inf, np.inf))
                if first >= high or last < low:
                    continue
                first, last = np.inf, -np.inf
                for batch in file.iter_batches(min(part.file.rows, 1 << 20), [group], names, use_threads=False):
                    table = conform(pa.Table.from_batches([batch]), self.schema)
                    times = moments(table, self.layout.time)
                    first, last = np.fmin.reduce(times, initial=first), np.fmax.reduce(times, initial=last)
                    yield table, times
                self.extents[part.file.path, group] = first, last
