"""The user's own learner: any installed class with the scikit-learn interface."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from salvage.core.tables import Flags
from salvage.errors import InputError, unknown_name
from salvage.settings.estimators import BOOSTERS, is_from_sklearn, require_allowed
from salvage.training.features import Matrix

_ONE_HOT_LEVELS = 32
_CHECKED_ROWS = 8
_TOLERANCE = 1e-5  # XGBoost and CatBoost work in float32
# Tasks run side by side, and these libraries would each take all cores, fill the log, or write a folder of their own.
_BOOSTER_DEFAULTS: dict[str, dict[str, Any]] = {
    "lightgbm": {"n_jobs": 1, "verbose": -1},
    "xgboost": {"n_jobs": 1},
    "catboost": {"thread_count": 1, "logging_level": "Silent", "allow_writing_files": False},
}
_SYNONYMS = {"logging_level": {"verbose", "silent"}}
"""CatBoost refuses a parameter beside one of its synonyms."""


def make(name: str, parameters: Mapping[str, Any], is_classifier: bool) -> Any:
    """Return an unfitted, seeded estimator, or raise `InputError` if the name or its parameters do not serve."""
    kind = "classifier" if is_classifier else "regressor"
    estimator_class = _sklearn_class(name, kind) if is_from_sklearn(name) else import_class(name)
    defaults = _BOOSTER_DEFAULTS[name.partition(".")[0]] if name in BOOSTERS else {}
    defaults = {key: value for key, value in defaults.items() if _SYNONYMS.get(key, set()).isdisjoint(parameters)}
    try:
        estimator = estimator_class(**defaults | dict(parameters))
    except TypeError as error:
        raise InputError(f"training.parameters: {error}") from None
    tags = _tags(estimator)
    if tags and tags.estimator_type not in (None, kind):
        raise InputError(f"training.estimator: {name} is a {tags.estimator_type}, but the target needs a {kind}")
    if hasattr(estimator, "get_params") and estimator.get_params(deep=False).get("random_state", 0) is None:
        estimator.set_params(random_state=0)
    return estimator


def import_class(name: str) -> Any:
    require_allowed(name)
    module, _, attribute = name.rpartition(".")
    try:
        found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise InputError(f"training.estimator: cannot import {name} ({error}); install it on every worker") from None
    if not (isinstance(found, type) and hasattr(found, "fit") and hasattr(found, "predict")):
        raise InputError(f"training.estimator: {name} is no class with the methods fit and predict")
    return found


def _sklearn_class(name: str, kind: str) -> type:
    """The name is looked up among scikit-learn's estimators, and never imported."""
    known = _sklearn_classes(kind)
    bare_name = name.rpartition(".")[2]
    if bare_name not in known:
        raise InputError(f"training.estimator: {unknown_name(f'scikit-learn {kind}', bare_name, known)}")
    return known[bare_name]


@cache
def _sklearn_classes(kind: str) -> dict[str, type]:
    from sklearn.utils import all_estimators

    return dict(all_estimators(kind))


def _tags(estimator: Any) -> Any:
    return estimator.__sklearn_tags__() if hasattr(estimator, "__sklearn_tags__") else None


@dataclass
class Scaler:
    """Standardised numbers and one-hot categories. Plain arrays outlast an upgrade, as a Pipeline may not."""

    stored_as = "scaler"

    numbers: NDArray[np.intp]
    center: Matrix
    spread: Matrix
    level_columns: NDArray[np.intp]
    levels: Matrix
    """For each one-hot column, the code that it stands for in its column of `level_columns`."""

    @classmethod
    def fit(cls, values: Matrix, is_category: Flags) -> Self:
        numbers = np.flatnonzero(~is_category)
        spread = values[:, numbers].std(axis=0)
        level_columns: list[int] = []
        levels: list[float] = []
        for column in np.flatnonzero(is_category):
            codes, counts = np.unique(values[:, column], return_counts=True)
            common = codes[np.argsort(-counts, kind="stable")[:_ONE_HOT_LEVELS]]
            level_columns += [int(column)] * len(common)
            levels += common.tolist()
        center = values[:, numbers].mean(axis=0)
        return cls(numbers, center, np.where(spread > 0, spread, 1), np.array(level_columns, np.intp), np.array(levels))

    def transform(self, values: Matrix) -> Matrix:
        standardised = (values[:, self.numbers] - self.center) / self.spread
        return np.hstack([standardised, values[:, self.level_columns] == self.levels])


@dataclass
class Fitted:
    """Another library's estimator, with the name that the user gave its class. `estimator_files` stores it."""

    name: str
    estimator: Any


@dataclass
class NamedEstimator:
    """A user's fitted estimator. It keeps a few rows with its answers, to check on opening that these still hold."""

    stored_as = "named_estimator"

    fitted: Fitted
    scaler: Scaler | None
    """None for an estimator that takes gaps. Those are trees, which need neither scaling nor one-hot codes."""
    classes_: NDArray[np.intp]
    """The classes that it has seen. Empty for regression."""
    checked_rows: Matrix
    checked_answers: Matrix | None = None

    def __post_init__(self) -> None:
        if self.checked_answers is None:
            self.checked_answers = self._answer(self.checked_rows)
        elif not self._gives(self.checked_answers):
            raise InputError(
                f"the installed {self.fitted.name} no longer gives this model's answers; "
                "install the version in the model's card, or run `salvage train --force`"
            )

    @classmethod
    def fit(
        cls,
        name: str,
        parameters: Mapping[str, Any],
        values: Matrix,
        target: Matrix,
        *,
        is_classifier: bool,
        is_category: Flags,
    ) -> Self:
        """Fit the named class. `ValueError` or `TypeError` means that it refuses these rows, and may take others."""
        estimator = make(name, parameters, is_classifier)
        tags = _tags(estimator)
        takes_gaps = name in BOOSTERS or (tags and tags.input_tags.allow_nan)
        scaler = None if takes_gaps else Scaler.fit(values, is_category)
        classes = np.empty(0, np.intp)
        outcome: NDArray[Any] = target
        if is_classifier:  # XGBoost wants the classes of these rows numbered without a hole
            classes, outcome = np.unique(target.astype(np.intp), return_inverse=True)
        try:
            with warnings.catch_warnings(action="ignore"):  # validation shows what a doubtful fit is worth
                estimator.fit(scaler.transform(values) if scaler else values, outcome)
        except (ValueError, TypeError, MemoryError):
            raise
        except Exception as error:  # each boosting library has an error type of its own
            raise ValueError(str(error)) from error
        return cls(Fitted(name, estimator), scaler, classes, values[:_CHECKED_ROWS].copy())

    def predict(self, values: Matrix) -> Matrix:
        answers = self._answer(values)
        return self.classes_[answers.argmax(axis=1)] if len(self.classes_) else answers

    def predict_proba(self, values: Matrix) -> Matrix:
        """Return a column for each of `classes_`."""
        return self._answer(values)

    def _answer(self, values: Matrix) -> Matrix:
        estimator = self.fitted.estimator
        values = self.scaler.transform(values) if self.scaler else values
        with warnings.catch_warnings(action="ignore"):  # LightGBM names the columns, and then misses their names
            if not len(self.classes_):
                return np.asarray(estimator.predict(values), float).ravel()
            if hasattr(estimator, "predict_proba"):
                return np.asarray(estimator.predict_proba(values), float)
            if not hasattr(estimator, "decision_function"):
                return np.eye(len(self.classes_))[np.asarray(estimator.predict(values), np.intp)]
            margins = estimator.decision_function(values)
        return softmax(np.column_stack([np.zeros(len(values)), margins]) if margins.ndim == 1 else margins, axis=1)

    def _gives(self, expected: Matrix) -> bool:
        try:
            answers = self._answer(self.checked_rows)
        except (AttributeError, TypeError, ValueError):
            return False
        return bool(np.allclose(answers, expected, rtol=_TOLERANCE, atol=_TOLERANCE * np.abs(expected).max()))
