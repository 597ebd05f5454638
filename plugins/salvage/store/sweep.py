"""When retention last removed what was due."""

from datetime import datetime

from salvage.core.records import Record
from salvage.core.storage import Location
from salvage.errors import InputError


class Sweep(Record):
    ended: datetime

    @staticmethod
    def location(root: Location) -> Location:
        return root / "state/retention.json"


def last_sweep(root: Location) -> datetime | None:
    """A damaged record is as good as none, since the next sweep replaces it."""
    try:
        sweep = Sweep.find(Sweep.location(root))
    except InputError:
        return None
    return sweep.ended if sweep else None
