"""Fitting a model's safeguards, once the model itself is fitted."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from salvage.core.keys import RowKey
from salvage.core.parts import IngestedTable
from salvage.core.tables import Column, Flags, Floats, observed_flags, row_count
from salvage.dataset import Dataset
from salvage.scoring.readings import MachineTimes, watched_sensors, with_gaps
from salvage.scoring.references import fit_references
from salvage.scoring.uncertainty import GapTrials, fit_calibration, fit_intervals
from salvage.store.safeguards import Safeguards
from salvage.training.features import encode_target
from salvage.training.model import FittedModel

_HIDDEN_SHARES = (0.15, 0.3, 0.5, 0.7, 0.9)
_HIDDEN_SENSORS = 2
"""So many of the main sensors are also hidden throughout, one at a time, as if they had died."""
_TRIAL_CELLS = 100_000
_TRIAL_ROWS = (500, 2_000)
_TRIAL_STRETCHES = 20
"""Rows are tried in stretches, which share the earlier rows that they need."""
_MIN_TRIAL_ROWS = 10


def fit_safeguards(
    model: FittedModel, table: IngestedTable, dataset: Dataset, key: RowKey, folds: Sequence[tuple[FittedModel, Flags]]
) -> Safeguards:
    """Learn the sensors' ordinary readings, and how the errors grow with the gaps.

    Each fold is a model, and the labelled rows of the table that it has not learnt from.
    """
    roles = table.read(list(dict.fromkeys([*key.time, str(dataset.target)])))
    labels = roles[dataset.target]
    is_labelled = observed_flags(labels)
    # Rows after the last label taught the model nothing, and may hold a fault that has begun already.
    times = MachineTimes.of([dict(zip(roles.column_names, roles.columns, strict=True))], [], key.time).times
    last_label = np.nan_to_num(times[is_labelled], nan=-np.inf).max()
    safeguards = fit_references(model, table, key, is_labelled | ~(times > last_label))

    tried = _thinned(folds, int(np.clip(_TRIAL_CELLS // len(model.features), *_TRIAL_ROWS)))
    if sum(rows.sum() for _, rows in tried) >= _MIN_TRIAL_ROWS:
        trials = _hide_cells(model, table, encode_target(labels, model.classes), tried)
        if model.classes:
            safeguards.calibration = fit_calibration(trials, model.reliance, model.metric.shares)
        else:
            safeguards.intervals = fit_intervals(trials, model.reliance)
    return safeguards


def _thinned(folds: Sequence[tuple[FittedModel, Flags]], limit: int) -> list[tuple[FittedModel, Flags]]:
    stride = max(1.0, sum(int(rows.sum()) for _, rows in folds) / limit)
    stretch = limit // _TRIAL_STRETCHES
    return [(model, rows & ((np.cumsum(rows) - 1) % (stretch * stride) < stretch)) for model, rows in folds]


def _hide_cells(
    model: FittedModel, table: IngestedTable, target: Floats, folds: Sequence[tuple[FittedModel, Flags]]
) -> GapTrials:
    random = np.random.default_rng(0)

    def hide(columns: Mapping[Any, Column], shares: Floats) -> dict[Any, Column]:
        return with_gaps(columns, model.features, random.random((row_count(columns), len(shares))) < shares)

    rows = []
    answers = []
    missing = []
    for fold_model, wanted in folds:
        for window in fold_model.windows(table, wanted):
            rounds = []
            for shares in _rounds(model.reliance):
                history = hide(window.history, shares) if window.history else None
                rounds.append(fold_model.answer(hide(window.columns, shares), window.own, history))
            rows.append(window.rows)
            answers.append(np.stack([answered.values for answered in rounds]))
            missing.append(np.stack([answered.missing for answered in rounds]))
    return GapTrials(target[np.concatenate(rows)], np.concatenate(answers, axis=1), np.concatenate(missing, axis=1))


def _rounds(reliance: Floats) -> Iterator[Floats]:
    """Yield, for each round, the share of each feature's cells to hide."""
    for share in (0, *_HIDDEN_SHARES):
        yield np.full(len(reliance), share)
    for position in watched_sensors(reliance)[:_HIDDEN_SENSORS]:
        yield (np.arange(len(reliance)) == position).astype(float)
