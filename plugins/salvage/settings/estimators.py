"""Which estimator classes this process may import.

Importing a class runs its module. So a name counts only once the user has given it here, in a Dataset or on the command
line. A name that is found only in a stored file, or in a trigger's `conf`, is refused.
"""

from salvage.errors import InputError

BOOSTERS = {
    "lightgbm.LGBMClassifier",
    "lightgbm.LGBMRegressor",
    "xgboost.XGBClassifier",
    "xgboost.XGBRegressor",
    "catboost.CatBoostClassifier",
    "catboost.CatBoostRegressor",
}
"""These are always allowed, as scikit-learn's own estimators are."""

_allowed = set(BOOSTERS)


def is_from_sklearn(name: str) -> bool:
    return "." not in name or name.startswith("sklearn.")


def allow_estimator(name: str | None) -> None:
    """Let this process import the class. Call it only with a name that the user gave."""
    if name:
        _allowed.add(name)


def require_allowed(name: str) -> None:
    if name not in _allowed and not is_from_sklearn(name):
        raise InputError(
            f"the estimator {name} is named only by a stored file, so it is not imported. Use the Dataset that names "
            f"it, or pass it as `--estimator {name}` to `salvage train` or as `estimator=` to `salvage.load_model`"
        )
