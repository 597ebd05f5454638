"""What scoring found, in a few lines for a task log or a terminal."""

from salvage.store.scoring_records import Accuracy, Batch, ModelAccuracy, Scores
from salvage.wording import percent, some


def scored(scores: Scores) -> list[str]:
    answered = sorted(scores.answered_by.items(), key=lambda item: -item[1])
    lines = [
        f"Scored {scores.rows:,} rows, of which {scores.review_rows:,} are flagged for review",
        f"  Mean confidence {scores.mean_confidence:.1f}, weighted {scores.mean_weighted_confidence:.1f}",
        f"  Answered by {some([f'{name} ({rows:,})' for name, rows in answered])}",
    ]
    if scores.alarm_rows:
        lines.append(f"  Alarms: {scores.alarm_rows:,}")
    if scores.rescored_rows:
        lines.append(f"  {scores.rescored_rows:,} of them had a score already, and their inputs have changed since")
    if scores.trained_rows:
        lines.append(f"  The model was trained on {scores.trained_rows:,} of them; they are marked `trained_on`")
    if isinstance(scores, Batch):
        lines.append(f"Published batch {scores.number}: {some([file.path for file in scores.files], 2)}")
    return lines


def accuracy(live: ModelAccuracy | None) -> list[str]:
    if live is None:
        return []
    return [f"Live accuracy: {measured(live.metric, live.recent)}; validated {live.validated}"]


def measured(metric: str, found: Accuracy) -> str:
    text = f"{metric} {found.score} on the newest {found.rows:,} labelled rows"
    if found.coverage is not None:
        return f"{text}, with {percent(found.coverage)} inside their 90% intervals"
    if found.hits is None:
        return text
    return f"{text}, with {found.hits:,} hits, {found.misses:,} misses and {found.false_alarms:,} false alarms"
