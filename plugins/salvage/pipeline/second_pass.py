"""Autumn's repeated hour, where its two files are scored one by one and ingest never sees them together."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow.compute as pc

from salvage.core.parts import PartList
from salvage.core.storage import Location
from salvage.pipeline.new_rows import KeyedTable, current_watermark, unscored
from salvage.store.subsets import write_table


def moved_to_second_pass(rows: KeyedTable, file: Location) -> PartList | None:
    """Return the table moved to the second pass and written to `file`, or None if it is not that.

    It is if it lies wholly in the repeated hour, and most of its scored rows had other readings then.
    """
    zone = rows.dataset.timezone
    if not zone or not rows.key.time or not getattr(rows.table.schema.field(rows.key.time[0]).type, "tz", None):
        return None
    name = rows.key.time[0]
    try:
        bounds = pc.min_max(rows.table.read([name])[0]).as_py()
        shift = _repeats_after(bounds["min"], ZoneInfo(zone))
        if not shift or bounds["max"] - bounds["min"] >= shift or not _repeats_after(bounds["max"], ZoneInfo(zone)):
            return None
    except (OverflowError, ValueError):  # a stray date that Python cannot hold
        return None
    is_unscored, has_changed = unscored(rows, current_watermark(rows))
    if 2 * has_changed.sum() <= (~is_unscored).sum():
        return None
    table = rows.table.read()
    table = table.set_column(
        table.schema.get_field_index(name), name, pc.add(table[name], shift).cast(table[name].type)
    )
    return PartList.of(table.schema, [write_table(rows.root, file, table)])


def _repeats_after(time: datetime | None, zone: ZoneInfo) -> timedelta:
    """Return how much later the clocks show this time again, which is zero for most."""
    if time is None:
        return timedelta(0)
    local = datetime.fromtimestamp(time.timestamp(), zone)
    return timedelta(seconds=round(local.replace(fold=1).timestamp() - local.timestamp()))
