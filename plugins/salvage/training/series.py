"""Rows in time order, machine by machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.keys import Keys, RowKey, key_time
from salvage.core.rows import Rows
from salvage.core.tables import Column, is_text, numbers, row_count, with_nulls
from salvage.errors import InputError
from salvage.training.features import Matrix

Table = Mapping[Any, Column]

_BREAK_STEPS = 256
"""After a pause of this many usual steps, what came before says nothing about the present."""


@dataclass(frozen=True)
class Series:
    """Rows sorted by machine and time. A long pause starts a new series, and a row without a time stands alone."""

    rows: Rows
    """The table's row at each place."""
    places: Rows
    """The place of each of the table's rows."""
    times: Matrix
    """At each place."""
    depth: Rows
    """At each place, how many rows of the same series come before it."""

    def predecessors(self, rows: Rows, count: int) -> Rows:
        """Return the table's rows that lie at most `count` places before one of these, in its series."""
        places = np.sort(self.places[rows])
        starts = places - np.minimum(self.depth[places], count)
        starts[1:] = np.maximum(starts[1:], places[:-1] + 1)
        lengths = places - starts
        return self.rows[np.repeat(places - lengths.cumsum(), lengths) + np.arange(lengths.sum())]


@dataclass
class Clock:
    """How a model reads the time and the machine of a row."""

    stored_as = "clock"

    time: list[str]
    machine: list[str]
    is_calendar: bool = True
    """False where the time column holds plain numbers."""
    zone: str | None = None
    step: float = np.inf
    """The usual time between two rows of a machine, in microseconds or in the time column's own unit."""

    @classmethod
    def fit(cls, key: RowKey, roles: pa.Table) -> Self:
        kind = roles[key.time[0]].type
        is_calendar = pa.types.is_timestamp(key_time(roles[:1], key.time).type)
        clock = cls(key.time, key.machine, is_calendar, getattr(kind, "tz", None))
        columns = dict(zip(roles.column_names, roles.columns, strict=True))
        steps = _steps(clock.sort([columns]))
        if key.id and (steps == 0).mean() > 0.25:
            # Rows share their times. If their ids tell them apart, each id is a machine.
            by_id = cls(key.time, key.series, is_calendar, clock.zone)
            id_steps = _steps(by_id.sort([columns]))
            if (id_steps > 0).sum() > 0.75 * len(roles):
                clock = by_id
                steps = id_steps
        if (steps > 0).any():
            clock.step = float(np.median(steps[steps > 0]))
        return clock

    @property
    def columns(self) -> list[str]:
        return [*self.time, *self.machine]

    def sort(self, tables: Sequence[Table]) -> Series:
        """Sort the rows of these tables, taken one after the other."""
        keys = [self._keys(table) for table in tables]
        times = np.concatenate([times for times, _ in keys])
        machines = np.concatenate([machines for _, machines in keys])
        is_sorted = (machines == machines[:1]).all() and (times[1:] >= times[:-1]).all()
        rows = np.arange(len(times)) if is_sorted else np.lexsort((times, machines))
        times = times[rows]
        machines = machines[rows]
        counting = np.arange(len(rows))
        continues = np.zeros(len(rows), bool)
        continues[1:] = (machines[1:] == machines[:-1]) & (np.diff(times) <= _BREAK_STEPS * self.step)
        places = np.empty_like(rows)
        places[rows] = counting
        return Series(rows, places, times, counting - np.maximum.accumulate(np.where(continues, 0, counting)))

    def local_days(self, times: Matrix) -> Matrix:
        """Return days since 1970 on the plant's own clock, with the time of day as the fraction."""
        if self.zone:
            instants = pa.array(times, from_pandas=True).cast(pa.int64()).cast(pa.timestamp("us", self.zone))
            times = numbers(pc.local_timestamp(instants).cast(pa.int64()))
        return times / 86_400e6

    def _keys(self, table: Table) -> tuple[Matrix, Keys]:
        """A table that lacks the time or the machine has no series."""
        if any(name not in table or pa.types.is_null(table[name].type) for name in self.time) or any(
            name not in table for name in self.machine
        ):
            return np.full(row_count(table), np.nan), np.zeros(row_count(table), np.uint64)
        roles = pa.table({name: table[name] for name in self.machine} | {n: self._parsed(n, table) for n in self.time})
        times = key_time(roles, self.time)
        if pa.types.is_timestamp(times.type):
            if self.zone and not times.type.tz:
                times = pc.assume_timezone(times, self.zone, ambiguous="earliest", nonexistent="earliest")
            times = times.cast(pa.int64())
        return numbers(times), RowKey(machine=self.machine).machine_hashes(roles)

    def _parsed(self, name: str, table: Table) -> Column:
        column = table[name]
        if not is_text(column.type):
            return column
        try:
            return with_nulls(column).cast(pa.timestamp("ns"))
        except pa.ArrowInvalid as error:
            raise InputError(f"time: column {name!r} holds no times ({error}); convert it to timestamps") from None


def _steps(series: Series) -> NDArray[np.float64]:
    return np.diff(series.times)[series.depth[1:] > 0]
