"""What a source's files must offer for its settings to apply."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import mode
from typing import Any

import pyarrow as pa

from salvage.core.tables import Column, is_number, with_nulls
from salvage.errors import InputError, require_columns
from salvage.ingest.cache.parsing import Parsed
from salvage.ingest.cache.schema import types_of
from salvage.ingest.results import Findings, SkippedFile
from salvage.ingest.transform.table import CachedTable
from salvage.settings.source import Source

MOST_GRADES = 10


def usable(source: Source, files: list[Parsed], findings: Findings) -> list[Parsed]:
    """Set aside the files that cannot join the others, lest one stray file block or spoil all that follow."""
    for find_misfits in (partial(_unrelated, aliases=source.aliases), _other_clocks):
        misfits = find_misfits(files) if files else {}
        findings.skipped += [SkippedFile(name=name, reason=f"{name}: {fault}") for name, fault in misfits.items()]
        files = [file for file in files if file.name not in misfits]
    if files:
        return files
    if count := len(findings.skipped):
        summary = f"none of the {count} files of {source.title} can be read. " if count > 1 else ""
        raise InputError(summary + findings.skipped[0].reason)
    if findings.waiting:
        raise OSError(f"{findings.waiting[0]} is still being written, and {source.title} has no other file")
    raise InputError(f"there is no file at {source.title}; check the path")


def _unrelated(files: list[Parsed], aliases: dict[str, str]) -> dict[str, str]:
    layouts = Counter(file.part.arrow_schema for file in files)
    usual = max(files, key=lambda f: (layouts[f.part.arrow_schema], f.part.file.rows * len(types_of(f.part))))
    names = {aliases.get(name, name) for name in types_of(usual.part)}
    names |= {alias for alias, name in aliases.items() if name in names}
    return {
        file.name: f"it is another kind of table than {usual.name}; move it away, or narrow the source with a glob"
        for file in files
        if names.isdisjoint(types_of(file.part)) or bool(file.part.tags) != bool(usual.part.tags)
    }


def _other_clocks(files: list[Parsed]) -> dict[str, str]:
    """Where as many files have one kind of time as another, those that came first stand."""
    dated = sorted((file for file in files if file.part.start is not None), key=lambda file: file.version.arrived)
    clocks = {file.name: _clock(types_of(file.part)[file.part.time[0]]) for file in dated}
    usual = mode(clocks.values()) if clocks else None
    return {
        name: f"its times are {clock}, and the other files' are {usual}; set timezone, or export it like them"
        for name, clock in clocks.items()
        if clock != usual
    }


def _clock(kind: pa.DataType) -> str:
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "dates with a zone" if getattr(kind, "tz", None) else "dates without a zone"
    return "numbers" if is_number(kind) else "times of day"


def require_keys(source: Source, schema: pa.Schema) -> None:
    """The columns that name rows must be in some file."""
    long = [source.long.tag, source.long.value, source.long.quality] if source.long else []
    _require(source, {"id": [source.id], "group": [source.group], "long": long}, schema.names, schema)


def require_names(
    source: Source, files: Sequence[Parsed], schema: pa.Schema, joined: set[str], allow_absent: bool
) -> None:
    """Each named column must be in some file, in the window or not: sensors come and go, but a typo never comes."""
    known = {name for file in files for names in (types_of(file.part), file.part.tags) for name in names}
    _require(source, {"filter": source.filter}, schema.names, schema)
    if not allow_absent:
        holds = source.long.hold if source.long and isinstance(source.long.hold, dict) else {}
        named = {"target": [source.target], "ignore": source.ignore, "columns": source.columns, "long.hold": holds}
        _require(source, named, [*known, *schema.names], schema)
    for name in joined.intersection(source.columns):
        for setting in source.columns[name].model_dump(exclude_defaults=True).keys() - {"range", "stuck", "empty"}:
            raise InputError(f"columns: {name!r} comes from a join, so set its {setting} in that join's own columns")


def _require(source: Source, named: Mapping[str, Any], known: Sequence[str], schema: pa.Schema) -> None:
    lists = {field.name for field in schema if pa.types.is_nested(field.type)}
    for setting, names in named.items():
        require_columns(filter(None, names), known, f"{source.title}: {setting}")
        for name in lists.intersection(names) if setting != "ignore" else ():
            raise InputError(f"{source.title}: {setting}: {name!r} holds lists or records; name a plain column")


def require_plain_target(source: Source, table: CachedTable, findings: Findings) -> None:
    """A word among its numbers would turn a quantity into classes, or add a class such as `pending`."""
    for words in findings.words:
        if words.column == source.target and not _are_grades(table.select([words.column]).open().read()[0]):
            raise InputError(
                f"{source.title}: the target {words.column!r} holds {', '.join(map(repr, words.counts))} among "
                f"numbers; if that is no result, add {words.line}, or if all are classes, give the column text: true"
            )


def _are_grades(target: Column) -> bool:
    """A few codes of one or two digits or letters, such as 1, 2, 3 and U."""
    labels = with_nulls(target).drop_null().unique()
    return len(labels) <= MOST_GRADES and all(len(str(label)) <= 2 and str(label).isalnum() for label in labels)


def require_rows(source: Source, parts: Sequence[object], findings: Findings) -> None:
    if not parts:
        causes = ", ".join(f"{cause}: {rows:,}" for cause, rows in findings.dropped_rows.items())
        raise InputError(f"no row of {source.title} is left ({causes}); check window, until and filter")
