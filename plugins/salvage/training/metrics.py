"""Scores with intervals, and the differences between two models on the same rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from salvage.core.tables import Flags
from salvage.errors import InputError, unknown_name
from salvage.store.training_records import Estimate, ModelCard
from salvage.training.features import Matrix

FEWEST_ROWS = 20
FEWEST_CLASS_ROWS = 5
_AUCS = ("roc_auc", "roc_auc_ovr")
# How far the predicted class leans to the rare ones: 0 is best for accuracy, and 1 for the mean recall.
_LEAN = {"accuracy": 0.0, "balanced_accuracy": 1.0, "recall_macro": 1.0}
_USUAL_LEAN = 0.5


@dataclass
class Metric:
    stored_as = "metric"

    name: str
    shares: Matrix
    """Of each class among the training rows. Empty for regression."""
    positive: int | None = None
    """The position of the class that raises an alarm."""
    threshold: float | None = None
    """The probability from which that class is predicted."""

    @classmethod
    def of_card(cls, card: ModelCard) -> Self:
        """Return a model's metric without opening the model. Format 1 did not record the classes' shares."""
        classes = card.plan.classes
        shares = np.array(card.plan.class_shares or [1 / len(classes) for _ in classes])
        alarms = card.leaderboard.alarms
        if alarms is None:
            return cls(card.plan.metric, shares, 1 if len(classes) == 2 else None)
        return cls(card.plan.metric, shares, classes.index(alarms.positive), alarms.threshold)

    def check(self) -> None:
        from sklearn.metrics import get_scorer_names

        known = get_scorer_names()
        if self.name not in known:
            raise InputError(f"training.metric: {unknown_name('scikit-learn scorer', self.name, known)}")
        target = np.arange(len(self.shares), dtype=float).repeat(2) if len(self.shares) else np.array([0.5, 1.5, 2.5])
        if np.isnan(self(target, self.perfect(target))):
            kind = f"{len(self.shares)} classes" if len(self.shares) else "regression"
            raise InputError(f"training.metric: {self.name} does not suit {kind}; name another, or leave it out")

    @property
    def leaning(self) -> Matrix:
        """Probabilities are divided by these, since the likeliest class would hardly ever be a rare one."""
        return np.where(self.shares, self.shares, 1) ** _LEAN.get(self.name, _USUAL_LEAN)

    def perfect(self, target: Matrix) -> Matrix:
        return np.eye(len(self.shares))[target.astype(int)] if len(self.shares) else target[:, None]

    def predict(self, answers: Matrix) -> Matrix:
        """Return the quantity, or the position of the class."""
        if not len(self.shares):
            return answers[:, 0]
        leaned = answers / self.leaning
        if self.positive is not None and self.threshold is not None:
            leaned[:, self.positive] = np.where(answers[:, self.positive] >= self.threshold, np.inf, -np.inf)
        return leaned.argmax(axis=1)

    def error(self, target: Matrix, answers: Matrix) -> float:
        """Return the RMSE, or the Brier score from 0 to 1. Unlike most metrics, these exist for any rows."""
        squared = ((answers - self.perfect(target)) ** 2).sum(axis=1).mean()
        return float(squared / 2 if len(self.shares) else np.sqrt(squared))

    def __call__(self, target: Matrix, answers: Matrix) -> float:
        """Return the score, or NaN where it is not defined for these rows."""
        classes = len(self.shares)
        if classes and self.name in _AUCS:
            return _mean_auc(target, answers)
        if not classes and self.name == "r2":
            return 1 - self.error(target, answers) ** 2 / target.var() if target.var() else np.nan
        if classes == 2 and self.positive == 0:  # scikit-learn takes the second class to be the positive one
            return replace(self, shares=self.shares[::-1], positive=1)(1 - target, answers[:, ::-1])
        from salvage.training import scorers  # the default metrics need not wait for scikit-learn to load

        return scorers.score(self.name, classes, self.predict, target, answers)


def default_metric(classes: int) -> str:
    if not classes:
        return "r2"
    return "roc_auc" if classes == 2 else "roc_auc_ovr"


def _mean_auc(target: Matrix, answers: Matrix) -> float:
    """Each class against the rest, over the classes that these rows have. scikit-learn's needs them all."""
    present = np.flatnonzero(np.bincount(target.astype(int)))
    if len(present) < 2:
        return np.nan
    return float(np.mean([_auc(answers[:, label], target == label) for label in present]))


def _auc(scores: Matrix, is_positive: Flags) -> float:
    """Return the share of the pairs that are in the right order. A tie counts half."""
    positive = np.sort(scores[is_positive])
    negative = np.sort(scores[~is_positive])
    below = np.searchsorted(negative, positive, "left") + np.searchsorted(negative, positive, "right")
    return float(below.mean() / (2 * len(negative)))


@dataclass(frozen=True)
class Trial:
    """Rows on which models are judged. Intervals come from leaving out one block at a time (the jackknife).

    A block is a stretch of time or some whole groups, since rows that lie together err together.
    """

    metric: Metric
    target: Matrix
    blocks: NDArray[Any]
    rows: Flags
    folds: NDArray[Any] | None = None
    """AUC and r² compare rows only within a fold. Otherwise a model would gain by what its fold had learnt."""

    @cached_property
    def is_enough(self) -> bool:
        target = self.target[self.rows]
        has_classes = not len(self.metric.shares) or (np.bincount(target.astype(int)) >= FEWEST_CLASS_ROWS).sum() > 1
        return len(target) >= FEWEST_ROWS and len(np.unique(self.blocks[self.rows])) > 2 and bool(has_classes)

    @cached_property
    def samples(self) -> list[Flags]:
        """All the rows, and then the rows without each block."""
        left_out = np.unique(self.blocks[self.rows & self.is_enough])
        return [self.rows, *(self.rows & (self.blocks != block) for block in left_out)]

    def replicates(self, answers: Matrix) -> Matrix:
        """Return the score on each of `samples`. Subtract two models' to compare them."""
        return np.array([self._score(answers, rows) if rows.any() else np.nan for rows in self.samples])

    def score(self, replicates: Matrix) -> Estimate:
        """Return the estimate, with an interval that stays within what the metric can be."""
        found = estimate(replicates)
        if found.low is not None and self.metric.name.startswith("roc_auc"):
            found.low = max(found.low, 0.0)
        if found.high is not None:
            target = self.target[self.rows]
            found.high = float(np.fmin(found.high, self.metric(target, self.metric.perfect(target))))
        return found

    def _score(self, answers: Matrix, rows: Flags) -> float:
        target = self.target[rows]
        answers = answers[rows]
        if self.folds is None or self.metric.name not in ("r2", *_AUCS):
            return self.metric(target, answers)
        folds = self.folds[rows]
        sizes = np.bincount(folds)
        if self.metric.name == "r2":
            means = (np.bincount(folds, target) / np.maximum(sizes, 1))[folds]
            return self.metric(target - means, answers - means[:, None])
        # A fold's AUC is as sure as the fold has rows outside its commonest class.
        scores = []
        weights = []
        for fold in np.flatnonzero(sizes):
            others = sizes[fold] - np.bincount(target[folds == fold].astype(int)).max()
            if others:
                scores.append(self.metric(target[folds == fold], answers[folds == fold]))
                weights.append(others)
        return float(np.average(scores, weights=weights)) if scores else np.nan


def estimate(replicates: Matrix) -> Estimate:
    """Return the first replicate, with the 95% interval that the others give."""
    value = replicates[0]
    others = replicates[1:]
    if not len(others) or not np.isfinite(replicates).all():
        return Estimate(value=value if np.isfinite(value) else None)
    margin = stdtrit(len(others) - 1, 0.975) * np.sqrt((len(others) - 1) * others.var())
    return Estimate(value=value, low=value - margin, high=value + margin)
