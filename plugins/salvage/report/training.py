"""What a training run found, in plain words: for its report, and for the request for approval."""

import re
from dataclasses import dataclass
from typing import Self

from salvage.core.display import moment, number, sentence
from salvage.pipeline.health.model import is_like_guessing, served_model
from salvage.store.attempt import Attempt
from salvage.store.status import ServedModel
from salvage.store.training_records import Alarms, Decision, Entry, Estimate, Leaderboard, TrainingPlan
from salvage.wording import counted, metric_name, metric_value, model_name, percent, some


@dataclass(frozen=True)
class Findings:
    plan: TrainingPlan
    board: Leaderboard
    decision: Decision
    in_service: ServedModel | None
    """The model in service now, which need not be the one that was compared with."""

    @classmethod
    def of(cls, attempt: Attempt) -> Self | None:
        """Return None until the candidates have been compared."""
        board = attempt.find(Leaderboard)
        decision = attempt.find(Decision)
        if board is None or decision is None:
            return None
        return cls(attempt.load(TrainingPlan), board, decision, served_model(attempt.root))

    @property
    def chosen(self) -> Entry | None:
        return next((entry for entry in self.board.entries if entry.name == self.board.chosen), None)

    def quality(self) -> list[str]:
        """Return sentences that say whether the model is good enough, beside guessing."""
        if self.chosen is None:
            return []
        board = self.board
        sentences = []
        if is_like_guessing(board):
            sentences.append("It is not clearly better than guessing.")
        elif board.skill.value is not None:
            sentences.append("It is clearly better than guessing.")
        if board.alarms:
            sentences += _alarms(board.alarms)
        elif board.skill.value is not None and not self.plan.classes and board.skill.value > 0:
            smaller = percent(round(1 - (1 - board.skill.value) ** 0.5, 2))
            sentences.append(f"Its typical error is {smaller} smaller than that of always guessing the average.")
        score = f"{metric_name(board.metric)} is {quoted(board.metric, self.chosen.reporting)}"
        if board.guess.value is not None:
            score += f", where guessing gives {number(metric_value(board.metric, round(board.guess.value, 4)))}"
        return [*sentences, f"{score}."]

    def cautions(self) -> list[str]:
        """Return what else a person should know before they rely on it."""
        sentences = [f"{leak.column} gives the target away: {leak.evidence}." for leak in self.board.leaks]
        if self.plan.dead:
            sentences.append(f"Dead in the newest rows, so the model must do without: {some(self.plan.dead)}.")
        ahead = [model_name(entry.name) for entry in self.board.entries if (entry.lead.low or 0) > 0]
        if ahead:
            sentences.append(f"Clearly ahead of it: {'; '.join(ahead)}.")
        return sentences if self.plan.folds else [*sentences, *self.board.notes]


def _alarms(alarms: Alarms) -> list[str]:
    positives = alarms.hits + alarms.misses
    raised = alarms.hits + alarms.false_alarms
    rows = positives + alarms.false_alarms + alarms.correct_rejections
    sentences = [
        f"It catches {alarms.hits:,} of {counted(positives, 'row')} of the class {alarms.positive}, "
        f"with {counted(alarms.false_alarms, 'false alarm')}, in {counted(rows, 'row')} that it had not seen."
    ]
    if raised:
        sentences.append(f"As many alarms at random would catch about {round(raised * positives / rows):,}.")
    return sentences


def quoted(metric: str, estimate: Estimate) -> str:
    """Return a score and its interval, with errors as positive numbers."""
    if estimate.value is None:
        return "unknown"
    return f"{number(metric_value(metric, estimate.value))} ({interval(metric, estimate)})"


def interval(metric: str, estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None:
        return "too little data for an interval"
    low, high = sorted(metric_value(metric, end) or 0.0 for end in (estimate.low, estimate.high))
    return f"95% interval {number(low)} to {number(high)}"


def ranked(board: Leaderboard) -> list[Entry]:
    """Best first, by the score that is shown. Those without one come last."""
    return sorted(board.entries, key=lambda entry: (entry.reporting.value is None, -(entry.reporting.value or 0)))


def approval_text(attempt: Attempt, report_address: str) -> str:
    """Return the deciding facts as Markdown. Airflow keeps this text as it is, so it says when it was true."""
    findings = Findings.of(attempt)
    assert findings
    comparison = sentence(findings.decision.reason) if findings.decision.current else "No model was in service."
    facts = [*findings.quality(), *findings.cautions()]
    lines = [f"- {_plain(fact)}" for fact in facts]
    lines.append(f"- At {_plain(moment(attempt.started))}: {_plain(comparison)}")
    return "\n".join(
        [
            *lines,
            "",
            "If another model is promoted first, this one is compared with it again, and takes over only if no worse.",
            f"The [full report]({report_address}) shows the model in service now, and the leaderboard.",
        ]
    )


def _plain(text: str) -> str:
    """Keep the names of columns and classes from acting as Markdown."""
    return re.sub(r"([\\`*_\[\]<>&~|!#:@.])", r"\\\1", " ".join(text.split()))
