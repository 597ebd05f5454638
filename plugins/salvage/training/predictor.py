"""Several fitted estimators, each on its own columns, that answer as one."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from salvage.core.tables import Flags
from salvage.training.features import Columns, Matrix

_NEGLIGIBLE = 0.02
"""A member with less than this share of the strongest member's weight is not asked."""


def predict_matrix(estimator: Any, values: Matrix, classes: int) -> Matrix:
    """Return a column of probabilities for each class, seen or not; or one column of predicted quantities."""
    if not classes:
        return estimator.predict(values).reshape(-1, 1)
    answers = np.zeros((len(values), classes))
    if hasattr(estimator, "predict_proba"):
        answers[:, estimator.classes_] = estimator.predict_proba(values)
    else:
        margins = estimator.decision_function(values)
        margins = np.column_stack([np.zeros(len(values)), margins]) if margins.ndim == 1 else margins
        answers[:, estimator.classes_] = softmax(margins, axis=1)
    return answers


def apply_ranks(values: Matrix, ranks: dict[int, Matrix]) -> Matrix:
    """In place: replace each category's codes by their ranks. The last rank is NaN, for a gap."""
    for column, rank in ranks.items():
        codes = values[:, column]
        values[:, column] = rank[np.where(np.isnan(codes), -1, codes).astype(np.intp)]
    return values


@dataclass
class Member:
    stored_as = "member"

    name: str
    columns: Columns
    estimator: Any
    rows: int
    information: Matrix
    """For each column, the share of what the member knows that a gap in it takes away."""
    takes_gaps: bool = False
    """Otherwise it needs a complete row, or a filled one."""
    ranks: dict[int, Matrix] = field(default_factory=dict)
    """For each category, its levels' order by mean target. In that order, one split parts good levels from bad."""

    def predict(self, inputs: Matrix, classes: int) -> Matrix:
        """`inputs` has all of the model's columns."""
        return predict_matrix(self.estimator, apply_ranks(inputs[:, self.columns], self.ranks), classes)

    def vote(self, inputs: Matrix, classes: int) -> Matrix:
        """Return its answers on the scale where they are averaged. Few rows cannot show that a class is impossible."""
        answers = self.predict(inputs, classes)
        return np.log(answers + 0.1 / self.rows) if classes else answers


@dataclass
class Blend:
    """How the members' votes become one answer."""

    stored_as = "blend"

    strengths: Matrix
    """The logarithm of each member's weight on a row that is complete for it."""
    penalty: float
    """What a member loses of its strength where all that it knows is missing."""
    center: Matrix
    scale: float
    """Stretches the mean vote away from the center, since an average is more timid than its parts."""
    offset: Matrix | float = 0.0
    """Added last. With `scale`, it calibrates the probabilities."""

    def weights(self, lacking: Matrix, is_blocked: Flags) -> Matrix:
        return softmax(np.where(is_blocked, -np.inf, self.strengths - self.penalty * lacking), axis=1)

    def combine(self, mean_vote: Matrix) -> Matrix:
        return self.center + self.scale * (mean_vote - self.center) + self.offset


@dataclass
class Fallback:
    """Another blend, for rows that lack a key sensor or their history."""

    stored_as = "fallback"

    absent: list[Columns]
    """It applies to a row that `lacks` these."""
    blend: Blend


def lacks(missing: Flags, groups: list[Columns]) -> Flags:
    """Flag the rows that lack most of the columns of each group."""
    return np.all([missing[:, columns].mean(axis=1) > 0.5 for columns in groups], axis=0)


@dataclass
class Predictor:
    stored_as = "predictor"

    members: list[Member]
    classes: int
    blend: Blend | None = None
    """None where there is one member only."""
    fillable: int = 0
    """How many of the first columns the imputer may fill for a member. With 0, a member that needs a value is left out,
    unless every member does."""
    fallbacks: list[Fallback] = field(default_factory=list)
    """The first that applies to a row takes the place of `blend`."""

    def reading(self, columns: Columns, fillable: int) -> Self:
        """Return the same predictor for a matrix that has just these columns, which are in ascending order."""
        members = [replace(member, columns=np.searchsorted(columns, member.columns)) for member in self.members]
        fallbacks = [
            Fallback([np.flatnonzero(np.isin(columns, group)) for group in fallback.absent], fallback.blend)
            for fallback in self.fallbacks
        ]
        return replace(self, members=members, fallbacks=fallbacks, fillable=fillable)

    def lacking(self, missing: Flags) -> tuple[Matrix, Flags]:
        """For each row and member, return the share of its information that is missing, and whether it is left out."""
        shares = np.zeros((len(missing), len(self.members)))
        is_blocked = np.zeros(shares.shape, bool)
        for at, member in enumerate(self.members):
            gaps = missing[:, member.columns]
            shares[:, at] = gaps @ member.information
            if not member.takes_gaps:
                is_blocked[:, at] = gaps[:, member.columns >= self.fillable].any(axis=1)
        return shares, is_blocked & ~is_blocked.all(axis=1, keepdims=True)

    def weights(self, missing: Flags) -> Matrix:
        """Return each member's say in each row."""
        weights = np.ones((len(missing), len(self.members)))
        if self.blend is None:
            return weights
        lacking, is_blocked = self.lacking(missing)
        for blend, rows in self._blends(missing):
            weights[rows] = blend.weights(lacking[rows], is_blocked[rows])
        weights[weights < _NEGLIGIBLE * weights.max(axis=1, keepdims=True)] = 0
        return weights / weights.sum(axis=1, keepdims=True)

    def to_fill(self, missing: Flags, weights: Matrix) -> Flags:
        """Flag the missing cells that some member needs a value for."""
        needed = np.zeros_like(missing)
        for member, weight in zip(self.members, weights.T, strict=True):
            if not member.takes_gaps:
                needed[np.ix_(weight > 0, member.columns)] = True
        return missing & needed

    def answer(self, inputs: Matrix, filled: Matrix, weights: Matrix) -> Matrix:
        """`filled` is `inputs` with a value in the cells of `to_fill`."""
        if not len(inputs):
            return np.empty((0, max(1, self.classes)))
        if self.blend is None:
            member = self.members[0]
            return member.predict(inputs if member.takes_gaps else filled, self.classes)
        total = np.zeros((len(inputs), max(1, self.classes)))
        for member, weight in zip(self.members, weights.T, strict=True):
            if weight.any():
                rows = slice(None) if weight.all() else weight > 0
                values = inputs if member.takes_gaps else filled
                total[rows] += weight[rows, None] * member.vote(values[rows], self.classes)
        return self.combine(total, np.isnan(inputs))

    def combine(self, mean_vote: Matrix, missing: Flags) -> Matrix:
        """Return the answers, given the weighted mean of the members' votes."""
        answers = np.empty_like(mean_vote)
        for blend, rows in self._blends(missing):
            answers[rows] = blend.combine(mean_vote[rows])
        return softmax(answers, axis=1) if self.classes else answers

    def _blends(self, missing: Flags) -> list[tuple[Blend, Flags]]:
        """Return each blend that is in use, with its rows."""
        assert self.blend is not None
        blends = []
        rest = np.ones(len(missing), bool)
        for fallback in self.fallbacks if missing.any() else ():
            rows = rest & lacks(missing, fallback.absent)
            rest &= ~rows
            blends.append((fallback.blend, rows))
        return [(blend, rows) for blend, rows in [*blends, (self.blend, rest)] if rows.any()]
