"""Weighing the members of an ensemble by their votes on rows that they have not learnt from."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from salvage.core.tables import Flags
from salvage.training.features import Matrix
from salvage.training.folds import Numbers
from salvage.training.predictor import Blend, Predictor

ABSENT = -50.0
"""The strength of a member that has no say in a blend."""
_PENALTY = 5.0
_MOST_EVIDENCE = 150
"""However many rows there are, the future differs from the folds. So they count as at most this many."""
_SCALE_SPREAD = 0.3
"""How far the logarithm of the scale is expected to move. The other numbers are expected to move by 1.

Only probabilities have their scale and offset tuned. For a quantity, that would carry past drift into the future.
"""
_TUNED_VOTES = 12_000


@dataclass(frozen=True)
class Votes:
    """The members' votes on some rows."""

    votes: Matrix
    """Rows × members × outputs."""
    lacking: Matrix
    is_blocked: Flags
    target: Matrix
    fold: Numbers
    weight: Matrix

    @classmethod
    def of(cls, predictor: Predictor, inputs: Matrix, filled: Matrix, target: Matrix, fold: int) -> Self:
        lacking, is_blocked = predictor.lacking(np.isnan(inputs))
        votes = np.zeros((*lacking.shape, max(1, predictor.classes)))
        for at, member in enumerate(predictor.members):
            values = inputs if member.takes_gaps else filled
            if not member.takes_gaps:  # nothing fills a column that was hidden on purpose
                is_blocked[:, at] |= np.isnan(values[:, member.columns]).any(axis=1)
            rows = ~is_blocked[:, at]
            if rows.any():
                votes[rows, at] = member.vote(values if rows.all() else values[rows], predictor.classes)
        return cls(votes, lacking, is_blocked, target, np.full(len(target), fold), np.ones(len(target)))

    @classmethod
    def stack(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, one.name) for part in parts]) for one in fields(cls)))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, one.name)[rows] for one in fields(self)))

    def __len__(self) -> int:
        return len(self.target)


def first_blend(strengths: Matrix, target: Matrix, classes: int) -> Blend:
    """Return the blend to use before any vote is known. Its center is the vote of a model that knows nothing."""
    if not classes:
        return Blend(strengths, _PENALTY, target.mean(keepdims=True), 1.0)
    shares = (np.bincount(target.astype(int), minlength=classes) + 0.1) / len(target)
    return Blend(strengths, _PENALTY, np.log(shares), 1.0)


def tune(start: Blend, votes: Votes) -> Blend:
    """Return the likeliest blend near the start, so that a few rows move it little."""
    votes = votes[~votes.is_blocked.all(axis=1)]
    outputs = votes.votes.shape[2]
    if not len(votes):
        return start
    if outputs == 1:
        evidence = min(votes.weight.sum(), _MOST_EVIDENCE)
        votes = votes[np.arange(0, len(votes), 1 + 2 * len(votes) // _TUNED_VOTES)]
    else:
        is_kept, stands_for = sample_by_class(votes.target, _TUNED_VOTES // outputs)
        votes = replace(votes[is_kept], weight=votes.weight[is_kept] * stands_for)
        # It is the rows outside the commonest class that tell members apart.
        others = 1 - np.bincount(votes.target.astype(int), votes.weight).max() / votes.weight.sum()
        evidence = min(votes.weight.sum(), _MOST_EVIDENCE / max(others, 1e-9))
    share = votes.weight / votes.weight.sum()
    members = len(start.strengths)
    scale_spread = _SCALE_SPREAD if outputs > 1 else 0

    def moved(step: Matrix) -> Blend:
        return replace(
            start,
            strengths=start.strengths + step[:members],
            penalty=float(start.penalty * np.exp(step[members])),
            scale=float(start.scale * np.exp(scale_spread * step[members + 1])),
            offset=step[members + 2 :] if outputs > 1 else 0.0,
        )

    def loss_and_gradient(step: Matrix) -> tuple[float, Matrix]:
        blend = moved(step)
        weights = blend.weights(votes.lacking, votes.is_blocked)
        mean_vote = np.einsum("rm,rmc->rc", weights, votes.votes)
        misfit, slope = _misfit(blend.combine(mean_vote), votes.target, share)
        by_member = np.einsum("rc,rmc->rm", slope, votes.votes) - (slope * mean_vote).sum(axis=1, keepdims=True)
        by_strength = blend.scale * weights * by_member
        by_penalty = -blend.penalty * (by_strength * votes.lacking).sum()
        by_scale = scale_spread * blend.scale * (slope * (mean_vote - blend.center)).sum()
        by_offset = slope.sum(axis=0) if outputs > 1 else np.zeros(1)
        gradient = np.concatenate([by_strength.sum(axis=0), [by_penalty, by_scale], by_offset])
        return float(evidence * misfit + step @ step / 2), evidence * gradient + step

    size = members + 2 + outputs
    options = {"maxiter": 25, "gtol": 0.02}
    return moved(minimize(loss_and_gradient, np.zeros(size), jac=True, bounds=[(-10, 10)] * size, options=options).x)


def sample_by_class(labels: Matrix, most: int) -> tuple[Flags, Matrix]:
    """Flag about this many rows, equally many of each class if it has them, and return how many each stands for."""
    if len(labels) <= most:
        return np.ones(len(labels), bool), np.ones(len(labels))
    classes = labels.astype(int)
    counts = np.bincount(classes)
    share = np.minimum(1, most / np.count_nonzero(counts) / np.maximum(counts, 1))[classes]
    is_kept = np.random.default_rng(0).random(len(classes)) < share
    return is_kept, 1 / share[is_kept]


def _misfit(answers: Matrix, target: Matrix, share: Matrix) -> tuple[float, Matrix]:
    """Return the mean negative log-likelihood, and its gradient in the answers."""
    if answers.shape[1] == 1:
        errors = answers[:, 0] - target
        variance = share @ errors**2 + 1e-12 * (target.var() or 1)
        return float(np.log(variance / (target.var() or 1))) / 2, (share * errors / variance)[:, None]
    log_shares = log_softmax(answers, axis=1)
    own = np.arange(len(target)), target.astype(int)
    slope = np.exp(log_shares)
    slope[own] -= 1
    return float(-share @ log_shares[own]), share[:, None] * slope
