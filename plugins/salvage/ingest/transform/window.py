"""The stretch of history that a run covers."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from salvage.core.tables import Flags
from salvage.errors import InputError
from salvage.ingest.cache.parsing import Parsed
from salvage.ingest.cache.parts import Cache, Part
from salvage.ingest.cache.schema import types_of
from salvage.ingest.transform.columns import Floats, moments, ticks
from salvage.settings.source import Source

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
CLOCK_LEAD = timedelta(days=2)
"""How far a row's time can lie after its file was written, by time zones and a clock that is off."""


@dataclass(frozen=True)
class Window:
    """The times after `start`, up to and including `end`."""

    start: float = -np.inf
    end: float = np.inf

    def covers(self, part: Part) -> bool:
        if self.end == np.inf:
            return True
        return (
            part.start is not None
            and part.end is not None
            and not part.undated
            and bool(self.holds(np.array([part.start, part.end])).all())
        )

    def meets(self, part: Part) -> bool:
        if part.start is None or part.end is None:
            return self.end == np.inf
        return part.end > self.start and part.start <= self.end

    def holds(self, times: Floats) -> Flags:
        return (times > self.start) & (times <= self.end)

    def bounds(self, parts: Sequence[Part], kind: pa.DataType) -> tuple[datetime | None, datetime | None]:
        """Start and end, or where there is none, the time of the first or last row."""
        times = [time for part in parts for time in (part.start, part.end) if time is not None]
        start = self.start if np.isfinite(self.start) else min(times, default=self.start)
        end = self.end if np.isfinite(self.end) else max(times, default=self.end)
        return _as_datetime(start, kind), _as_datetime(end, kind)


def window_of(
    source: Source, files: Sequence[Parsed], time: list[str], kind: pa.DataType | None, cache: Cache
) -> Window:
    if source.window is None and source.until is None:
        return Window()
    if kind is None or not pa.types.is_timestamp(kind):
        raise InputError(f"{source.title}: window and until need time, the name of a column of dates and times")
    if source.until is None:
        end = _newest(files, time, cache)
    else:
        # `until` is read on the data's clock. Times without a zone are stored as if that clock were UTC.
        zone = _zone(source.timezone or kind.tz)
        until = source.until if source.until.tzinfo else source.until.replace(tzinfo=zone)
        end = ticks((until if kind.tz else until.replace(tzinfo=UTC)) - _EPOCH)
    return Window(end - ticks(source.window) if source.window else -np.inf, end)


def _newest(files: Sequence[Parsed], time: list[str], cache: Cache) -> float:
    """One row dated 2099 must not push all others out of the window, so rows from their file's future do not count."""
    believed = []
    for file in files:
        part, latest = file.part, file.version.arrived * 1e6 + ticks(CLOCK_LEAD)
        if part.start is None or part.end is None:
            continue
        if part.end <= latest:
            believed.append(part.end)
        else:
            times = moments(cache.table(pa.schema({n: types_of(part)[n] for n in time}), [part]).read(), time)
            # Where most rows lie ahead, it is a forecast, or the file's own time is wrong.
            believed.append(times[times <= latest].max() if np.nanmedian(times) <= latest else part.end)
    return float(max(believed, default=0))


def _as_datetime(moment: float, kind: pa.DataType) -> datetime | None:
    if not pa.types.is_timestamp(kind) or not -6.2e16 < moment < 2.5e17:  # the years that Python has
        return None
    found = _EPOCH + timedelta(microseconds=moment)
    return found if kind.tz else found.replace(tzinfo=None)


def _zone(name: str | None) -> tzinfo:
    if name and name[0] in "+-":  # Arrow's other way to name a zone
        return datetime.strptime(name, "%z").tzinfo or UTC
    return ZoneInfo(name) if name else UTC
