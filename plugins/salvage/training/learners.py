"""Fitting one estimator of each kind."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from salvage.core.tables import Flags
from salvage.errors import InputError
from salvage.settings.training import Training
from salvage.training.features import Matrix
from salvage.training.linear import Linear
from salvage.training.named_estimator import NamedEstimator
from salvage.training.trees import Trees

Learner = Literal["boosting", "shallow_boosting", "forest", "linear", "kernel", "local_kernel", "named"]
"""`named` is the class that `training.estimator` names."""

KERNEL_WIDTHS = {"linear": None, "kernel": 4.0, "local_kernel": 2.0}
"""The learners that `Linear` fits."""

_SERIES_KERNEL_WIDTH = 10.0
"""A series drifts out of the range that was learnt. A gentler curve still holds there."""
_FOREST_TREES = 40
_FOREST_ROWS = 2_000
"""Each tree of a forest learns from at most this many rows, which bounds its time and its size."""
_FOREST_DEPTH = 24
_FOREST_PRIOR_SHARE = 0.03
"""A forest's probabilities are moved this far towards the classes' shares, as its trees call much impossible."""
_BOOSTED_TREES = 1_000
"""Boosting grows a tree for each class in each round. With many classes it takes fewer and larger steps."""


class FitError(InputError):
    """The estimator refused these rows. It may accept those of another candidate."""


@dataclass
class Constant:
    """Always guesses the average. It stands in where the rows hold one class only, or there are none."""

    stored_as = "constant"

    classes_: NDArray[np.intp]
    answer: Matrix

    @classmethod
    def fit(cls, target: Matrix, is_classifier: bool) -> "Constant":
        if not is_classifier:
            return cls(np.empty(0, np.intp), target.mean(keepdims=True))
        classes, counts = np.unique(target.astype(np.intp), return_counts=True)
        return cls(classes, counts / len(target))

    def predict(self, values: Matrix) -> Matrix:
        return np.tile(self.answer, (len(values), 1))

    def predict_proba(self, values: Matrix) -> Matrix:
        return self.predict(values)


def fit_estimator(
    learner: Learner,
    values: Matrix,
    target: Matrix,
    *,
    is_category: Flags,
    is_classifier: bool,
    settings: Training,
    is_series: bool = False,
) -> Any:
    """Return a fitted estimator that can be stored. Classes are numbered from 0, and some may be absent."""
    if target.min() == target.max():
        return Constant.fit(target, is_classifier)
    if learner == "named":
        return _named(values, target, is_category, is_classifier, settings)
    if learner == "forest":
        return _forest(values, target, is_classifier)
    if learner in KERNEL_WIDTHS:
        width = _SERIES_KERNEL_WIDTH if learner == "kernel" and is_series else KERNEL_WIDTHS[learner]
        return Linear.fit(
            values, target, is_category, is_classifier=is_classifier, kernel_width=width, is_series=is_series
        )
    return _boosting(values, target, is_classifier, is_shallow=learner == "shallow_boosting")


def accepts_gaps(estimator: Any) -> bool:
    return not isinstance(estimator, NamedEstimator) or estimator.scaler is None


def _named(values: Matrix, target: Matrix, is_category: Flags, is_classifier: bool, settings: Training) -> Any:
    name = str(settings.estimator)
    try:
        estimator = NamedEstimator.fit(
            name, settings.parameters, values, target, is_classifier=is_classifier, is_category=is_category
        )
    except (ValueError, TypeError) as error:
        raise FitError(f"{name} refused it: {' '.join(str(error).split())}") from None
    if not accepts_gaps(estimator) and np.isnan(values).any():
        raise FitError(f"{name} takes no gaps")
    return estimator


def _boosting(values: Matrix, target: Matrix, is_classifier: bool, is_shallow: bool) -> Trees:
    """Small trees for a small table, and larger ones as the rows allow. Shallow trees suit effects that add up."""
    import lightgbm

    rows = len(target)
    classes = np.empty(0, np.intp)
    objective: dict[str, Any] = {"objective": "l2"}
    if is_classifier:
        classes = np.unique(target).astype(np.intp)
        target = np.searchsorted(classes, target).astype(float)
        objective = (
            {"objective": "multiclass", "num_class": len(classes)} if len(classes) > 2 else {"objective": "binary"}
        )
    # LightGBM keeps labels in float32, which loses the variation of a quantity that lies far from zero.
    center = 0.0 if is_classifier else target.mean()
    rounds = int(np.clip(_BOOSTED_TREES // max(1, len(classes)), 30, 200 if is_shallow else 100))
    parameters = objective | {
        "learning_rate": (14 if is_shallow else 7) / rounds,
        "num_leaves": 4 if is_shallow else int(np.clip(rows // 150, 6, 31)),
        "max_depth": 10,
        "min_data_in_leaf": int(np.clip(rows // 40, 2, 20)),
        "feature_fraction": 0.4 if values.shape[1] > 8 else 0.8,
        "bagging_fraction": 0.8 if rows > 50 else 1,
        "bagging_freq": 1,
        "lambda_l2": 3 if is_shallow else 1,
        "max_bin": 63 if rows < 20_000 else 255,
        "min_data_in_bin": 1,
        "feature_pre_filter": False,
        "bin_construct_sample_cnt": 20_000,
        "force_col_wise": True,  # or it times both ways, and the result may differ between runs
        "num_threads": 1,
        "verbose": -1,
    }
    booster = lightgbm.train(parameters, lightgbm.Dataset(values, target - center), rounds, keep_training_booster=True)
    trees = Trees.of_booster(booster, classes)
    trees.baseline += center
    return trees


def _forest(values: Matrix, target: Matrix, is_classifier: bool) -> Trees:
    from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

    is_long = len(target) > _FOREST_ROWS
    forest = (ExtraTreesClassifier if is_classifier else ExtraTreesRegressor)(
        _FOREST_TREES,
        max_depth=_FOREST_DEPTH,
        min_samples_leaf=int(np.clip(len(target) // 1000, 1 + is_classifier, 3)),
        max_features=int(np.clip(0.4 * values.shape[1], min(3, values.shape[1]), 40)),
        bootstrap=is_long,
        max_samples=_FOREST_ROWS if is_long else None,
        random_state=0,
    )
    guess = Constant.fit(target, is_classifier)
    if is_classifier:
        forest.fit(values, target.astype(int))
        return Trees.of_forest(forest, guess.classes_, _FOREST_PRIOR_SHARE * guess.answer, 1 - _FOREST_PRIOR_SHARE)
    return Trees.of_forest(forest.fit(values, target - guess.answer), guess.classes_, guess.answer, 1.0)
