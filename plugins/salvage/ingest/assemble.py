"""The steps from a source to its ingested table, in their order: merge, pivot, grid, join, labels, window, rules."""

import logging
import os
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from salvage.core.parts import IngestedTable
from salvage.core.storage import Connections, Location
from salvage.core.tables import with_nulls
from salvage.ingest import checks, reporting
from salvage.ingest.cache.bundles import bundle
from salvage.ingest.cache.parsing import Parsed, Progress, parse_all
from salvage.ingest.cache.parts import Cache
from salvage.ingest.cache.schema import unite
from salvage.ingest.discover.fingerprints import survey
from salvage.ingest.results import Findings, Ingested
from salvage.ingest.transform.columns import ticks
from salvage.ingest.transform.files import place_in_repeated_hour, rename
from salvage.ingest.transform.periods import OUTSIDE, Window, find_overlaps, find_window
from salvage.ingest.transform.rules import limits_of, refine
from salvage.ingest.transform.table import CachedTable
from salvage.settings.source import Join, Labels, Source

log = logging.getLogger(__name__)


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
    """One source on its way to a table. Polars is imported only by the steps that need it."""

    source: Source
    cache: Cache
    connections: Connections
    settled_only: bool = False
    allow_absent: bool = False
    whole_history: bool = False
    text: Sequence[str] = ()
    progress: Progress | None = None
    findings: Findings = field(default_factory=Findings)
    # A joined source, or the labels, takes the same steps.
    feed: Join | Labels | None = None
    machine: Sequence[str] = ()
    """Columns that name the machine, if this source has them: those of the source that it joins."""
    target: str | None = None
    """That of the source that it joins."""

    def ingested(self) -> Ingested:
        return Ingested(table=self.table().open().stored, **dict(self.findings))

    def table(self) -> CachedTable:
        findings = self.findings
        source = self.source.with_text(self.text)  # for the tags of a long source
        everything, files = self._files()
        window, periods = find_window(everything, files, source, findings)
        window = Window() if self.whole_history else window
        # Whether a sensor is stuck or held at the window's start depends on what came just before.
        # An id's first rows may lie any time before.
        stuck = max(map(ticks, [source.stuck, *(own.stuck for own in source.columns.values())]))
        since = -np.inf if source.aggregates_ids else window.start - 2 * stuck
        needed = Window(since - ticks(source.longest_hold), window.end)
        findings.drop(OUTSIDE, sum(part.file.rows for part in everything.parts if not needed.meets(part)))
        table = self._merged(everything, [file for file in files if needed.meets(file.part)])

        # Ranges take readings before they are aggregated, and must not take the aggregates too.
        in_range = set()
        if source.step or source.longest_hold or table.layout:
            from salvage.ingest.transform.resample import resample

            table = resample(table, source, Window(since, window.end), periods, findings)
            checks.require_rows(source, table.parts, findings)
            table = self._with_named_columns(table, everything)
            in_range = set(table.schema.names)
        checks.require_plain_target(source, table, findings)
        if source.aggregates_ids:
            from salvage.ingest.transform.join import aggregate_ids

            table = self._refined(table, source.model_copy(update={"filter": {}}), needed, in_range)
            table = aggregate_ids(table, source, findings)
            in_range = set(table.schema.names)
        if source.join or source.labels:
            table = self._joined(table, everything)
        checks.require_names(self.source, files, table.schema, findings.joined, self.allow_absent)
        table = self._refined(table, source, window, in_range - {source.target if source.labels else None})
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
            files = [rename(table, file, source.aliases) for file in files]
            table = CachedTable.of(self.cache, files, source, self.machine)
        if source.timezone and table.has_clock:
            files = [place_in_repeated_hour(table, file, files, source, findings) for file in files]
        return table.with_parts(file.part for file in files), files

    def _merged(self, everything: CachedTable, files: list[Parsed]) -> CachedTable:
        """Return these files as parts in time order, in which each row stands once."""
        source = self.source
        layout = everything.layout
        checks.require_rows(source, files, self.findings)
        clocks = {tuple(file.part.time) for file in files}
        clock = list(clocks.pop()) if len(clocks) == 1 else []
        is_labels = isinstance(self.feed, Labels) and not layout
        if is_labels:  # of several results for one key, the newest file's stands
            files.sort(key=lambda file: file.age)
        elif clock:
            files.sort(key=lambda file: (file.part.start is None, file.part.start))
        table = everything.with_parts(file.part for file in files)
        table = replace(table, schema=unite(table.parts, table.key.series))
        reporting.add_files(files, table, self.findings)
        table = self._with_named_columns(table, everything)
        if layout:
            table = replace(table, schema=layout.pivoted(table.schema, table.key.columns, self.findings.notes))

        # Where an id has several rows, the only column of timestamps tells them apart and puts them in order.
        is_aggregated = source.aggregates_ids or (isinstance(self.feed, Join) and self.feed.is_aggregated)
        key = table.key
        if not key.time and (is_aggregated or not key.id):
            key = key.model_copy(update={"time": clock})
        is_untimed = is_aggregated and not key.time and source.overlap != "replace"
        by_values = bool(is_untimed or not (table.key.time or key.id))
        keyed = replace(table, key=key)
        parts = table.parts
        if source.overlap != "keep" and not is_labels and (key.time or key.id) and len(find_overlaps(keyed, files)[0]):
            from salvage.ingest.transform.merge import Merge

            parts = Merge(keyed, files, source, by_values).parts(self.findings)
        parts = parts if layout else bundle(self.cache, table.schema, parts, key.time)
        return (keyed if is_aggregated else table).with_parts(parts)

    def _with_named_columns(self, table: CachedTable, everything: CachedTable) -> CachedTable:
        """A role or filter column that only files outside the window have is there all the same, and empty."""
        source = self.source
        schema = table.schema
        for name in filter(None, [*table.key.columns, source.target, *source.ignore, *source.filter]):
            if name not in schema.names and name in everything.schema.names:
                schema = schema.append(everything.schema.field(name))
            elif name not in schema.names and not table.layout and any(name in part.tags for part in everything.parts):
                schema = schema.append(pa.field(name, pa.float64()))
        return replace(table, schema=schema)

    def _refined(self, table: CachedTable, source: Source, window: Window, in_range: set[str]) -> CachedTable:
        findings = self.findings
        checks.require_rows(source, table.parts, findings)
        limits = limits_of(table.schema, source, findings.worded, {*table.key.columns, *findings.joined}, in_range)
        table = refine(table, source, window, limits, findings, is_live=bool(source.target or self.target))
        checks.require_rows(source, table.parts, findings)
        return table

    def _joined(self, table: CachedTable, everything: CachedTable) -> CachedTable:
        from salvage.ingest.transform.feeds import FeedJoin
        from salvage.ingest.transform.join import join

        source = self.source
        joiners = []
        feeds: list[Join | Labels] = [*source.join, *([source.labels] if source.labels else [])]
        for feed in feeds:
            theirs = source.of_feed(feed, table.key.time if everything.layout or not source.time else source.time)
            prefix = f"{feed.name}." if isinstance(feed, Join) else None
            text = [name.removeprefix(prefix) for name in self.text if prefix and name.startswith(prefix)]
            text += [name.removesuffix(".last").removesuffix(".first") for name in text]
            machine = [name for name in table.key.machine if not (feed.group and name == source.group)]
            steps = replace(self, source=theirs, text=text + machine, progress=None, findings=Findings())
            steps = replace(steps, feed=feed, machine=machine, target=source.target)
            steps.allow_absent &= isinstance(feed, Join)
            joined = FeedJoin(table, everything, steps.table(), source, feed)
            reporting.add_feed(joined.report(), steps.findings, self.findings)
            joiners.append(joined.joiner)
        return join(table, joiners)
