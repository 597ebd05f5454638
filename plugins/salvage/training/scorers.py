"""scikit-learn's scorers, applied to answers that are known already."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from salvage.training.features import Matrix

# Told the classes, these also work on rows that lack one.
_LOSSES = {"neg_log_loss": metrics.log_loss, "neg_brier_score": metrics.brier_score_loss}


def score(name: str, classes: int, decide: Callable[[Matrix], Matrix], target: Matrix, answers: Matrix) -> float:
    """Return the score, or NaN where it is not defined for these rows. `decide` turns answers into predictions."""
    scorer = metrics.get_scorer(name)
    if classes and name in _LOSSES:
        options = {"response_method": "predict_proba", "greater_is_better": False, "labels": range(classes)}
        scorer = metrics.make_scorer(_LOSSES[name], **options)
    try:
        with warnings.catch_warnings(action="ignore"):
            return float(scorer(_Answered(classes, decide), answers, target.astype(int) if classes else target))
    except (ValueError, AttributeError):
        return np.nan


class _Answered(BaseEstimator):
    """Stands in for the estimator that a scorer wants."""

    def __init__(self, classes: int, decide: Callable[[Matrix], Matrix]) -> None:
        self.classes_ = np.arange(classes)
        self.decide = decide

    def __sklearn_tags__(self) -> Tags:
        return replace(super().__sklearn_tags__(), estimator_type="classifier" if len(self.classes_) else "regressor")

    def predict(self, answers: Matrix) -> Matrix:
        return self.decide(answers)

    def predict_proba(self, answers: Matrix) -> Matrix:
        return answers
