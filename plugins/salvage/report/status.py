"""Where an attempt stands, in a word, and its key figures. It reads only small records."""

from dataclasses import dataclass, field
from typing import Literal

from salvage.guard.results import GuardResult
from salvage.pipeline.figures import Headline
from salvage.store.attempt import Attempt, Skipped
from salvage.store.manifest import Manifest
from salvage.store.publishing import Outcome
from salvage.store.scoring_records import Batch
from salvage.store.training_records import Decision, Leaderboard
from salvage.wording import counted


@dataclass(frozen=True)
class Standing:
    tone: Literal["good", "warning", "bad", "neutral"]
    label: str
    figures: dict[str, float | None] = field(default_factory=dict)
    metric: str | None = None
    is_finished: bool = True


def standing_of(attempt: Attempt, has_ended: bool) -> Standing:
    """A killed process leaves no word of it, so `has_ended` says whether anything is still working on the attempt."""
    stages = attempt.stages
    if stages and stages[-1].state == "failed":
        return Standing("bad", "Failed", is_finished=False)
    if attempt.find(Skipped):
        return Standing("neutral", "Skipped")
    if finished := {"prepare": _prepared, "train": _trained, "score": _scored}[attempt.kind](attempt):
        return finished
    if has_ended:
        return Standing("bad", "Stopped", is_finished=False)
    if (proposal := attempt.find(Decision)) and attempt.dataset.training.approval and not proposal.approved_by:
        return Standing("neutral", "Awaits approval")
    return Standing("neutral", "Running", is_finished=False)


def publisher(attempt: Attempt) -> Attempt:
    """The earlier attempt whose run this one repeated, or else this one."""
    outcome = attempt.find(Outcome)
    return Attempt(attempt.root, Manifest.of_run(attempt.root, outcome.key).attempt) if outcome else attempt


def _prepared(attempt: Attempt) -> Standing | None:
    if not attempt.find(Outcome):
        return None
    own = attempt.find(Headline)
    headline = own or publisher(attempt).find(Headline)
    figures = headline.model_dump(exclude={"warnings"}) if headline else {}
    return _published("Published" if own else "Unchanged", headline.warnings if headline else 0, figures)


def _trained(attempt: Attempt) -> Standing | None:
    if (decision := attempt.find(Decision)) is None or decision.outcome == "proposed":
        return None
    if decision.outcome == "kept":
        return Standing("warning", "Not promoted")
    board = attempt.load(Leaderboard)
    chosen = next(entry for entry in board.entries if entry.name == board.chosen)
    return Standing("good", "Promoted", {"score": chosen.reporting.value}, board.metric)


def _scored(attempt: Attempt) -> Standing | None:
    if (batch := attempt.find(Batch)) is None:
        return None
    warnings = attempt.load(GuardResult, "scores").warnings
    return _published("Scored", len(warnings), {"score_confidence": batch.mean_confidence})


def _published(label: str, warnings: int, figures: dict[str, float | None]) -> Standing:
    if warnings:
        return Standing("warning", f"{label}, {counted(warnings, 'warning')}", figures)
    return Standing("good", label, figures)
