"""Fitting one candidate in every fold, and saving its answers for the rows that each fold judges."""

import numpy as np

from salvage.core.records import Record
from salvage.store.training_records import Candidate, Entry
from salvage.training.alarms import with_alarm_share
from salvage.training.assembly import assemble, choose_correction
from salvage.training.ensemble import fit_ensemble, out_of_fold
from salvage.training.filling import fit_imputer
from salvage.training.learners import FitError, Learner
from salvage.training.members import Fitter, Recipe
from salvage.training.predictor import Predictor


class Fitted(Record):
    stored_as = "fitted"

    entries: list[Entry]
    """Not yet scored."""


def fit(fitter: Fitter, candidate: Candidate) -> Fitted:
    try:
        entry = _fit_ensemble(fitter) if candidate.kind == "ensemble" else _fit_alone(fitter, candidate)
    except FitError as error:
        entry = Entry(
            name=candidate.name,
            kind=candidate.kind,
            rows=0,
            columns=len(candidate.columns),
            members=0,
            barred=str(error),
        )
    return Fitted(entries=[entry])


def _fit_alone(fitter: Fitter, candidate: Candidate) -> Entry:
    """A sub-set or a baseline is one estimator. It is there for comparison, so it is not fitted on all rows."""
    data = fitter.data
    columns = data.encoder.positions(candidate.columns)
    learner: Learner = "named" if data.attempt.dataset.training.estimator else "boosting"
    recipe = Recipe(candidate.name, learner, columns, "filled" if candidate.name == "impute_everything" else "complete")
    if candidate.name == "nan_native_boosting":
        recipe = Recipe(candidate.name, "boosting", columns)
    fitter.prefetch([recipe], served=False)
    predictors = [
        Predictor([member], data.classes, None, len(data.encoder.names)) for member in fitter.in_folds(recipe)
    ]
    data.save_arrays(**{candidate.name: out_of_fold(data, predictors)})
    rows = len(data.target)
    if recipe.rows == "complete":
        rows = data.is_observed[:, columns].all(axis=1).sum()
    dead = [sensor for sensor in data.plan.dead if sensor in candidate.columns]
    return Entry(name=candidate.name, kind=candidate.kind, rows=rows, columns=len(columns), dead=dead)


def _fit_ensemble(fitter: Fitter) -> Entry:
    data = fitter.data
    dataset = data.attempt.dataset
    ensemble = fit_ensemble(fitter)
    corrections, answers = choose_correction(data, ensemble, out_of_fold(data, ensemble.folds))
    metric = with_alarm_share(data.fitted("metric"), dataset.training, answers)
    imputer = None
    if ensemble.served.fillable:
        imputer = fit_imputer(dataset, data.table, data.encoder.names, np.ones(data.table.rows, bool), causal=True)
    model = assemble(data, ensemble, ensemble.served, metric=metric, imputer=imputer, correction=corrections[0])
    data.save_fitted(model=model, ensemble=ensemble, fold_corrections=corrections[1:])
    data.save_arrays(ensemble=answers)
    members = model.predictor.members
    return Entry(
        name="ensemble",
        kind="ensemble",
        rows=max(member.rows for member in members),
        columns=len(model.features),
        members=len(members),
    )
