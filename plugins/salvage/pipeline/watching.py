"""Noticing each new state of a source, once."""

import logging
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

from salvage.core.storage import Connections, Location, digest
from salvage.dataset import Dataset
from salvage.ingest import Ingested, look
from salvage.store.attempt import Attempt
from salvage.store.manifest import Versioned


class Seen(Versioned):
    """The state of a source when it was last looked at."""

    state: str | None = None
    number: int = 0
    """Counts the changes, so that data which returns to an earlier state is new again."""
    handled: bool = False
    since: datetime

    @property
    def name(self) -> str:
        return f"{self.number}-{self.state}"


class Reported(Versioned):
    unreadable: list[str]


@dataclass(frozen=True)
class Watch:
    """One reader's memory of one source. It has one writer at a time."""

    dataset: Dataset
    root: Location
    connections: Connections
    reader: str

    @property
    def _file(self) -> Location:
        return self.root / f"state/watch-{digest(self.reader)[:12]}.json"

    def look(self) -> tuple[Seen | None, str | None]:
        """The state that awaits handling, if any, and an alert if the feed has gone silent."""
        dataset, now = self.dataset, datetime.now(UTC)
        found = look(dataset, self.root, self.connections)
        if not found.state:  # no alert, since a feed may start later; but the path may be mistyped
            logging.getLogger(__name__).warning("Waiting for a settled file of %s, or of its labels", dataset.title)
        seen = Seen.find(self._file) or Seen(since=now).save(self._file)
        # Changed settings are a new state too, so that mending a failed Dataset starts a run.
        state = found.state and digest(found.state + dataset.result_settings())[:12]
        if state and state != seen.state:
            seen = Seen(state=state, number=seen.number + 1, since=now).save(self._file)
        arrived, alert = found.newest or seen.since, None
        if dataset.max_age and now - arrived > dataset.max_age:
            alert = f"no new data in {dataset.title} since {arrived:%Y-%m-%d %H:%M} UTC; max_age is {dataset.max_age}"
        return seen if seen.state and not seen.handled else None, alert

    def mark_handled(self, seen: Seen) -> None:
        seen.model_copy(update={"handled": True}).save(self._file)

    def newly_unreadable(self) -> list[str]:
        """The files that the latest run had to skip. Each is told once."""
        found = (attempt.find(Ingested) for attempt in Attempt.newest_first(self.root, "prepare"))
        skipped = [file.reason for ingested in islice(filter(None, found), 1) for file in ingested.skipped]
        file = self.root / "state/unreadable.json"
        told = reported.unreadable if (reported := Reported.find(file)) else []
        if skipped != told:
            Reported(unreadable=skipped).save(file)
        return [reason for reason in skipped if reason not in told]
