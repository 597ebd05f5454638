"""A dataset's status: its open problems, its model and its last runs, in one small file."""

from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import Field

from salvage.core.records import Record
from salvage.core.storage import Location
from salvage.errors import InputError
from salvage.store.problems import Problem

Tone = Literal["good", "warning", "bad", "neutral"]


class Headline(Record):
    """The figures of a prepare run that the trends show."""

    stored_as = "headline"

    missing_share: float
    cells: int
    confidence: float
    warnings: int


class RunState(Record):
    """How far an attempt has got, and its key figures."""

    phase: Literal["running", "waiting", "finished", "failed", "stopped"]
    """`waiting` is for approval. A `stopped` attempt ended without recording why: it was killed."""
    tone: Tone
    label: str
    figures: dict[str, float | None] = Field(default={})
    metric: str | None = None

    @property
    def has_result(self) -> bool:
        return self.phase in ("finished", "waiting")

    @property
    def is_active(self) -> bool:
        return self.phase in ("running", "waiting")


class RunSummary(Record):
    attempt: str
    kind: str
    started: datetime
    dag_id: str | None = None
    run_id: str | None = None
    is_partial: bool = False
    """Whether it is a backfill, or read only part of the source. It then says nothing of the dataset's state."""
    state: RunState
    failure: Problem | None = None
    """Why it failed. This stays while a cleared task runs again, until the attempt has a result."""


class ServedModel(Record):
    id: str
    name: str
    trained: datetime
    in_service_since: datetime
    metric: str
    validated_score: float | None = None
    live_score: float | None = None
    """The same metric, on rows whose labels arrived after they were scored."""
    live_rows: int = 0
    is_live_pooled: bool = False
    """Whether the live score is that of the recent models together."""


class Status(Record):
    """It is told from the other records, so a lost one is simply told again."""

    dataset: str
    checked: datetime
    source_checked: datetime | None = None
    """When the source was last looked at."""
    problems: list[Problem] = Field(default=[])
    """Errors first, then the oldest."""
    upcoming: list[Problem] = Field(default=[])
    """Problems that open at their `since` unless something happens first, such as a feed that passes `max_age`."""
    model: ServedModel | None = None
    runs: list[RunSummary] = Field(default=[])
    """The last few attempts of each kind, newest first."""

    @staticmethod
    def location(root: Location) -> Location:
        return root / "state/status.json"

    @classmethod
    def stored(cls, root: Location) -> Self | None:
        try:
            return cls.find(cls.location(root))
        except InputError:
            return None

    @classmethod
    def of_problem(cls, dataset: str, problem: Problem) -> Self:
        """The status of a dataset of which nothing more can be told."""
        return cls(dataset=dataset, checked=datetime.now(UTC), problems=[problem])

    def at(self, now: datetime) -> Self:
        """Return a copy in which the problems that are due by `now` are open."""
        problems = self.problems + [problem for problem in self.upcoming if problem.since <= now]
        problems.sort(key=lambda problem: (problem.severity != "error", problem.since))
        upcoming = [problem for problem in self.upcoming if problem.since > now]
        return self.model_copy(update={"problems": problems, "upcoming": upcoming})

    def last_run(self, kind: str) -> RunSummary | None:
        return next((run for run in self.runs if run.kind == kind and not run.is_partial), None)
