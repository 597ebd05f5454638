"""The steps from a source to its ingested table, in their order."""

import logging
import os
import tempfile
import warnings
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.keys import RowKey
from salvage.core.parts import IngestedTable
from salvage.core.storage import Connections, Location
from salvage.core.tables import is_text, observed
from salvage.ingest import checks, reporting
from salvage.ingest.cache.bundles import bundle
from salvage.ingest.cache.parsing import Parsed, Progress, parse_all
from salvage.ingest.cache.parts import Cache, Part
from salvage.ingest.cache.schema import unite
from salvage.ingest.discover.fingerprints import survey
from salvage.ingest.results import Findings, Ingested
from salvage.ingest.transform import labels
from salvage.ingest.transform.columns import ticks, time_type
from salvage.ingest.transform.long import pivot_parts
from salvage.ingest.transform.long_columns import layout_of
from salvage.ingest.transform.merge import merge_overlaps
from salvage.ingest.transform.pivot import longest_hold
from salvage.ingest.transform.refine import OUTSIDE, refine
from salvage.ingest.transform.window import Window, window_of
from salvage.settings.reading import ColumnRules
from salvage.settings.source import Source

log = logging.getLogger(__name__)


def ingest(
    source: Source,
    root: Location,
    connections: Connections,
    *,
    settled_only: bool = False,
    allow_absent: bool = False,
    text: Sequence[str] = (),
    progress: Progress | None = None,
) -> Ingested:
    """Make the source's table under `root`.

    With `settled_only`, files that are still being written wait. With `allow_absent`, as when scoring, a column that
    has rules or is ignored need not exist. The columns in `text` are read as text even where all their cells
    look like numbers; unlike a column's own rule, that parses only such files again.
    """
    cache = Cache(root)
    ingested = _ingest(source, cache, connections, settled_only, allow_absent, text, progress)
    cache.protect(source.model_dump_json(include=set(Source.model_fields)), ingested.table)
    for skipped in ingested.skipped:
        log.warning("Skipped %s", skipped.reason)
    return ingested


def read(path: str | os.PathLike[str], **options: Any) -> pa.Table:
    """Read a file, folder or glob into one table whose missing cells are all null. Options are a Dataset's."""
    with tempfile.TemporaryDirectory() as scratch:
        cache = Cache(Connections().locate(scratch))
        ingested = _ingest(Source.parse({"source": path, **options}), cache, Connections())
        table = IngestedTable(cache.root, ingested.table).read()
    for skipped in ingested.skipped:
        warnings.warn(f"skipped {skipped.reason}", stacklevel=2)
    return pa.Table.from_arrays([_with_nulls(column) for column in table.columns], schema=table.schema)


def _with_nulls(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not (pa.types.is_floating(column.type) or is_text(column.type)):
        return column
    valid = observed(column)
    if pc.sum(valid).as_py() == len(column) - column.null_count:
        return column
    return pc.if_else(valid, column, pa.nulls(1, column.type)[0])


def _ingest(
    source: Source,
    cache: Cache,
    connections: Connections,
    settled_only: bool = False,
    allow_absent: bool = False,
    text: Sequence[str] = (),
    progress: Progress | None = None,
) -> Ingested:
    findings = Findings()
    with survey(source, cache.root, connections, source.settle, settled_only) as seen:
        findings.waiting = seen.waiting
        files = checks.usable(source, parse_all(source, cache, seen, text, findings, progress), findings)
    checks.require_names(source, files, allow_absent)
    as_text = {name: source.columns.get(name, ColumnRules()).updated(text=True) for name in text}
    source = source.model_copy(update={"columns": source.columns | as_text})  # for the tags of a long source
    schema, parts, window = _combine(source, cache, files, findings)
    checks.require_plain_target(source, cache.table(schema, parts), findings)
    joined = {}
    if source.labels and source.target:
        theirs = labels.source_of(source.labels, source, findings.time)
        results = _ingest(theirs, cache, connections, settled_only)
        lab = IngestedTable(cache.root, results.table)
        joined[source.target] = target = labels.join(cache.table(schema, parts), source, lab, theirs, findings)
        schema = pa.schema({field.name: field.type for field in schema} | {source.target: target.type})
        reporting.add_labels(results, findings)
    parts = refine(cache, schema, parts, source, window, joined, findings)
    checks.require_rows(source, parts, findings)
    return Ingested(table=cache.table(schema, parts).stored, **dict(findings))


def _combine(
    source: Source, cache: Cache, files: list[Parsed], findings: Findings
) -> tuple[pa.Schema, list[Part], Window]:
    """The files that the window needs, as wide parts in time order in which each row stands once."""
    keys = [source.id, source.group]
    everything = unite([file.part for file in files], keys)
    layout = layout_of(source, everything.names)
    declared = layout.time if layout else source.time
    window = window_of(source, files, declared, time_type(everything, declared) if declared else None, cache)
    # Whether a sensor is stuck or held at the window's start depends on what came just before.
    since = window.start - max(
        ticks(stuck) for stuck in [source.stuck, *(own.stuck for own in source.columns.values())]
    )
    needed = Window(since - longest_hold(source.long), window.end)
    findings.drop(OUTSIDE, sum(file.part.file.rows for file in files if not needed.meets(file.part)))
    files = [file for file in files if needed.meets(file.part)]
    checks.require_rows(source, files, findings)

    clocks = {tuple(file.part.time) for file in files}
    time = list(clocks.pop()) if len(clocks) == 1 else []
    if time:
        files.sort(key=lambda file: (file.part.start is None, file.part.start))
    schema = unite([file.part for file in files], keys)
    reporting.add_files(files, schema, layout, findings)
    parts = merge_overlaps(cache, schema, files, source, time, layout, findings)
    if layout:
        parts = pivot_parts(cache, schema, parts, layout, source, since, window.end, findings)
        checks.require_rows(source, parts, findings)
        schema = unite(parts, keys)
    findings.time, findings.pivoted = declared[:1] if layout else declared, layout is not None
    partitions = list(dict.fromkeys(name for file in files for name in file.version.file.partition))
    roles = source.model_copy(update={"time": findings.time})
    findings.row_key = RowKey.of(roles, [name for name in partitions if name in schema.names])
    reporting.add_words(cache, parts if layout else [file.part for file in files], findings)
    if declared:
        findings.window = window.bounds(parts, time_type(schema, findings.time))
    # A role or filter column that only files outside the window have is there all the same, and empty.
    for name in dict.fromkeys([*keys, source.target, *source.ignore, *source.filter]):
        if name and name not in schema.names:
            schema = schema.append(everything.field(name) if name in everything.names else pa.field(name, pa.float64()))
    return schema, bundle(cache, schema, parts, findings.time), window
