"""Edits of single files that come before the merge: a renamed sensor, and the hour that autumn repeats."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import with_nulls
from salvage.errors import InputError
from salvage.ingest.cache.parsing import Parsed
from salvage.ingest.cache.schema import common_type, types_of, unite
from salvage.ingest.results import Findings
from salvage.ingest.transform.periods import as_datetime
from salvage.ingest.transform.table import CachedTable
from salvage.settings.source import Source


def rename(table: CachedTable, file: Parsed, aliases: dict[str, str]) -> Parsed:
    """Return the file with each column, or each tag of a long one, that is among `aliases` under its new name."""
    tag = table.layout.tag if table.layout else None
    names = {old: new for old, new in aliases.items() if old in (file.part.tags if tag else types_of(file.part))}

    def rename_tags(_: int, batch: pa.Table) -> pa.Table:
        tags = batch[tag].cast(pa.string())
        renamed = pa.array(names.values()).take(pc.index_in(tags, pa.array(names.keys())))
        return batch.set_column(batch.schema.get_field_index(tag), tag, pc.coalesce(renamed, tags))

    def rename_columns(_: int, batch: pa.Table) -> pa.Table:
        columns = {names.get(old, old): batch[old] for old in batch.column_names}
        for name in set(names.values()):
            olds = [old for old in batch.column_names if names.get(old, old) == name and old not in file.part.empty]
            kinds = {batch[old].type for old in olds}
            cells = [with_nulls(batch[old].cast(common_type(name, kinds), safe=False)) for old in olds]
            columns[name] = pc.coalesce(*cells or [columns[name]])
            if any(pc.any(pc.not_equal(columns[name], own)).as_py() for own in cells[1:]):
                both = " and ".join(map(repr, olds))
                raise InputError(f"{file.name}: {both} differ in one row, so they are two sensors; remove the alias")
        return pa.table(columns)

    return _edited(table, file, rename_tags if tag else rename_columns, names, "aliases") if names else file


def place_in_repeated_hour(
    table: CachedTable, file: Parsed, files: list[Parsed], source: Source, findings: Findings
) -> Parsed:
    """Move a file to the second pass of the hour that autumn repeats, if it disagrees with an older one on the first.

    A file that lies wholly in that hour, and writes no offset, cannot show by itself which pass it holds.
    """
    part = file.part
    shift, at_end = (_repeated_after(moment, table, str(source.timezone)) for moment in (part.start, part.end))
    time = table.key.time[0]
    if not (shift and at_end) or timedelta(microseconds=(part.end or 0) - (part.start or 0)) >= shift:
        return file
    from salvage.ingest.transform.merge import disagree

    older = next((other for other in files if other.age < file.age and disagree(table, other, file, source)), None)
    if part.states_zone(time) or older is None:
        return file
    if source.overlap == "replace":
        raise InputError(
            f"{file.name} lies in the hour that the clocks repeat, so it may correct {older.name} or hold that hour's "
            "second pass. Write its times with their offset, as in 02:10+01:00."
        )
    findings.notes.append(f"{file.name} is read as the second pass of the hour that the clocks repeat")

    def edit(_: int, batch: pa.Table) -> pa.Table:
        later = pc.add(batch[time], shift).cast(batch[time].type)
        return batch.set_column(batch.schema.get_field_index(time), time, later)

    return _edited(table, file, edit, {}, shift)


def _repeated_after(moment: float | None, table: CachedTable, timezone: str) -> timedelta | None:
    """Return how much later the clocks show this time again, which is zero for most."""
    time = None if moment is None else as_datetime(moment, table.time_type)
    if time is None or time.tzinfo is None or not 1 < time.year < 9999:
        return None
    local = time.astimezone(ZoneInfo(timezone))
    return timedelta(seconds=round(local.replace(fold=1).timestamp() - local.timestamp()))


def _edited(table: CachedTable, file: Parsed, edit: Callable, names: dict[str, str], reason: object) -> Parsed:
    """Return the file with a new part, which keeps what was found in the old one, under the columns' new `names`."""
    part = replace(table, schema=unite([file.part], [])).rewrite(file.part, edit, names, reason)
    found = {kind: getattr(file.part, kind).items() for kind in ("markers", "words", "forms", "evidence")}
    renamed = {kind: {names.get(name, name): own for name, own in items} for kind, items in found.items()}
    return replace(file, part=part.model_copy(update=renamed | {"how": file.part.how}))
