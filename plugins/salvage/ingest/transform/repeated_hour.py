"""A file that lies wholly in the hour that autumn repeats cannot show which pass it holds. The other files can."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.keys import Keys, value_hashes
from salvage.ingest.cache.parsing import Parsed
from salvage.ingest.cache.parts import Part
from salvage.ingest.cache.schema import unite
from salvage.ingest.transform.columns import ticks
from salvage.ingest.transform.periods import as_datetime
from salvage.ingest.transform.table import CachedTable


def place_files(table: CachedTable, files: list[Parsed], timezone: str, notes: list[str]) -> Iterator[Parsed]:
    """Yield the files. One that has other readings for the times of an older file holds the second pass."""
    zone = ZoneInfo(timezone)
    for file in files:
        part = file.part
        shift = _repeat(part.start, table, zone)
        is_inside = shift and _repeat(part.end, table, zone) and np.ptp([part.start or 0, part.end or 0]) < ticks(shift)
        older = [other.part for other in files if other.age < file.age] if is_inside else []
        if shift and any(_overlap(part, other) and _disagree(table, part, other) for other in older):
            notes.append(f"{file.name} is read as the second pass of the hour that the clocks repeat")
            shifted = _shifted(table, part, shift)
            yield replace(file, part=shifted.model_copy(update=part.model_dump(include={"how", "markers", "words"})))
        else:
            yield file


def _repeat(moment: float | None, table: CachedTable, zone: ZoneInfo) -> timedelta | None:
    """Return how much later the clocks show this time again, which is zero for most."""
    time = None if moment is None else as_datetime(moment, table.time_type)
    if time is None or time.tzinfo is None or not 1 < time.year < 9999:
        return None
    local = time.astimezone(zone)
    return timedelta(seconds=round(local.replace(fold=1).timestamp() - local.timestamp()))


def _overlap(first: Part, second: Part) -> bool:
    times = np.array([first.start, first.end, second.start, second.end], float)
    return bool(times[0] <= times[3] and times[2] <= times[1])


def _disagree(table: CachedTable, *parts: Part) -> bool:
    common = set.intersection(*(set(table.columns_of(part)) for part in parts))
    names = [field.name for field in table.schema if field.name in common and not field.type.num_fields]
    found: list[tuple[Keys, Keys]] = []
    for part in parts:
        rows = table.open(part, table.identity + names).read()
        found.append((table.hashes(rows), value_hashes({name: rows[name] for name in names}, len(rows))))
    (keys, values), (their_keys, their_values) = found
    return bool((np.isin(keys, their_keys) & ~np.isin(values, their_values)).any())


def _shifted(table: CachedTable, part: Part, shift: timedelta) -> Part:
    schema = unite([part], [])
    place = schema.get_field_index(table.key.time[0])

    def batches() -> Iterator[pa.Table]:
        for _, batch in table.cache.table(schema, [part]).batches():
            yield batch.set_column(place, schema[place], pc.add(batch[place], shift).cast(schema[place].type))

    return table.write(("second pass", part.file.checksum, shift), lambda: (schema, batches()))
