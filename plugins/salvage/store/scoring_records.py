"""What scoring saves."""

from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from salvage.core.keys import RowKey
from salvage.core.parts import PartList
from salvage.core.records import Record, StoredFile
from salvage.core.storage import Location
from salvage.store.manifest import Versioned
from salvage.store.training_records import Estimate

FaultKind = Literal["dead", "absent", "stuck", "shifted", "drifted"]
MIN_ALERT_RELIANCE = 0.1
"""Faulty sensors with less of the model's reliance than this are no open problem."""


class ScoringPlan(Record):
    stored_as = "scoring-plan"

    model: str
    table: PartList
    after: int
    """The number of the last published batch when the new rows were found."""
    rows: int
    absent: list[str]
    """Features of the model that the source lacks, or that its newest files lack."""
    shards: list[tuple[int, int]]
    """The range of rows of each task."""
    key: RowKey = RowKey()
    rescored_rows: int = 0
    """Those of `rows` that have a score already, and whose inputs have changed."""
    future: list[str] = Field(default=[])
    """The times of the first few rows that are dated in the future."""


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
    since: datetime
    """When the first batch that showed it was scored."""
    detail: str
    alias: str | None = None
    """A column that appeared as this one vanished, and reads like it."""

    def __str__(self) -> str:
        return f"{self.sensor}{f' of {self.machine}' if self.machine else ''} {self.detail}"


class SensorReport(Record):
    """What the expectations on sensors read."""

    faults: list[SensorFault]
    """Those that the new rows show, even if they have ended."""
    new_pattern_share: float = 0
    """The share of the new rows with an unusual pattern of gaps, beyond the share that training would predict."""
    new_pattern: list[str] = Field(default=[])
    """The sensors that the commonest of those patterns lacks."""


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


class MachineState(Record):
    """Where one machine's sensors stood in its newest scored rows."""

    time: float | None
    """That of the newest row, in microseconds or as the time column counts. Older rows do not change the state."""
    levels: dict[str, float]
    """The median of each sensor's last readings, for the few that the model relies on most."""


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
    """The key of each score of those batches, in their order. It is null where the row is not known any more."""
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


class ModelAccuracy(Record):
    model: str
    metric: str
    validated: Estimate
    overall: Accuracy
    recent: Accuracy
    """Over the newest periods that have enough labels to judge by."""
    periods: list[Accuracy]
    """Weeks from Monday, oldest first. They follow the rows' times, or without those the times of scoring."""
    has_fallen: bool
    """Whether the recent score is clearly below the validated one."""


class LiveAccuracy(Versioned):
    updated: datetime | None = None
    models: list[ModelAccuracy] = Field(default=[])
    """Oldest first."""

    @staticmethod
    def location(root: Location) -> Location:
        return root / "scores/accuracy.json"

    @classmethod
    def of(cls, root: Location) -> Self:
        """Return what is stored for this output. It lists no model until a label has met a score."""
        return cls.find(cls.location(root)) or cls()

    def of_model(self, model: str) -> ModelAccuracy | None:
        return next((accuracy for accuracy in self.models if accuracy.model == model), None)
