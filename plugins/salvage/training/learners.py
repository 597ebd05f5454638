"""Making, fitting and asking one scikit-learn estimator."""

import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import all_estimators, get_tags

from salvage.errors import InputError, unknown_name
from salvage.settings.training import Training
from salvage.training.boosting import boosting, flattened
from salvage.training.features import Matrix
from salvage.training.predictor import predict_matrix

_ONE_HOT_LEVELS = 32


class FitError(InputError):
    """The estimator refused these rows. It may accept those of another candidate."""


@dataclass(frozen=True)
class Learner:
    """The estimator that the settings name, ready for any rows and columns of one encoded table."""

    training: Training
    classes: int
    """0 for regression."""
    is_category: NDArray[np.bool_]

    def fit(self, values: Matrix, target: Matrix, columns: NDArray[np.intp]) -> Any:
        """`values` holds just these columns of the table."""
        if not len(values) or not len(columns):
            raise FitError("it has no rows to learn from" if len(columns) else "it has no columns to learn from")
        if self.classes and target.min() == target.max():
            return DummyClassifier().fit(values, target.astype(int))
        estimator = self.make(len(values))
        if not get_tags(estimator).input_tags.allow_nan:  # all but trees, which need neither scaling nor one-hot codes
            one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=_ONE_HOT_LEVELS, sparse_output=False)
            categories = np.flatnonzero(self.is_category[columns]).tolist()
            estimator = make_pipeline(
                make_column_transformer((one_hot, categories), remainder=StandardScaler()), estimator
            )
        try:
            with warnings.catch_warnings(action="ignore"):  # the held-out rows show what a doubtful fit is worth
                estimator.fit(values, target.astype(int) if self.classes else target)
                if self.training.estimator:
                    predict_matrix(estimator, values[:1], self.classes)  # neighbour methods miss rows only now
        except (ValueError, TypeError) as error:
            raise FitError(f"{self.name} refused it: {' '.join(str(error).split())}") from None
        return estimator if self.training.estimator else flattened(estimator, values, self.classes)

    @property
    def name(self) -> str:
        return type(self.make(1)).__name__

    def make(self, rows: int) -> Any:
        if not self.training.estimator:
            return boosting(rows, self.classes > 0)
        # The name is looked up among scikit-learn's own classes, and never imported.
        kind, name = "classifier" if self.classes else "regressor", self.training.estimator.rpartition(".")[2]
        known = _classes(kind)
        if name not in known:
            raise InputError(f"training.estimator: {unknown_name(f'scikit-learn {kind}', name, known)}")
        try:
            estimator = known[name](**self.training.parameters)
        except TypeError as error:
            raise InputError(f"training.parameters: {error}") from None
        is_unseeded = estimator.get_params(deep=False).get("random_state", 0) is None
        return estimator.set_params(random_state=0) if is_unseeded else estimator


@cache
def _classes(kind: str) -> dict[str, type]:
    return dict(all_estimators(kind))
