"""How many rows a sub-set must keep of each class, group or period."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.tables import Column, Flags, Integers, with_nulls
from salvage.core.time import in_microseconds
from salvage.errors import InputError
from salvage.settings.search import SearchSettings


@dataclass(frozen=True, eq=False)
class Quota:
    """A split of the rows into strata, such as classes. A sub-set keeps at least `minimum` rows of each."""

    setting: str
    kind: str
    """What a stratum is called in a message."""
    labels: pa.Array
    stratum: NDArray[np.int32]
    """For each row, its position in `labels`, or -1 if it belongs to no stratum."""
    minimum: Integers

    def kept(self, rows: Flags) -> Integers:
        """Count these rows by stratum."""
        return np.bincount(self.stratum[rows & (self.stratum >= 0)], minlength=len(self.labels))


def quotas(
    settings: SearchSettings, target: Column | None = None, group: Column | None = None, time: Column | None = None
) -> list[Quota]:
    """Return the quotas that the settings ask for. A row whose class, group or time is missing counts towards none."""
    found = []
    if settings.min_class_rows:
        labels, stratum = _stratify(_required(target, "min_class_rows", "target"))
        minimum = np.full(len(labels), settings.min_class_rows)
        found.append(Quota("min_class_rows", "class", labels, stratum, minimum))
    if settings.min_group_coverage:
        labels, stratum = _stratify(_required(group, "min_group_coverage", "group"))
        minimum = _share_of_each(settings.min_group_coverage, stratum)
        found.append(Quota("min_group_coverage", "group", labels, stratum, minimum))
    if settings.min_period_coverage and settings.period:
        labels, stratum = _stratify(_period_starts(_required(time, "min_period_coverage", "time"), settings.period))
        minimum = _share_of_each(settings.min_period_coverage, stratum)
        found.append(Quota("min_period_coverage", "the period from", labels, stratum, minimum))
    return found


def _required(column: Column | None, setting: str, role: str) -> Column:
    if column is None:
        raise InputError(f"{setting} needs a {role} column; name one, or remove {setting}")
    return with_nulls(column)


def _stratify(column: Column) -> tuple[pa.Array, NDArray[np.int32]]:
    labels = pc.unique(column).drop_null()
    return labels, np.asarray(pc.index_in(column, value_set=labels, skip_nulls=True).fill_null(-1))


def _share_of_each(share: float, stratum: NDArray[np.int32]) -> Integers:
    # Rounding first keeps 7% of 100 rows at 7, though 0.07 * 100 is a little more.
    return np.ceil(np.round(share * np.bincount(stratum[stratum >= 0]), 6)).astype(np.int64)


def _period_starts(time: Column, period: timedelta) -> Column:
    """Return the start of each row's period, counted from the earliest time. Numbers are taken as seconds."""
    if time.null_count == len(time):
        return time
    if pa.types.is_integer(time.type) or pa.types.is_floating(time.type):
        seconds = time.cast(pa.float64(), safe=False)
        first = pc.min(seconds)
        periods = pc.floor(pc.divide(pc.subtract(seconds, first), period.total_seconds()))
        return pc.add(first, pc.multiply(periods, period.total_seconds()))
    if not (pa.types.is_timestamp(time.type) or pa.types.is_date(time.type)):
        raise InputError(f"min_period_coverage needs times or seconds, but the time column holds {time.type}")
    microseconds = in_microseconds(time)
    length = period // timedelta(microseconds=1)
    first = pc.min(microseconds)
    periods = pc.divide(pc.subtract(microseconds, first), length)  # between integers, this rounds down
    return pc.add(first, pc.multiply(periods, length)).cast(pa.timestamp("us", getattr(time.type, "tz", None)))
