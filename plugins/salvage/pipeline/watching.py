"""Noticing each new state of a source, once."""

import logging
from dataclasses import dataclass
from datetime import UTC, datetime

from salvage.core.storage import Connections, Location, digest
from salvage.dataset import Dataset
from salvage.ingest import look
from salvage.pipeline import health
from salvage.pipeline.health import feed
from salvage.store.manifest import Versioned
from salvage.store.problems import Problem

log = logging.getLogger(__name__)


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

    def check(self) -> tuple[Seen | None, list[Problem]]:
        """Return the state that awaits handling, if any, and the problems of the feed."""
        now = datetime.now(UTC)
        found = look(self.dataset, self.root, self.connections)
        if not found.state:
            log.warning("Waiting for a settled file of %s, or of its labels", self.dataset.title)
        seen = Seen.find(self._file) or Seen(since=now).save(self._file)
        # Changed settings are a new state too, so that mending a failed Dataset starts a run.
        state = found.state and digest(found.state + self.dataset.result_settings())[:12]
        if state and state != seen.state:
            seen = Seen(state=state, number=seen.number + 1, since=now).save(self._file)
        is_new = seen.state is not None and not seen.handled
        return seen if is_new else None, feed.problems(self.dataset, found, seen.since)

    def look(self) -> tuple[Seen | None, str | None]:
        """Return the state that awaits handling, if any, and an alert if the feed is silent for longer than `max_age`.

        This is for a sensor that waits for data, so a feed without any file yet has `max_age` to start.
        """
        seen, problems = self.check()
        max_age = self.dataset.max_age
        if not max_age or not problems:
            return seen, None
        problem = problems[0]
        deadline = problem.since + max_age if problem.kind == "no_files" else problem.since
        if datetime.now(UTC) < deadline:
            return seen, None
        health.store(health.assess(self.dataset, self.root, feed_problems=problems), self.root)
        return seen, problem.cause

    def mark_handled(self, seen: Seen) -> None:
        seen.model_copy(update={"handled": True}).save(self._file)
