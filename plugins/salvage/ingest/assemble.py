"""The steps from a source to its ingested table, in their order: merge, pivot, grid, join, labels, window, rules."""

import logging
import os
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from salvage.core.parts import IngestedTable
from salvage.core.storage import Connections, Location
from salvage.core.tables import Floats, with_nulls
from salvage.ingest import checks, reporting
from salvage.ingest.cache.bundles import bundle
from salvage.ingest.cache.parsing import Parsed, Progress, parse_all
from salvage.ingest.cache.parts import Cache
from salvage.ingest.cache.schema import unite
from salvage.ingest.discover.fingerprints import survey
from salvage.ingest.results import Findings, Ingested
from salvage.ingest.transform import aliases
from salvage.ingest.transform.columns import ticks
from salvage.ingest.transform.merge import Merge
from salvage.ingest.transform.periods import DAY, YEAR, Runs, as_datetime, describe_strays, find_strays
from salvage.ingest.transform.refine import refine
from salvage.ingest.transform.repeated_hour import place_files
from salvage.ingest.transform.rules import limits_of
from salvage.ingest.transform.table import CachedTable
from salvage.ingest.transform.window import OUTSIDE, Window
from salvage.settings.source import Join, Labels, Source

log = logging.getLogger(__name__)

# With a window, a few last rows that follow a longer pause than this do not move its end.
_STRAY_PAUSE = 30 * DAY


def ingest(
    source: Source,
    root: Location,
    connections: Connections,
    *,
    settled_only: bool = False,
    allow_absent: bool = False,
    whole_history: bool = False,
    text: Sequence[str] = (),
    progress: Progress | None = None,
) -> Ingested:
    """Make the source's table under `root`.

    With `settled_only`, files that are still being written wait. With `allow_absent`, as when scoring, the target and
    the columns that have rules or are ignored need not exist. With `whole_history`, the window is reported but not
    applied. The columns in `text` are read as text even where all their cells look like numbers; unlike a column's own
    rule, that parses only such files again.
    """
    cache = Cache(root)
    ingested = _Steps(source, cache, connections, settled_only, allow_absent, whole_history, text, progress).ingested()
    cache.protect(source.model_dump_json(include=set(Source.model_fields)), ingested.table)
    for skipped in ingested.skipped:
        log.warning("Skipped %s", skipped.reason)
    return ingested


def read(
    path: str | os.PathLike[str],
    *,
    time: str | Sequence[str] | None = None,
    id: str | None = None,
    group: str | None = None,
    target: str | None = None,
    **settings: Any,
) -> pa.Table:
    """Read a file, folder or glob into one Arrow table whose missing cells are all null.

    Args:
        path: The source.
        time: The column of times, or a date column and a time-of-day column.
        id: The column that names a part or batch.
        group: The column that names the machine.
        target: The column to predict.
        **settings: Any other of a Dataset's settings for its source, such as `grid`, `join` or `filter`.

    Example:
        >>> import salvage
        >>> salvage.read("plant.parquet", time="time", grid="1h", aggregate="mean", window="1d").num_rows
        24
    """
    roles = {"time": time, "id": id, "group": group, "target": target}
    with tempfile.TemporaryDirectory() as scratch:
        cache = Cache(Connections().locate(scratch))
        ingested = _Steps(Source.parse({"source": path} | roles | settings), cache, Connections()).ingested()
        table = IngestedTable(cache.root, ingested.table).read()
    # The caller gets no report, so what was left out or taken for a gap is a warning.
    guesses = [note for note in ingested.notes if "is read as missing" in note]
    for message in [f"skipped {file.reason}" for file in ingested.skipped] + guesses:
        warnings.warn(message, stacklevel=2)
    columns = [with_nulls(column).cast(column.type) for column in table.columns]
    return pa.Table.from_arrays(columns, schema=table.schema)


@dataclass
class _Steps:
    """One source on its way to a table. A joined source, or the labels, takes the same steps as `feed`."""

    source: Source
    cache: Cache
    connections: Connections
    settled_only: bool = False
    allow_absent: bool = False
    whole_history: bool = False
    text: Sequence[str] = ()
    progress: Progress | None = None
    feed: Join | Labels | None = None
    machine: Sequence[str] = ()
    """Columns that name the machine, if this source has them: those of the source that it joins."""

    def __post_init__(self) -> None:
        self.findings = Findings()

    def ingested(self) -> Ingested:
        return Ingested(table=self.table().open().stored, **dict(self.findings))

    def table(self) -> CachedTable:
        findings = self.findings
        everything, files = self._files()
        source = self.source.with_text(self.text)  # for the tags of a long source
        window, periods = self._window(everything, files)
        # Whether a sensor is stuck or held at the window's start depends on what came just before.
        # An id's first rows may lie any time before.
        stuck = max(map(ticks, [source.stuck, *(own.stuck for own in source.columns.values())]))
        since = -np.inf if source.aggregates_ids else window.start - stuck
        needed = Window(since - ticks(source.longest_hold), window.end)
        outside = everything.with_parts(file.part for file in files if not needed.meets(file.part))
        findings.drop(OUTSIDE, outside.rows)
        table = self._merged(everything, [file for file in files if needed.meets(file.part)])

        is_resampled = source.step or source.longest_hold or table.layout
        if is_resampled:
            from salvage.ingest.transform.resample import resample  # Polars is imported only where it is needed

            table = resample(table, source, Window(since, window.end), periods, findings)
            checks.require_rows(source, table.parts, findings)
        table = self._with_named_columns(table, everything)
        checks.require_plain_target(source, table.open(), findings)
        # Ranges take readings before they are aggregated, and must not take the aggregates too.
        in_range = set(table.schema.names if is_resampled else [])
        if source.aggregates_ids:
            from salvage.ingest.transform.joiners import aggregate_ids

            unfiltered = source.model_copy(update={"filter": {}})
            table = refine(table, unfiltered, needed, limits_of(table, source, in_range, ()), findings)
            table = aggregate_ids(table, source, findings)
            in_range = set(table.schema.names)
        if source.join or source.labels:
            table = self._joined(table, outside, bool(everything.layout))
        joined = {name for match in findings.joins for name in match.columns}
        checks.require_names(self.source, files, table.schema, joined, self.allow_absent)
        in_range -= {source.target if source.labels else None}
        table = refine(table, source, window, limits_of(table, source, in_range, joined), findings)
        findings.row_key = table.key
        findings.time = table.key.time
        findings.held_cells = sum(findings.held.values())
        return table

    def _files(self) -> tuple[CachedTable, list[Parsed]]:
        """Return all usable files, as a table with a part for each and as a list."""
        source = self.source
        findings = self.findings
        with survey(source, self.cache.root, self.connections, source.settle, self.settled_only) as seen:
            findings.waiting = seen.waiting
            files = parse_all(source, self.cache, seen, self.text, findings, self.progress)
        files = checks.usable(source, files, findings)
        table = CachedTable.of(self.cache, files, source, self.machine)
        checks.require_keys(source, table.schema)
        if source.aliases:
            files = [aliases.rename(table, file, source.aliases) for file in files]
            table = CachedTable.of(self.cache, files, source, self.machine)
        if source.timezone and len(files) > 1:
            files = list(place_files(table, files, source.timezone, findings.notes))
        return table.with_parts(file.part for file in files), files

    def _window(self, table: CachedTable, files: list[Parsed]) -> tuple[Window, Floats]:
        """Return the window to apply, and the periods in which rows are not stray."""
        source = self.source
        findings = self.findings
        kind = table.time_type
        if not pa.types.is_timestamp(kind):
            return Window.of(source, kind, 0), np.zeros((0, 2))
        runs = Runs.of(table, chunked=False)
        is_stray = find_strays(runs, files, max(_STRAY_PAUSE, ticks(source.window)) if source.window else YEAR)
        findings.stray_times = describe_strays(runs.where(is_stray), files, kind)
        periods = runs.where(~is_stray).periods(YEAR)
        first, newest = (periods[0, 0], periods[-1, 1]) if len(periods) else (np.nan, np.nan)
        window = Window.of(source, kind, np.nan_to_num(newest))
        start = window.start if np.isfinite(window.start) else first
        end = window.end if np.isfinite(window.end) else newest
        findings.window = as_datetime(start, kind), as_datetime(end, kind)
        if source.step:
            findings.open_step = as_datetime(newest - newest % ticks(source.step), kind)
        return Window() if self.whole_history else window, periods

    def _merged(self, everything: CachedTable, files: list[Parsed]) -> CachedTable:
        """Return these files as parts in time order, in which each row stands once."""
        source = self.source
        findings = self.findings
        checks.require_rows(source, files, findings)
        clocks = {tuple(file.part.time) for file in files}
        clock = list(clocks.pop()) if len(clocks) == 1 else []
        is_labels = isinstance(self.feed, Labels) and not everything.layout
        if is_labels:  # of several results for one key, the newest file's stands
            files.sort(key=lambda file: file.age)
        elif clock:
            files.sort(key=lambda file: (file.part.start is None, file.part.start))
        parts = [file.part for file in files]
        table = replace(everything, schema=unite(parts, everything.key.series), parts=parts)
        reporting.add_files(files, table, findings)
        table = self._with_named_columns(table, everything).without_unused(findings)

        # Where an id has several rows, the only column of timestamps tells them apart and puts them in order.
        is_aggregated = source.aggregates_ids or (isinstance(self.feed, Join) and self.feed.is_aggregated)
        key = table.key
        if not key.time and (is_aggregated or not key.id):
            key = key.model_copy(update={"time": clock})
        is_untimed = is_aggregated and not key.time and source.overlap != "replace"
        by_values = bool(is_untimed or not (table.key.time or key.id))
        if source.overlap != "keep" and not is_labels and (key.time or key.id):
            merged = Merge(replace(table, key=key), files, source, by_values).apply(findings)
            table = table.with_parts(merged.parts)
        if is_aggregated:
            table = replace(table, key=key)
        return table if table.layout else table.with_parts(bundle(self.cache, table.schema, table.parts, key.time))

    def _with_named_columns(self, table: CachedTable, everything: CachedTable) -> CachedTable:
        """A role or filter column that only files outside the window have is there all the same, and empty."""
        source = self.source
        tags = set() if table.layout else {tag for part in everything.parts for tag in part.tags}
        schema = table.schema
        for name in dict.fromkeys([*table.key.columns, source.target, *source.ignore, *source.filter]):
            if name not in schema.names and name in everything.schema.names:
                schema = schema.append(everything.schema.field(name))
            elif name not in schema.names and name in tags:
                schema = schema.append(pa.field(name, pa.float64()))
        return replace(table, schema=schema)

    def _joined(self, table: CachedTable, outside: CachedTable, is_pivoted: bool) -> CachedTable:
        from salvage.ingest.transform.join import join
        from salvage.ingest.transform.joiners import FeedJoin

        source = self.source
        joins = []
        feeds: list[Join | Labels] = [*source.join, *([source.labels] if source.labels else [])]
        for feed in feeds:
            theirs = source.of_feed(feed, table.key.time if is_pivoted or not source.time else source.time)
            prefix = f"{feed.name}." if isinstance(feed, Join) else None
            text = [name.removeprefix(prefix) for name in self.text if prefix and name.startswith(prefix)]
            text += [name.removesuffix(".last").removesuffix(".first") for name in text]
            machine = [name for name in table.key.machine if not (feed.group and name == source.group)]
            steps = replace(self, source=theirs, text=text + machine, progress=None, feed=feed, machine=machine)
            steps.allow_absent &= isinstance(feed, Join)
            joins.append(FeedJoin(table, outside, steps.table(), source, feed))
            reporting.add_feed(feed, steps.findings, self.findings)
        table = join(table, [each.joiner for each in joins])
        for each in joins:
            reporting.add_match(each.report(), self.findings)
        return table
