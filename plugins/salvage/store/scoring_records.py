"""What scoring saves."""

from collections import Counter
from datetime import datetime

from salvage.core.parts import PartList
from salvage.core.records import Record, StoredFile
from salvage.store.manifest import Versioned


class ScoringPlan(Record):
    stored_as = "scoring-plan"

    model: str
    table: PartList
    after: int
    """The number of the last published batch when the new rows were found."""
    rows: int
    absent: list[str]
    """Features of the model that the source lacks."""
    shards: list[tuple[int, int]]
    """The range of rows of each task."""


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

    @classmethod
    def merge(cls, shares: list["Scores"]) -> "Scores":
        rows = sum(share.rows for share in shares)
        return Scores(
            files=[file for share in shares for file in share.files],
            rows=rows,
            review_rows=sum(share.review_rows for share in shares),
            trained_rows=sum(share.trained_rows for share in shares),
            mean_confidence=sum(share.mean_confidence * share.rows for share in shares) / rows,
            mean_weighted_confidence=sum(share.mean_weighted_confidence * share.rows for share in shares) / rows,
            confidence_counts=list(map(sum, zip(*(share.confidence_counts for share in shares), strict=True))),
            answered_by=sum((Counter(share.answered_by) for share in shares), Counter()),
            missing=sum((Counter(share.missing) for share in shares), Counter()),
        )


class Batch(Scores, Versioned):
    stored_as = "batch"

    number: int
    attempt: str
    model: str
    published: datetime
    floor: float
    watermark: list[StoredFile]
    """The keys of all rows scored so far."""
