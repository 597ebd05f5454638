"""The stored records from which health is told. Each is read at most once."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from salvage.core.records import Record
from salvage.core.storage import Location
from salvage.dataset import Dataset
from salvage.store import registry
from salvage.store.attempt import Attempt, Kind, Request
from salvage.store.manifest import Manifest
from salvage.store.status import Status
from salvage.store.sweep import last_sweep
from salvage.store.training_records import ModelCard

R = TypeVar("R", bound=Record)

MAX_ATTEMPTS = 200
"""How many attempts of one kind are searched for a record, so that the cost does not grow with the history."""
RUNS_PER_KIND = 30
"""How many attempts of one kind a status holds."""


def recent_attempts(root: Location, previous: Status | None) -> list[Attempt]:
    """Return at least the last RUNS_PER_KIND attempts of each kind, newest first.

    The previous status names the older ones, so only the end of a long history is listed, unless some were removed.
    """
    known = [run.attempt for run in previous.runs[RUNS_PER_KIND - 1 :]] if previous else []
    if previous and known and (last_sweep(root) or previous.checked) <= previous.checked:
        listed = Attempt.newest_first(root, oldest=known[0])
        if listed and listed[-1].id == known[0]:
            return listed + [Attempt(root, name) for name in known[1:]]
    return Attempt.newest_first(root)


@dataclass(frozen=True)
class Records:
    dataset: Dataset
    root: Location
    now: datetime
    previous: Status | None = None
    """The status as it was last stored."""
    trusts_previous: bool = False
    """Whether the attempts that it names may be taken to exist still."""

    @cached_property
    def recent_attempts(self) -> list[Attempt]:
        """At least the last RUNS_PER_KIND of each kind, newest first."""
        return recent_attempts(self.root, self.previous) if self.trusts_previous else self.all_attempts

    @cached_property
    def all_attempts(self) -> list[Attempt]:
        """Newest first."""
        return Attempt.newest_first(self.root)

    @cached_property
    def manifest(self) -> Manifest | None:
        """The newest published run."""
        return Manifest.find(Manifest.location(self.root))

    @cached_property
    def model(self) -> ModelCard | None:
        """The model in service."""
        return registry.current(self.root)

    def is_current(self, attempt: Attempt) -> bool:
        """Whether the attempt read what the Dataset describes, rather than a past window or one of its files."""
        request = attempt.find(Request)
        if request is None or request.is_narrowed or request.backfill_end:
            return False
        return attempt.dataset.until in (None, self.dataset.until)

    def attempts(self, kind: Kind) -> Iterator[Attempt]:
        """Yield the attempts that show the dataset's present state, newest first. Backfills are left out."""
        recent = [attempt for attempt in self.recent_attempts if attempt.kind == kind][:RUNS_PER_KIND]
        yield from filter(self.is_current, recent)
        if len(recent) == RUNS_PER_KIND:
            older = [attempt for attempt in self.all_attempts if attempt.kind == kind and attempt.id < recent[-1].id]
            yield from filter(self.is_current, older[: MAX_ATTEMPTS - RUNS_PER_KIND])

    def newest(self, kind: Kind, record: type[R], label: str = "") -> tuple[Attempt, R] | None:
        """Return the newest attempt of this kind that saved such a record, and the record."""
        for attempt in self.attempts(kind):
            found = attempt.find(record, label)
            if found is not None:
                return attempt, found
        return None
