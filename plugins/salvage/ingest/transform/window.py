"""The stretch of history that a run covers."""

from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from salvage.core.tables import Flags, Floats
from salvage.errors import InputError
from salvage.ingest.cache.parts import Part
from salvage.ingest.transform.columns import ticks
from salvage.ingest.transform.periods import EPOCH
from salvage.settings.source import Source

OUTSIDE = "outside the window"


@dataclass(frozen=True)
class Window:
    """The times after `start`, up to and including `end`."""

    start: float = -np.inf
    end: float = np.inf

    @classmethod
    def of(cls, source: Source, kind: pa.DataType, newest: float) -> Self:
        """Return the window that the settings ask for, given the type of the rows' times and the newest of them."""
        if source.window is None and source.until is None:
            return cls()
        if not pa.types.is_timestamp(kind):
            raise InputError(f"{source.title}: window and until need time, the name of a column of dates and times")
        end = newest
        if source.until:
            # `until` is read on the data's clock. Times without a zone are stored as if that clock were UTC.
            zone = _zone(source.timezone or kind.tz)
            until = source.until if source.until.tzinfo else source.until.replace(tzinfo=zone)
            end = ticks((until if kind.tz else until.replace(tzinfo=UTC)) - EPOCH)
        return cls(end - ticks(source.window) if source.window else -np.inf, end)

    def covers(self, part: Part) -> bool:
        if part.start is None or part.end is None or part.undated:
            return self.end == np.inf
        return part.start > self.start and part.end <= self.end

    def meets(self, part: Part) -> bool:
        if part.start is None or part.end is None:
            return self.end == np.inf
        return part.end > self.start and part.start <= self.end

    def holds(self, times: Floats) -> Flags:
        return (times > self.start) & (times <= self.end)


def _zone(name: str | None) -> tzinfo:
    if name and name[0] in "+-":  # Arrow's other way to name a zone
        return datetime.strptime(name, "%z").tzinfo or UTC
    return ZoneInfo(name) if name else UTC
