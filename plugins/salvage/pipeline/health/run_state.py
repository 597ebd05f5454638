"""How far an attempt has got, told from its small records."""

from salvage.guard.results import GuardResult
from salvage.pipeline.health.model import is_like_guessing, validated_score
from salvage.store.attempt import Attempt, Skipped
from salvage.store.manifest import Manifest
from salvage.store.publishing import Outcome
from salvage.store.scoring_records import Batch
from salvage.store.status import Headline, RunState
from salvage.store.training_records import Decision, Leaderboard
from salvage.wording import counted

PUBLISHED = "Published"
_GUARD_SCOPES = {"guard source": "source", "guard sub-sets": "subsets", "guard scores": "scores"}


def state_of(attempt: Attempt, has_ended: bool) -> RunState:
    """A killed process records nothing, so the caller says whether anything is still working on the attempt."""
    stages = attempt.stages
    if stages and stages[-1].state == "failed":
        return RunState(phase="failed", tone="bad", label="Failed")
    if attempt.find(Skipped):
        return RunState(phase="finished", tone="neutral", label="Skipped")
    finished = _RESULTS[attempt.kind](attempt)
    if finished:
        return finished
    if has_ended:
        return RunState(phase="stopped", tone="bad", label="Stopped")
    proposal = attempt.find(Decision)
    if proposal and attempt.dataset.training.approval and not proposal.approved_by:
        return RunState(phase="waiting", tone="warning", label="Awaits approval")
    return RunState(phase="running", tone="neutral", label="Running")


def publisher(attempt: Attempt) -> Attempt:
    """Return the earlier attempt whose run this one repeated, or else this one."""
    outcome = attempt.find(Outcome)
    if outcome is None:
        return attempt
    return Attempt(attempt.root, Manifest.of_run(attempt.root, outcome.key).attempt)


def guard_results(attempt: Attempt) -> list[GuardResult]:
    """Return the results of the guard stages that have ended."""
    ended = [status.stage for status in attempt.stages if status.state != "running"]
    results = [attempt.find(GuardResult, _GUARD_SCOPES[stage]) for stage in ended if stage in _GUARD_SCOPES]
    return [result for result in results if result]


def _prepared(attempt: Attempt) -> RunState | None:
    if not attempt.find(Outcome):
        return None
    own = attempt.find(Headline)
    headline = own or publisher(attempt).find(Headline)
    figures = headline.model_dump(exclude={"warnings"}) if headline else {}
    return _finished(PUBLISHED if own else "Unchanged", headline.warnings if headline else 0, figures)


def _trained(attempt: Attempt) -> RunState | None:
    decision = attempt.find(Decision)
    if decision is None or decision.outcome == "proposed":
        return None
    if decision.outcome == "kept":
        return RunState(phase="finished", tone="warning", label="Not promoted")
    board = attempt.load(Leaderboard)
    figures = {"score": validated_score(board)}
    if is_like_guessing(board):
        label = "Promoted, no better than guessing"
        return RunState(phase="finished", tone="warning", label=label, figures=figures, metric=board.metric)
    return RunState(phase="finished", tone="good", label="Promoted", figures=figures, metric=board.metric)


def _scored(attempt: Attempt) -> RunState | None:
    batch = attempt.find(Batch)
    if batch is None:
        return None
    warnings = sum(len(result.warnings) for result in guard_results(attempt))
    figures = {"score_confidence": batch.mean_confidence, "review_share": batch.review_rows / batch.rows}
    return _finished("Scored", warnings, dict(figures))


def _finished(label: str, warnings: int, figures: dict[str, float | None]) -> RunState:
    if warnings:
        label = f"{label}, {counted(warnings, 'warning')}"
    return RunState(phase="finished", tone="warning" if warnings else "good", label=label, figures=figures)


_RESULTS = {"prepare": _prepared, "train": _trained, "score": _scored}
