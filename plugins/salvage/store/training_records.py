"""What training saves. Scores follow scikit-learn: higher is better, so errors are negative."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any, Literal

from pydantic import Field, computed_field

from salvage.core.records import Record, StoredFile
from salvage.dataset import Dataset
from salvage.errors import InputError
from salvage.store.manifest import Versioned
from salvage.store.safeguards import Safeguards

Label = bool | int | float | str
Kind = Literal["subset", "ensemble", "baseline"]
Cause = Literal[
    "guessing",
    "too_few_labels",
    "min_score",
    "leak",
    "unseen_class",
    "rollback",
    "backfill",
    "lost_class",
    "worse",
    "approval",
]
UNUSABLE = ("guessing", "too_few_labels", "min_score", "leak", "unseen_class")
"""The causes that mean that no usable model came out of a training."""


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
    """Promote whatever validation says."""


class Candidate(Record):
    name: str
    kind: Kind
    columns: list[str]
    chosen_by_labels: bool = False
    """Whether labels outside the held-out rows had a say in its columns."""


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
    """The rows that the served model learns from. Fewer than the labelled rows where training took a sample."""
    choosing_rows: int = 0
    """Format 1 chose a candidate on rows of their own."""
    reporting_rows: int
    """The rows that the scores come from."""
    folds: int = 0
    """0 in format 1, which had one split."""
    class_shares: list[float] = Field(default=[])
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
    """Its score on the choosing rows of format 1."""
    reporting: Estimate = Estimate()
    """Its validated score."""
    lead: Estimate = Estimate()
    """How far it is ahead of the chosen candidate, on the same rows."""
    dead: list[str] = Field(default=[])
    barred: str | None = None
    """Why it could not be fitted or chosen."""


class Band(Record):
    low: float
    high: float
    rows: int
    error: float | None
    """RMSE, or for classes the Brier score."""
    score: float | None


class MemberWeight(Record):
    name: str
    rows: int
    columns: int
    weight: float
    """Its mean say in the validated rows. A backup has none until its sensor is missing."""


class Leak(Record):
    """A column that gives the target away."""

    column: str
    evidence: str


class Alarms(Record):
    """How the decisions on the validated rows turned out."""

    positive: Label
    threshold: float
    threshold_from: Literal["costs", "threshold", "alarm_share", "default"]
    hits: int
    misses: int
    false_alarms: int
    correct_rejections: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def recall(self) -> float | None:
        """The share of the positive rows that raised an alarm."""
        return self.hits / (self.hits + self.misses) if self.hits or self.misses else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def precision(self) -> float | None:
        """The share of the alarms that were right."""
        return self.hits / (self.hits + self.false_alarms) if self.hits or self.false_alarms else None


class CalibrationBin(Record):
    """Rows with a like probability, and how often what it stood for came true."""

    predicted: float
    observed: float
    rows: int


class Leaderboard(Record):
    stored_as = "leaderboard"

    metric: str
    entries: list[Entry]
    """Best first."""
    chosen: str | None
    reason: str
    notes: list[str]
    error_name: str
    by_confidence: list[Band] = Field(default=[])
    by_weighted_confidence: list[Band] = Field(default=[])
    skill: Estimate = Estimate()
    """0 for guessing and 1 for perfect answers: twice the AUC less 1, or the share of a guess's squared error saved."""
    guess: Estimate = Estimate()
    """The score of always guessing the average."""
    members: list[MemberWeight] = Field(default=[])
    trailing: list[str] = Field(default=[])
    """The sensors whose trailing statistics the model reads."""
    corrected: bool = False
    """Whether it corrects its predictions from known labels."""
    leaks: list[Leak] = Field(default=[])
    alarms: Alarms | None = None
    calibration: list[CalibrationBin] = Field(default=[])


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
    cause: Cause | None = None
    """Why it was not promoted, as a fixed word."""
    setting: str | None = None
    """A line of YAML that would remove the cause."""
    current: str | None = None
    """The model that was in service when this was decided."""
    gain: Estimate = Estimate()
    """The chosen candidate's lead over that model, on rows that neither has learnt from."""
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
    is_narrowed: bool = False
    """Whether its run was triggered by hand for a part of the source."""
    safeguards: Safeguards | None = None

    @property
    def predicts(self) -> list[Label]:
        """The target, and then its classes. The answers of models that agree in these can be judged together."""
        return [self.target, *self.plan.classes]

    @property
    def validated_score(self) -> Estimate:
        """The served model's score on rows that it had not learnt from."""
        return next(entry.reporting for entry in self.leaderboard.entries if entry.name == self.candidate)

    def barred_features(self, dataset: Dataset) -> list[str]:
        """Return the model's features that this Dataset ignores, excludes or gives a role."""
        return [name for name in self.features if name in (*dataset.role_columns, *dataset.exclude)]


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
