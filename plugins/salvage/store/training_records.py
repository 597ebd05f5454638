"""What training saves. Scores follow scikit-learn: higher is better, so errors are negative."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from salvage.core.records import Record, StoredFile
from salvage.errors import InputError
from salvage.store.manifest import Versioned

Label = bool | int | float | str
Kind = Literal["subset", "ensemble", "baseline"]


def require_a_feature(features: Collection[str], present: Iterable[str], source: str) -> None:
    """An absent sensor is a missing one, but a table without any is the wrong table."""
    if set(present).isdisjoint(features):
        raise InputError(
            f"{source} has none of the model's features, such as {next(iter(features))!r}; check its names"
        )


class TrainingRequest(Record):
    stored_as = "training-request"

    run: str
    force: bool
    """Promote without comparing with the model in service."""


class Candidate(Record):
    name: str
    kind: Kind
    columns: list[str]


class TrainingPlan(Record):
    stored_as = "training-plan"

    run: str
    task: Literal["classification", "regression"]
    metric: str
    estimator: str
    classes: list[Label]
    candidates: list[Candidate]
    split: str
    labelled_rows: int
    training_rows: int
    """Fewer than the labelled rows outside the held-out ones where training took a sample."""
    choosing_rows: int
    reporting_rows: int
    dead: list[str]
    """Sensors without a value in the newest rows. Every model is judged as if they had none at all."""
    left_out: list[str]
    """Features that are dates or the like, or that have no value in the training rows."""


class Estimate(Record):
    """A value and its 95% interval. Each is None where there is too little data to tell."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def spans_zero(self) -> bool:
        return self.low is None or self.high is None or self.low <= 0 <= self.high

    def __str__(self) -> str:
        if self.value is None:
            return "undefined"
        return f"{self.value:.3g}" + ("" if self.low is None else f" ({self.low:.3g} to {self.high:.3g})")


class Entry(Record):
    name: str
    kind: Kind
    rows: int
    columns: int
    members: int = 1
    choosing: Estimate = Estimate()
    reporting: Estimate = Estimate()
    lead: Estimate = Estimate()
    """How far it is ahead of the chosen candidate on the reporting rows."""
    dead: list[str] = Field(default=[])
    barred: str | None = None
    """Why it cannot be promoted."""


class Band(Record):
    low: float
    high: float
    rows: int
    error: float | None
    """RMSE, or for classes the Brier score."""
    score: float | None


class Leaderboard(Record):
    stored_as = "leaderboard"

    metric: str
    entries: list[Entry]
    """Best first, by the choosing rows."""
    chosen: str | None
    reason: str
    notes: list[str]
    error_name: str
    by_confidence: list[Band] = Field(default=[])
    by_weighted_confidence: list[Band] = Field(default=[])


class ImputerFit(Record):
    """What `Imputer.validate` found on the held-out rows."""

    stored_as = "imputer-fit"

    method: str
    rows: int
    columns: list[dict[str, Any]]


class Decision(Record):
    stored_as = "decision"

    outcome: Literal["proposed", "promoted", "kept"]
    reason: str
    current: str | None = None
    """The model that was in service when this was decided."""
    gain: Estimate = Estimate()
    """The chosen candidate's lead over that model, on the held-out rows that neither was trained on."""
    compared_rows: int = 0
    approved_by: str | None = None


class ModelCard(Versioned):
    stored_as = "model-card"

    id: str
    """That of the attempt that trained it."""
    dataset: str
    run: str
    as_of: datetime
    """The moment up to which its run had data."""
    source_fingerprint: str
    candidate: str
    target: str
    features: dict[str, Literal["number", "category"]]
    text_columns: list[str]
    reliance: dict[str, float]
    versions: dict[str, str]
    settings: dict[str, Any]
    plan: TrainingPlan
    leaderboard: Leaderboard
    file: StoredFile
    trained_on: StoredFile
    """The keys of the rows that it could learn from."""


class Promotion(Versioned):
    """An entry of the model history. The last one names the model in service."""

    model: str
    run: str
    action: Literal["promote", "rollback"]
    at: datetime
    reason: str
    approved_by: str | None = None
    fallback: int | None = None
    """The number of the entry to which a rollback returns."""
