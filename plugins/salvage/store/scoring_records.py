"""What scoring saves."""

from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from salvage.core.keys import RowKey
from salvage.core.parts import PartList
from salvage.core.records import Record, StoredFile
from salvage.core.storage import Location
from salvage.store.manifest import Versioned
from salvage.store.problems import alias_line
from salvage.store.training_records import Estimate, Label, ModelCard

FaultKind = Literal["dead", "absent", "stuck", "shifted", "drifted"]
MIN_ALERT_RELIANCE = 0.1
"""Faulty sensors with less of the model's reliance than this are no open problem."""
RECENT_ROWS = 50
"""It takes so many labels to judge the recent scores."""


class ScoringPlan(Record):
    stored_as = "scoring-plan"

    model: str
    table: PartList
    after: int
    """The number of the last published batch when the new rows were found."""
    rows: int
    absent: list[str]
    """Features of the model that the source lacks, or that some of its newer files lack."""
    shards: list[tuple[int, int]]
    """The range of rows of each task."""
    key: RowKey = RowKey()
    rescored_rows: int = 0
    """Those of `rows` that have a score already, and whose inputs have changed."""


class ListedRow(Record):
    """One score, as the pages list it."""

    key: dict[str, str]
    time: datetime | None = None
    prediction: str
    probability: float | None = None
    """That of the predicted class."""
    low: float | None = None
    high: float | None = None
    review_reason: str | None = None
    drivers: str | None = None


class SensorSummary(Record):
    """One sensor's readings in a batch, beside those in the training rows."""

    name: str
    reliance: float
    missing_share: float
    distrusted_share: float
    drift: float | None
    """How far the mean has moved, in standard deviations of the training rows."""


class SensorFault(Record):
    sensor: str
    machine: str = ""
    """Such as `line=A`. Empty where there is one machine."""
    kind: FaultKind
    """`drifted` is `shifted`, reached by small steps."""
    reliance: float
    """For a stuck sensor, the most that any model has relied on it since. Frozen readings teach a model not to."""
    since: datetime
    """When the first batch that showed it was scored."""
    detail: str
    alias: str | None = None
    """A column that appeared as this one vanished, and reads like it."""
    stuck_at: float | None = None

    @property
    def alias_line(self) -> str | None:
        return None if self.alias is None else alias_line(self.sensor, self.alias)

    def __str__(self) -> str:
        return f"{self.sensor}{f' of {self.machine}' if self.machine else ''} {self.detail}"


class MachineState(Record):
    """Where one machine's sensors stood in its newest scored rows."""

    time: float | None
    """That of the newest row of its last batch, in microseconds or as the time column counts."""
    levels: dict[str, float]
    """The median of each sensor's last readings, for the few that the model relies on most."""
    disagreements: dict[str, float] = Field(default={})
    """The same of their distance from what their peers say."""
    drifted_to: dict[str, tuple[float, float]] = Field(default={})
    """The range to which each sensor has drifted so far. A return to it, however sudden, is the same drift."""


class SensorReport(Record):
    """How the new rows compare with the training rows. The expectations on sensors read it."""

    stored_as = "sensor-report"

    faults: list[SensorFault]
    """Those that the new rows show, even if they have ended."""
    new_pattern_share: float = 0
    """The share of the new rows with an unusual pattern of gaps, beyond the share that training would predict."""
    new_pattern: list[str] = Field(default=[])
    """The sensors that the commonest of those patterns lacks."""
    sensors: list[SensorSummary] = Field(default=[])
    open_faults: list[SensorFault] = Field(default=[])
    machines: dict[str, MachineState] = Field(default={})


class Scores(Record):
    """One task's share of a batch, or all of it."""

    stored_as = "scores"

    files: list[StoredFile]
    rows: int
    review_rows: int
    trained_rows: int
    """Those that the model was trained on."""
    mean_confidence: float
    mean_weighted_confidence: float
    confidence_counts: list[int]
    """Rows in each of 20 equal steps of confidence from 0 to 100."""
    answered_by: dict[str, int]
    missing: dict[str, int]
    """Missing cells of each feature that has any."""
    alarm_rows: int = 0
    """Those for which the positive class is predicted."""
    rescored_rows: int = 0
    alarms: list[ListedRow] = Field(default=[])
    """The newest few, newest first."""
    reviews: list[ListedRow] = Field(default=[])
    sensors: list[SensorSummary] = Field(default=[])
    """Those that the model relies on most."""


class Batch(Scores, Versioned):
    stored_as = "batch"

    number: int
    attempt: str
    model: str
    published: datetime
    floor: float
    watermark: list[StoredFile]
    """The keys of all rows scored so far."""
    key: RowKey | None = None
    """None in format 1, whose keys are of another kind."""
    replaces: StoredFile | None = None
    """Where the roles have changed, the keys that these rows had before."""
    parts: list[str] = Field(default=[])
    """The checksums of the ingested parts whose rows all have a standing score now."""
    faults: list[SensorFault] = Field(default=[])
    """Those that are open after this batch."""
    machines: dict[str, MachineState] = Field(default={})


class Upgrade(Versioned):
    """The keys of the rows that batches of format 1 have scored."""

    key: RowKey
    batches: StoredFile
    """The batch, the key and the time of each of their scores, in order. Null where the row is not known."""
    watermark: list[StoredFile]


class Accuracy(Record):
    """How well some scores match the labels that came after them. Counts are for the positive class."""

    start: datetime
    end: datetime
    rows: int
    score: Estimate
    hits: int | None = None
    misses: int | None = None
    false_alarms: int | None = None
    recall: Estimate = Estimate()
    precision: Estimate = Estimate()
    coverage: float | None = None
    """For a quantity, the share of the labels that lie within the scores' intervals."""


class ModelAccuracy(Record):
    model: str
    metric: str
    validated: Estimate
    overall: Accuracy
    recent: Accuracy
    """Over the last seven days with labels, or as much longer as it takes to have enough to judge by."""
    periods: list[Accuracy]
    """Weeks from Monday, oldest first. They follow the rows' times, or without those the times of scoring."""
    has_fallen: bool
    """Whether the recent score is clearly below the validated one."""
    predicts: list[Label] = Field(default=[])
    """The target, and then its classes."""


class PooledAccuracy(Record):
    """The recent scores of all models that predict the same. Frequent training replaces each before its labels come."""

    predicts: list[Label]
    metric: str
    validated: Estimate
    """That of the best among those that made the recent scores."""
    recent: Accuracy
    has_fallen: bool


class LiveAccuracy(Versioned):
    updated: datetime | None = None
    models: list[ModelAccuracy] = Field(default=[])
    """Oldest first."""
    pooled: PooledAccuracy | None = None

    @staticmethod
    def location(root: Location) -> Location:
        return root / "scores/accuracy.json"

    @classmethod
    def of(cls, root: Location) -> Self:
        """Return what is stored for this output. It lists no model until a label has met a score."""
        return cls.find(cls.location(root)) or cls()

    def of_model(self, model: str) -> ModelAccuracy | None:
        return next((accuracy for accuracy in self.models if accuracy.model == model), None)

    def in_service(self, card: ModelCard) -> ModelAccuracy | PooledAccuracy | None:
        """Return the model's own accuracy or, until it has enough labels, that together with the models before it."""
        own = self.of_model(card.id)
        if own and (own.has_fallen or own.overall.rows >= RECENT_ROWS or len(self.models) == 1):
            return own
        return self.pooled if self.pooled and self.pooled.predicts == card.predicts else own
