"""What scoring found, in a few lines for a task log or a terminal."""

from salvage.store.scoring_records import Batch, Scores
from salvage.wording import some


def scored(scores: Scores) -> list[str]:
    answered = sorted(scores.answered_by.items(), key=lambda item: -item[1])
    lines = [
        f"Scored {scores.rows:,} rows, of which {scores.review_rows:,} are flagged for review",
        f"  Mean confidence {scores.mean_confidence:.1f}, weighted {scores.mean_weighted_confidence:.1f}",
        f"  Answered by {some([f'{name} ({rows:,})' for name, rows in answered])}",
    ]
    if scores.trained_rows:
        lines.append(f"  The model was trained on {scores.trained_rows:,} of them; they are marked `trained_on`")
    if isinstance(scores, Batch):
        lines.append(f"Published batch {scores.number}: {some([file.path for file in scores.files], 2)}")
    return lines
