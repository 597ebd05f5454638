"""The figures and the few listed rows that a batch's record holds, so that a page need not read its scores."""

from collections import Counter
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import Flags
from salvage.scoring.model import Scored
from salvage.store.score_log import TRAINED_ON
from salvage.store.scoring_records import ListedRow, Scores

LISTED_ROWS = 50
_CONFIDENCE_STEPS = 20


def summarize(scored: Scored, scores: pa.Table, key_names: list[str]) -> Scores:
    """`scores` is the table of `scored` as it is stored, with the key's columns."""
    is_alarm = scored.is_alarm
    confidence = scores["confidence"].to_numpy()
    review = scores["review"].to_numpy()
    return Scores(
        files=[],
        rows=len(scores),
        review_rows=review.sum(),
        trained_rows=scores[TRAINED_ON].combine_chunks().true_count,
        mean_confidence=confidence.mean(),
        mean_weighted_confidence=scores["weighted_confidence"].to_numpy().mean(),
        confidence_counts=np.histogram(confidence, _CONFIDENCE_STEPS, (0, 100))[0].tolist(),
        answered_by=_counts(scores["answered_by"]),
        missing=scored.missing_cells,
        alarm_rows=is_alarm.sum(),
        alarms=_listed(scores, key_names, is_alarm),
        reviews=_listed(scores, key_names, review),
    )


def merge(shares: list[Scores]) -> Scores:
    """Add up the shares of a batch, which are in the order of their rows."""
    rows = sum(share.rows for share in shares)
    return Scores(
        files=[file for share in shares for file in share.files],
        rows=rows,
        review_rows=sum(share.review_rows for share in shares),
        trained_rows=sum(share.trained_rows for share in shares),
        mean_confidence=sum(share.mean_confidence * share.rows for share in shares) / rows,
        mean_weighted_confidence=sum(share.mean_weighted_confidence * share.rows for share in shares) / rows,
        confidence_counts=np.sum([share.confidence_counts for share in shares], axis=0).tolist(),
        answered_by=sum((Counter(share.answered_by) for share in shares), Counter()),
        missing=sum((Counter(share.missing) for share in shares), Counter()),
        alarm_rows=sum(share.alarm_rows for share in shares),
        alarms=_newest([row for share in reversed(shares) for row in share.alarms]),
        reviews=_newest([row for share in reversed(shares) for row in share.reviews]),
    )


def _counts(names: pa.ChunkedArray) -> dict[str, int]:
    return {entry["values"]: entry["counts"] for entry in names.value_counts().to_pylist()}


def _listed(scores: pa.Table, key_names: list[str], wanted: Flags) -> list[ListedRow]:
    rows = np.flatnonzero(wanted)[::-1]
    has_time = bool(key_names) and pa.types.is_timestamp(scores[key_names[0]].type)
    if has_time:
        rows = rows[pc.array_sort_indices(scores[key_names[0]].take(rows), order="descending")]
    return [_listed_row(row, key_names, has_time) for row in scores.take(rows[:LISTED_ROWS]).to_pylist()]


def _listed_row(row: dict[str, Any], key_names: list[str], has_time: bool) -> ListedRow:
    return ListedRow(
        key={name: "" if row[name] is None else str(row[name]) for name in key_names or ["_row"]},
        time=row[key_names[0]] if has_time else None,
        prediction=f"{row['prediction']:.6g}" if "prediction_low" in row else str(row["prediction"]),
        probability=row.get(f"probability_{row['prediction']}"),
        low=row.get("prediction_low"),
        high=row.get("prediction_high"),
        review_reason=row["review_reason"],
        drivers=row["drivers"],
    )


def _newest(rows: list[ListedRow]) -> list[ListedRow]:
    return sorted(rows, key=lambda row: (row.time is not None, row.time or datetime.min), reverse=True)[:LISTED_ROWS]
