"""A user's fitted estimator as bytes, without pickle.

LightGBM, XGBoost and CatBoost each have a model format that their later releases open. All else goes through skops.
The first line of the content names the class.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from salvage.settings.estimators import BOOSTERS, is_from_sklearn, require_allowed
from salvage.training.features import Matrix
from salvage.training.named_estimator import Fitted, import_class


def dump(fitted: Fitted) -> bytes:
    name = fitted.name
    if name.startswith("lightgbm.") and name in BOOSTERS:
        content = fitted.estimator.booster_.model_to_string().encode()
    elif name in BOOSTERS:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.ubj")  # XGBoost takes the format from the ending, and CatBoost ignores it
            fitted.estimator.save_model(str(file))
            content = file.read_bytes()
    else:
        from salvage.training import skops_files  # it takes a second to import

        content = skops_files.dump(fitted.estimator, _own_package(name))
    return name.encode() + b"\n" + content


def load(stored: bytes) -> Fitted:
    first_line, _, content = stored.partition(b"\n")
    name = first_line.decode()
    require_allowed(name)
    if name not in BOOSTERS:
        from salvage.training import skops_files

        return Fitted(name, skops_files.load(content, _own_package(name)))
    estimator = import_class(name)()
    if name.startswith("lightgbm."):
        import lightgbm

        booster = lightgbm.Booster(model_str=content.decode())
        estimator = _LightGBMClassifier(booster) if name.endswith("Classifier") else _LightGBMRegressor(booster)
    elif name.startswith("xgboost."):
        estimator.load_model(bytearray(content))
    else:
        estimator.load_model(blob=content)
    return Fitted(name, estimator)


def _own_package(name: str) -> list[str]:
    """A class that the user trusts may hold other types of its package."""
    return [] if is_from_sklearn(name) else [name.partition(".")[0] + "."]


@dataclass
class _LightGBMRegressor:
    """LightGBM opens a stored model as a bare booster, without the scikit-learn interface."""

    booster_: Any

    def predict(self, values: Matrix) -> Matrix:
        return self.booster_.predict(values, num_threads=1)


class _LightGBMClassifier(_LightGBMRegressor):
    def predict_proba(self, values: Matrix) -> Matrix:
        shares = self.predict(values)
        return np.column_stack([1 - shares, shares]) if shares.ndim == 1 else shares
