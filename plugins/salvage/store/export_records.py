"""What exporting remembers."""

from datetime import datetime

from pydantic import Field

from salvage.core.storage import Location
from salvage.store.manifest import Versioned


class SentToMlflow(Versioned):
    """What MLflow has received, so that an export with nothing to send need not load its client."""

    trainings: list[str] = Field(default=[])
    promotions: int = 0


class FailedExport(Versioned):
    """The last export to one tool failed. The next that succeeds removes this record."""

    cause: str
    at: datetime

    @staticmethod
    def location(root: Location, setting: str) -> Location:
        """`setting` is the tool's key under `export`."""
        return root / f"state/failed-export-{setting}.json"
