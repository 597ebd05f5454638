"""How many rows a sub-set must keep of each class, group or period."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.tables import Column, with_nulls
from salvage.core.time import in_microseconds
from salvage.errors import InputError
from salvage.settings.search import SearchSettings


@dataclass(frozen=True, eq=False)
class Quota:
    """Splits the rows into parts, of which a sub-set keeps at least `minimum` rows each."""

    setting: str
    kind: str
    labels: pa.Array
    part: NDArray[np.int32]
    """For each row, its position in `labels`, or -1 if it belongs to no part."""
    minimum: NDArray[np.int64]

    def kept(self, rows: NDArray[np.bool_]) -> NDArray[np.int64]:
        return np.bincount(self.part[rows & (self.part >= 0)], minlength=len(self.labels))


def quotas(
    steering: SearchSettings, target: Column | None = None, group: Column | None = None, time: Column | None = None
) -> list[Quota]:
    """The quotas that the settings ask for. A row whose class, group or time is missing counts towards none."""
    found = []
    if steering.min_class_rows:
        labels, part = _parts(_given(target, "min_class_rows", "target"))
        found.append(Quota("min_class_rows", "class", labels, part, np.full(len(labels), steering.min_class_rows)))
    if steering.min_group_coverage:
        labels, part = _parts(_given(group, "min_group_coverage", "group"))
        found.append(Quota("min_group_coverage", "group", labels, part, _share(steering.min_group_coverage, part)))
    if steering.min_period_coverage and steering.period:
        labels, part = _parts(_period_starts(_given(time, "min_period_coverage", "time"), steering.period))
        minimum = _share(steering.min_period_coverage, part)
        found.append(Quota("min_period_coverage", "the period from", labels, part, minimum))
    return found


def _given(column: Column | None, setting: str, role: str) -> Column:
    """The column with every kind of missing cell as null."""
    if column is None:
        raise InputError(f"{setting} needs a {role} column; name one, or remove {setting}")
    return with_nulls(column)


def _parts(column: Column) -> tuple[pa.Array, NDArray[np.int32]]:
    labels = pc.unique(column).drop_null()
    return labels, np.asarray(pc.index_in(column, value_set=labels, skip_nulls=True).fill_null(-1))


def _share(share: float, part: NDArray[np.int32]) -> NDArray[np.int64]:
    # Rounding first keeps 7% of 100 rows at 7, though 0.07 * 100 is a little more.
    return np.ceil(np.round(share * np.bincount(part[part >= 0]), 6)).astype(np.int64)


def _period_starts(time: Column, period: timedelta) -> Column:
    """Periods are counted from the earliest time. A time column of numbers is taken as seconds."""
    if time.null_count == len(time):
        return time
    if pa.types.is_integer(time.type) or pa.types.is_floating(time.type):
        time, length = time.cast(pa.float64(), safe=False), period.total_seconds()
        first = pc.min(time)
        return pc.add(first, pc.multiply(pc.floor(pc.divide(pc.subtract(time, first), length)), length))
    if not (pa.types.is_timestamp(time.type) or pa.types.is_date(time.type)):
        raise InputError(f"min_period_coverage needs times or seconds, but the time column holds {time.type}")
    stamps = pa.timestamp("us", getattr(time.type, "tz", None))
    ticks, length = in_microseconds(time), period // timedelta(microseconds=1)
    first = pc.min(ticks)
    return pc.add(first, pc.multiply(pc.divide(pc.subtract(ticks, first), length), length)).cast(stamps)
