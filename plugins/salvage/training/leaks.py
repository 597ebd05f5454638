"""Finding a column that gives the target away, as one does that is filled in only once the outcome is known."""

import numpy as np
from scipy.stats import rankdata
from sklearn.tree import DecisionTreeClassifier

from salvage.store.training_records import Leak
from salvage.training.data import TrainingData
from salvage.training.features import Matrix

_SUSPECTS = 10
"""Only the columns that the model relies on most are looked at."""
_FEWEST_ROWS = 30
_FEWEST_CLASS_ROWS = 10
_NEAR_COPY = 0.999
"""The squared rank correlation. A good sensor of the same quantity stays below it."""
_ERRORS_LEFT = 0.02
"""Of those that guessing makes."""
_AT_REST = 0.998
_MOVED = 0.5


def find_leaks(data: TrainingData, reliance: dict[str, float]) -> list[Leak]:
    accepted = data.attempt.dataset.training.accept
    suspects = sorted((name for name in reliance if name not in accepted), key=lambda name: -reliance[name])
    leaks = []
    for name in suspects[:_SUSPECTS]:
        at = data.encoder.position[name]
        values = data.inputs[:, at]
        if data.classes:
            labels = data.target.astype(int)
            evidence = _marks_a_class(values, labels, data) or _tells_classes(values, labels, data.is_category[at])
        else:
            evidence = None if data.is_category[at] else _copies(values, data.target)
        if evidence:
            leaks.append(Leak(column=name, evidence=evidence))
    return leaks


def _marks_a_class(values: Matrix, labels: np.ndarray, data: TrainingData) -> str | None:
    """One value, or a gap, in every row of the commoner class, and something else in most rows of the rarer."""
    counts = np.bincount(labels)
    if len(counts) != 2 or counts.min() < _FEWEST_CLASS_ROWS or counts.max() < _FEWEST_ROWS:
        return None
    is_common = labels == counts.argmax()
    states = np.where(np.isnan(values), np.inf, values)
    # Gaps among the usual value are just gaps, unless the column is nothing else there.
    is_counted = ~np.isnan(values) if np.isnan(values[is_common]).mean() < _AT_REST else np.ones(len(values), bool)
    distinct, rows = np.unique(states[is_common & is_counted], return_counts=True)
    moved = ((states != distinct[rows.argmax()]) & is_counted & ~is_common).sum()
    if rows.max() < max(_FEWEST_ROWS, _AT_REST * rows.sum()) or moved < max(_FEWEST_CLASS_ROWS, _MOVED * counts.min()):
        return None
    usual = "is empty" if np.isinf(distinct[rows.argmax()]) else "has one value"
    common, rare = (data.plan.classes[at] for at in (counts.argmax(), 1 - counts.argmax()))
    return (
        f"it {usual} where the target is {common!r}, and differs in {moved:,} of the {counts.min():,} rows of {rare!r}"
    )


def _tells_classes(values: Matrix, labels: np.ndarray, is_category: bool) -> str | None:
    """A few ranges or levels, a gap among them, tell the class in all rows, or in all that have a value."""
    for rows in np.ones(len(values), bool), ~np.isnan(values):
        counts = np.bincount(labels[rows], minlength=1)
        guessing_errors = rows.sum() - counts.max()
        # A column that only a few rows have cannot carry the model.
        if rows.sum() < max(_FEWEST_ROWS, len(rows) / 2) or guessing_errors < _FEWEST_CLASS_ROWS:
            continue
        leaves = len(np.unique(values)) if is_category else len(counts) + 1
        tree = DecisionTreeClassifier(max_leaf_nodes=max(2, leaves), min_samples_leaf=3, random_state=0)
        errors = (tree.fit(values[rows, None], labels[rows]).predict(values[rows, None]) != labels[rows]).sum()
        if errors <= _ERRORS_LEFT * guessing_errors:
            return f"it alone tells the class of {rows.sum() - errors:,} of {rows.sum():,} rows"
    return None


def _copies(values: Matrix, target: Matrix) -> str | None:
    rows = ~np.isnan(values)
    if rows.sum() < _FEWEST_ROWS or not np.ptp(values[rows]) or not np.ptp(target[rows]):
        return None
    correlation = np.corrcoef(rankdata(values[rows]), rankdata(target[rows]))[0, 1]
    return f"its rank correlation with the target is {correlation:.4f}" if correlation**2 >= _NEAR_COPY else None
