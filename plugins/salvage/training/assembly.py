"""Turning the fitted ensemble into models that answer tables."""

from dataclasses import replace
from datetime import timedelta

import numpy as np

from salvage.core.rows import Rows
from salvage.core.tables import Flags
from salvage.impute import Imputer
from salvage.training.correction import Correction, Points, correction_options
from salvage.training.data import TrainingData
from salvage.training.ensemble import Ensemble, known_to, predict_rows
from salvage.training.features import Columns, Matrix
from salvage.training.metrics import Metric
from salvage.training.model import FittedModel
from salvage.training.predictor import Predictor

_CHOOSING_ROWS = 400
"""Of each fold, to choose a correction on."""
_CLEAR_GAIN = 0.98


def assemble(
    data: TrainingData,
    ensemble: Ensemble,
    predictor: Predictor,
    *,
    metric: Metric,
    imputer: Imputer | None,
    correction: Correction | None,
) -> FittedModel:
    """Return a model with only the columns that the ensemble reads, in its folds or as served."""
    columns = _columns(data, [predictor, ensemble.served, *ensemble.folds])
    width = len(data.encoder.names)
    sensors = columns[columns < width]
    encoder = data.encoder.select(sensors)
    reliance = ensemble.reliance[sensors]
    return FittedModel(
        encoder=encoder,
        imputer=imputer,
        predictor=predictor.reading(columns, len(sensors) if predictor.fillable else 0),
        metric=metric,
        classes=data.plan.classes,
        reliance=reliance if reliance.any() else np.full(len(sensors), 1 / len(sensors)),
        imputation_error=np.array([data.imputation_errors.get(name, 1.0) for name in encoder.names]),
        clock=data.fitted("clock"),
        derived=[data.derived[at - width] for at in columns[columns >= width]],
        correction=correction,
    )


def fold_models(data: TrainingData, served: FittedModel) -> list[tuple[FittedModel, Flags]]:
    """Return each fold's model, with the rows of the table that it is judged on."""
    ensemble = Ensemble.load(data)
    imputer = data.fitted("imputer") if served.imputer else None
    return [
        (
            assemble(data, ensemble, predictor, metric=served.metric, imputer=imputer, correction=correction),
            data.table_flags(data.fold_rows(fold)),
        )
        for fold, (predictor, correction) in enumerate(
            zip(ensemble.folds, data.fitted("fold_corrections"), strict=True)
        )
    ]


def _columns(data: TrainingData, predictors: list[Predictor]) -> Columns:
    read = [member.columns for predictor in predictors for member in predictor.members]
    read += [columns for fallback in predictors[0].fallbacks for columns in fallback.absent]
    columns = np.unique(np.concatenate(read))
    return np.setdiff1d(np.union1d(columns, data.sensor_of[columns]), [-1])


def choose_correction(
    data: TrainingData, ensemble: Ensemble, answers: Matrix
) -> tuple[list[Correction | None], Matrix]:
    """Return the served model's correction and then each fold's, and the corrected out-of-fold answers.

    There is none unless it wins on the forward folds. Rows that repeat one label would be corrected from their own.
    """
    dataset = data.attempt.dataset
    folds = data.folds
    none: list[Correction | None] = [None] * (1 + len(folds.learns))
    if dataset.training.label_delay is None or data.classes or folds.shares_labels or not folds.is_forward:
        return none, answers
    everywhere = Points(data.array("places"), data.array("depth"), folds.start, np.zeros(len(data.target)))
    ordered = everywhere[np.argsort(everywhere.places)]
    steps = np.diff(ordered.times)[np.diff(ordered.places) <= ordered.depth[1:]]
    if not (steps > 0).any():
        return none, answers
    delay = dataset.training.label_delay / timedelta(microseconds=1)
    options = correction_options(str(dataset.target), delay, np.median(steps[steps > 0]), data.fitted("clock").step)

    trials = [_known_labels(data, everywhere, fold, one, options[0].reach) for fold, one in enumerate(ensemble.folds)]
    errors = np.empty((len(options), len(trials)))
    for fold, (points, known) in enumerate(trials):
        rows = data.fold_rows(fold)
        rows = rows[:: 1 + len(rows) // _CHOOSING_ROWS]
        for at, option in enumerate(options):
            shifted = points.answers[rows] + option.shifts(points[rows], points[known], data.target[known])
            errors[at, fold] = ((shifted - data.target[rows]) ** 2).mean()
    numbers = np.arange(len(trials))
    chosen = [
        options[errors[:, known_to(data, fold, numbers)].sum(axis=1).argmin()] for fold in [None, *range(len(trials))]
    ]
    shifts = [
        chosen[1 + fold].shifts(points[data.fold_rows(fold)], points[known], data.target[known])
        for fold, (points, known) in enumerate(trials)
    ]
    corrected = answers + np.concatenate(shifts)[:, None]
    target = data.target[data.judged, None]
    if ((corrected - target) ** 2).sum() >= _CLEAR_GAIN * ((answers - target) ** 2).sum():
        return none, answers
    return [*chosen], corrected


def _known_labels(
    data: TrainingData, everywhere: Points, fold: int, predictor: Predictor, reach: int
) -> tuple[Points, Rows]:
    """Return the points with this fold's answers, and the rows whose labels its rows may use, in series order."""
    own = np.sort(everywhere.places[data.fold_rows(fold)])
    following = np.searchsorted(own, everywhere.places)
    distance = own[following.clip(max=len(own) - 1)] - everywhere.places
    known = np.flatnonzero((distance >= 0) & (distance <= reach))
    known = known[np.argsort(everywhere.places[known])]
    answers = np.zeros(len(data.target))
    answers[known] = predict_rows(data, predictor, known)[:, 0]
    return replace(everywhere, answers=answers), known
