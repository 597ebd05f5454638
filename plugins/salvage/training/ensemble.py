"""The model that is served: unlike learners, blended by their answers on rows that they have not learnt from."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np

from salvage.core.rows import Rows
from salvage.core.tables import Flags
from salvage.training.blending import ABSENT, Votes, first_blend, sample_by_class, tune
from salvage.training.data import TrainingData
from salvage.training.features import Columns, Matrix
from salvage.training.filling import fills_gaps
from salvage.training.learners import FitError
from salvage.training.members import Fitter, Recipe
from salvage.training.predictor import Blend, Fallback, Member, Predictor, lacks
from salvage.training.recipes import (
    PLAIN,
    backup_recipes,
    derived_columns,
    member_recipes,
    quick_recipes,
    winning_views,
)
from salvage.training.reliance import measure_reliance

_KEY_RELIANCE = 0.15
"""A sensor with this share of the reliance gets members that do without it. The main sensor always does."""
_KEY_SENSORS = 3
_SERIES_ROWS_EACH = 3
"""Neighbours in a series err together, so this many count as one in weighing the members."""
_HIDDEN_ROWS = 300
"""Of each fold, to tune a fallback on."""
_FEWEST_TUNED_ROWS = 20
_IDLE_WEIGHT = 0.04
"""A member that never has this much say is dropped."""


@dataclass
class Ensemble:
    """Its predictors read all the columns of `TrainingData.inputs`."""

    stored_as = "ensemble"

    recipes: list[Recipe]
    served: Predictor
    """Fitted on all rows."""
    folds: list[Predictor]
    """Neither the members nor the blends of each have seen the labels of its fold."""
    reliance: Matrix

    @classmethod
    def load(cls, data: TrainingData) -> Self:
        return data.fitted("ensemble", cls, Recipe)


@dataclass(frozen=True)
class _Fits:
    recipe: Recipe
    folds: list[Member]
    served: Member


@dataclass(frozen=True)
class _Outage:
    """What a fallback is for."""

    absent: list[Columns]
    """The columns whose absence calls for it."""
    hidden: Columns
    """Those that are hidden to tune it."""
    backups: list[str]
    """The names of the members that are there for it."""


def fit_ensemble(fitter: Fitter) -> Ensemble:
    data = fitter.data
    views = winning_views(fitter)
    basic = quick_recipes(data, PLAIN, views[PLAIN])
    fits = _fit_all(fitter, member_recipes(data, views))
    if not fits:
        fitter.in_folds(basic[-1])  # it raises the estimator's own reason
        raise FitError("no sub-set has enough rows to learn from")
    votes = _votes(data, fits)
    blend = tune(first_blend(np.array([fit.recipe.strength for fit in fits]), data.target, data.classes), votes)

    # The basic members stay even if they are idle, as they answer the rows that no other can.
    most_say = blend.weights(votes.lacking, votes.is_blocked).max(axis=0)
    is_kept = most_say >= min(_IDLE_WEIGHT, most_say.max())
    is_kept |= np.isin([fit.recipe.name for fit in fits], [recipe.name for recipe in basic])
    fits = list(compress(fits, is_kept))
    blend = replace(blend, strengths=blend.strengths[is_kept])
    reliance = measure_reliance(data, _predictor(data, [fit.served for fit in fits], blend))

    used = np.unique(np.concatenate(list(views.values())))
    means = np.intersect1d(used, derived_columns(data, {"mean"}))
    outages = []
    recipes = []
    for sensor, reading in _key_sensors(data, used, reliance):
        without = backup_recipes(data, views, sensor)
        recipes += without
        names = [recipe.name for recipe in without]
        own = used[data.sensor_of[used] == sensor]
        if len(means):
            outages.append(_Outage([reading, means], np.union1d(own, means), names))
        outages.append(_Outage([reading], own, names))
    if len(means):
        outages.append(_Outage([means], means, []))
    backups = _fit_all(fitter, recipes)
    served, *folds = _blended(data, fits, backups, outages)
    return Ensemble([fit.recipe for fit in fits + backups], served, folds, reliance)


def refit(fitter: Fitter, ensemble: Ensemble, allowed: Flags) -> Predictor:
    """Return the served predictor with its members fitted on these rows alone."""
    return replace(ensemble.served, members=[fitter.fit(recipe, allowed) for recipe in ensemble.recipes])


def predict_rows(data: TrainingData, predictor: Predictor, rows: Rows) -> Matrix:
    """Answer these training rows as they are judged."""
    inputs, filled = _inputs(data, predictor, rows)
    return predictor.answer(inputs, filled, predictor.weights(np.isnan(inputs)))


def out_of_fold(data: TrainingData, predictors: list[Predictor]) -> Matrix:
    """Return each fold's answers, for the rows of `data.judged`."""
    return np.vstack([predict_rows(data, predictor, data.fold_rows(fold)) for fold, predictor in enumerate(predictors)])


def _predictor(data: TrainingData, members: list[Member], blend: Blend | None = None) -> Predictor:
    fillable = len(data.encoder.names) if fills_gaps(data.attempt.dataset) else 0
    return Predictor(members, data.classes, blend, fillable)


def _inputs(
    data: TrainingData, predictor: Predictor, rows: Rows, hidden: Columns | None = None
) -> tuple[Matrix, Matrix]:
    inputs = data.as_judged(rows, hidden)
    return inputs, data.as_judged(rows, hidden, filled=True) if predictor.fillable else inputs


def _fit_all(fitter: Fitter, recipes: list[Recipe]) -> list[_Fits]:
    """Leave out those that cannot be fitted, and those that repeat an earlier one."""
    fitter.prefetch(recipes)
    fits: list[_Fits] = []
    for recipe in recipes:
        with suppress(FitError):
            served = fitter.fit(recipe, np.ones(len(fitter.data.target), bool))
            if all(fit.served.estimator is not served.estimator for fit in fits):
                fits.append(_Fits(recipe, fitter.in_folds(recipe), served))
    return fits


def _key_sensors(data: TrainingData, used: Columns, reliance: Matrix) -> Iterator[tuple[int, Columns]]:
    """Yield each sensor that needs a fallback, with the column that holds its present reading."""
    for sensor in np.argsort(-reliance, kind="stable")[:_KEY_SENSORS]:
        latest = np.intersect1d(used[data.sensor_of[used] == sensor], derived_columns(data, {"latest"}))
        reading = latest if len(latest) else np.array([sensor])
        # The members have learnt to do without a sensor that is mostly missing.
        if reliance[sensor] >= min(_KEY_RELIANCE, reliance.max()) and np.isnan(data.inputs[:, reading]).mean() < 0.5:
            yield int(sensor), reading


def _votes(data: TrainingData, fits: list[_Fits], hidden: Columns | None = None) -> Votes:
    """Return the out-of-fold votes on all judged rows, or on a sample of them with some columns hidden."""
    parts = []
    for fold in range(len(data.folds.learns)):
        rows = data.fold_rows(fold)
        weight = np.ones(len(rows))
        if hidden is not None:
            kept, weight = sample_by_class(data.target[rows] if data.classes else np.zeros(len(rows)), _HIDDEN_ROWS)
            rows = rows[kept]
        predictor = _predictor(data, [fit.folds[fold] for fit in fits])
        inputs, filled = _inputs(data, predictor, rows, hidden)
        parts.append(replace(Votes.of(predictor, inputs, filled, data.target[rows], fold), weight=weight))
    votes = Votes.stack(parts)
    return replace(votes, weight=votes.weight / _SERIES_ROWS_EACH) if data.folds.is_forward else votes


def _blended(data: TrainingData, usual: list[_Fits], backups: list[_Fits], outages: list[_Outage]) -> list[Predictor]:
    """Return the served predictor, and then each fold's."""
    fits = usual + backups
    votes = _votes(data, fits)
    strengths = np.array([fit.recipe.strength for fit in fits])
    is_backup = np.arange(len(fits)) >= len(usual)
    missing = np.isnan(data.as_judged(data.judged))
    tunings = []
    rest = np.ones(len(votes), bool)
    for outage in outages:
        natural = rest & lacks(missing, outage.absent)
        rest &= ~natural
        imposed = _votes(data, fits, outage.hidden)
        # Rows that lack a sensor by themselves may differ from the others, so they get up to half of the say.
        weight = imposed.weight.sum() / (natural.sum() + _FEWEST_TUNED_ROWS)
        own = replace(votes[natural], weight=np.full(natural.sum(), weight))
        reads_hidden = np.array([np.isin(fit.served.columns, outage.hidden).any() for fit in fits])
        needs_values = np.array([not fit.served.takes_gaps for fit in fits])
        is_for_it = np.isin([fit.recipe.name for fit in fits], outage.backups)
        is_out = np.where(is_backup, reads_hidden | ~is_for_it, reads_hidden & needs_values)
        start = np.where(is_out, ABSENT, np.where(reads_hidden, strengths, 0))
        tunings.append((start, Votes.stack([imposed, own])))
    tunings.append((np.where(is_backup, ABSENT, strengths), votes[rest] if rest.sum() >= _FEWEST_TUNED_ROWS else votes))

    predictors = []
    for fold in [None, *range(len(data.folds.learns))]:
        learnt = data.target if fold is None else data.target[data.folds.learns[fold]]
        blends = [
            tune(first_blend(start, learnt, data.classes), tuning[known_to(data, fold, tuning.fold)])
            for start, tuning in tunings
        ]
        members = [fit.served if fold is None else fit.folds[fold] for fit in fits]
        fallbacks = [Fallback(outage.absent, blend) for outage, blend in zip(outages, blends, strict=False)]
        predictors.append(replace(_predictor(data, members, blends[-1]), fallbacks=fallbacks))
    return predictors


def known_to(data: TrainingData, fold: int | None, folds: Rows) -> Flags:
    """Flag the folds whose results this fold's model may be tuned on. The served model, None, may use all."""
    if fold is None:
        return np.ones(len(folds), bool)
    return folds < fold if data.folds.is_forward else folds != fold
