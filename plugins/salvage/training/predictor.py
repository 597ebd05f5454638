"""One or several fitted estimators, each on its own columns, that answer as one."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from salvage.core.tables import Flags
from salvage.training.features import Matrix

Gaps = Literal["filled", "avoided", "native"]
_NEGLIGIBLE = 0.02


def predict_matrix(estimator: Any, values: Matrix, classes: int) -> Matrix:
    """A column of probabilities for each class, seen or not; or one column of predicted quantities."""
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


@dataclass
class Member:
    stored_as = "member"

    name: str
    columns: NDArray[np.intp]
    estimator: Any
    rows: int
    information: Matrix
    """Each column's share of what the member knows."""

    def vote(self, values: Matrix, classes: int) -> Matrix:
        """Its answers on the scale where they are averaged. Few rows cannot make it sure that a class is impossible."""
        answers = predict_matrix(self.estimator, values, classes)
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

    def weights(self, lacking: Matrix, gaps: Gaps) -> Matrix:
        strengths = self.strengths - self.penalty * lacking
        if gaps == "avoided":  # only a row that is complete for no member is filled
            strengths[(lacking > 0) & (lacking == 0).any(axis=1, keepdims=True)] = -np.inf
        return softmax(strengths, axis=1)

    def combine(self, mean_vote: Matrix) -> Matrix:
        return self.center + self.scale * (mean_vote - self.center)


def lacking_shares(members: list[Member], missing: Flags) -> Matrix:
    """For each row and member, the share of the member's information that is missing."""
    return np.column_stack([missing[:, member.columns] @ member.information for member in members])


@dataclass
class Predictor:
    stored_as = "predictor"

    members: list[Member]
    classes: int
    gaps: Gaps
    blend: Blend | None = None

    @property
    def columns(self) -> NDArray[np.intp]:
        return np.unique(np.concatenate([member.columns for member in self.members]))

    @property
    def seen_classes(self) -> set[int]:
        return {int(label) for member in self.members for label in getattr(member.estimator, "classes_", ())}

    def narrowed(self) -> Self:
        """The same, for a matrix that has just its `columns`."""
        columns = self.columns
        members = [replace(member, columns=np.searchsorted(columns, member.columns)) for member in self.members]
        return replace(self, members=members)

    def weights(self, missing: Flags) -> Matrix:
        """Each member's say in each row. One with next to none is not asked."""
        if self.blend is None:
            return np.ones((len(missing), 1))
        weights = self.blend.weights(lacking_shares(self.members, missing), self.gaps)
        weights[weights < _NEGLIGIBLE * weights.max(axis=1, keepdims=True)] = 0
        return weights / weights.sum(axis=1, keepdims=True)

    def to_fill(self, missing: Flags, weights: Matrix) -> Flags:
        """The missing cells that some member will read."""
        reads = np.zeros((len(self.members), missing.shape[1]), np.float32)
        for at, member in enumerate(self.members):
            reads[at, member.columns] = self.gaps != "native"
        return missing & ((weights > 0).astype(np.float32) @ reads > 0)

    def answer(self, values: Matrix, weights: Matrix) -> Matrix:
        """`values` has no gap in the cells of `to_fill`."""
        if self.blend is None:
            return predict_matrix(self.members[0].estimator, values[:, self.members[0].columns], self.classes)
        total = np.zeros((len(values), max(1, self.classes)))
        for member, weight in zip(self.members, weights.T, strict=True):
            if len(rows := np.flatnonzero(weight)):
                total[rows] += weight[rows, None] * member.vote(values[np.ix_(rows, member.columns)], self.classes)
        return softmax(self.blend.combine(total), axis=1) if self.classes else self.blend.combine(total)

    def predict_raw_or_filled(self, raw: Matrix, filled: Matrix) -> Matrix:
        """The answers for rows that are at hand both with their gaps and filled."""
        return self.answer(raw if self.gaps == "native" else filled, self.weights(np.isnan(raw)))
