"""Lists, counts and shares as they stand in messages and reports."""


def some(items: list[str], limit: int = 5, separator: str = ", ") -> str:
    """Return the first few items, and how many more there are."""
    shown = separator.join(items[:limit])
    return f"{shown} and {len(items) - limit:,} more" if len(items) > limit else shown


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def percent(share: float) -> str:
    """Format a share. Only none is shown as 0%, and only all as 100%."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}".replace(".0%", "%")


_MODELS = {
    "ensemble_filled": "Ensemble, with gaps filled",
    "row_deletion": "Deleting incomplete rows",
    "column_deletion": "Deleting incomplete columns",
    "impute_everything": "Filling every gap",
    "nan_native_boosting": "Boosting on the table with its gaps",
}
# For each scikit-learn scorer: its plain name, and how to read it.
_METRICS = {
    "roc_auc": ("Ranking (AUC)", "how often a positive row is ranked above another: 0.5 is guessing, 1 is perfect"),
    "average_precision": ("Average precision", "the share of alarms that are real, over all thresholds: 1 is perfect"),
    "accuracy": ("Accuracy", "the share of rows whose class is right"),
    "balanced_accuracy": ("Balanced accuracy", "the share of each class that is right, on average: 1 is perfect"),
    "f1": ("F1", "a mean of the share of positives caught and the share of alarms that are real: 1 is perfect"),
    "r2": ("Explained variance (R²)", "0 is no better than guessing the average, and 1 is perfect"),
    "neg_root_mean_squared_error": ("Typical error (RMSE)", "in the target's unit: lower is better"),
    "neg_mean_absolute_error": ("Mean error (MAE)", "in the target's unit: lower is better"),
    "neg_mean_squared_error": ("Mean squared error", "lower is better"),
    "neg_log_loss": ("Log loss", "how far the probabilities are from what happened: 0 is perfect"),
    "neg_brier_score": ("Brier score", "the mean squared error of the probabilities: 0 is perfect"),
}


def model_name(name: str) -> str:
    """Return the plain name of a candidate, or of a member of the ensemble."""
    if name in _MODELS:
        return _MODELS[name]
    learner, _, sensor = name.partition("_without_")
    plain = learner.replace("subset_", "sub-set_").replace("_", " ").capitalize()
    plain = plain.replace(" recent", " with recent history").replace(" slow", " with long history")
    return f"{plain} without {sensor}" if sensor else plain


def metric_name(metric: str) -> str:
    return _METRICS[metric][0] if metric in _METRICS else metric.removeprefix("neg_")


def metric_meaning(metric: str) -> str:
    if metric in _METRICS:
        return _METRICS[metric][1]
    return "lower is better" if metric.startswith("neg_") else "higher is better"


def metric_value(metric: str, score: float | None) -> float | None:
    """Return a score as people quote it. scikit-learn makes errors negative, so that higher is always better."""
    return -score if score and metric.startswith("neg_") else score
