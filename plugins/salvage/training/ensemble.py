"""The model that is served: unlike learners, blended by their answers on rows that they have not learnt from."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from salvage.core.rows import Rows
from salvage.core.tables import Flags
from salvage.training.blending import ABSENT, Votes, first_blend, tune
from salvage.training.data import TrainingData
from salvage.training.features import Columns, Matrix
from salvage.training.learners import FitError, Learner
from salvage.training.members import NAMED_SUBSETS, Fitter, Recipe
from salvage.training.predictor import Blend, Fallback, Member, Predictor
from salvage.training.reliance import measure_reliance
from salvage.training.trailing import WINDOWS

_PLAIN = ""
"""The view that has the features alone."""
_CLEAR_GAIN = 0.98
"""Trailing statistics are kept if they bring the squared error below this share of that without them..."""
_NEAR_BEST = 1.25
"""...and within this factor of the best."""
_KEY_RELIANCE = 0.15
"""A sensor with this share of the reliance gets members that do without it. The main sensor always does."""
_KEY_SENSORS = 3
_SMALL_ROWS = 1_000
"""A small table gets more members: they are quick to fit, and each errs much by chance."""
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
    strength: float


def fit_ensemble(fitter: Fitter) -> Ensemble:
    data = fitter.data
    views = _winning_views(fitter)
    fits = _fit_all(fitter, _recipes(data, views))
    if not fits:
        fitter.in_folds(_probes(data, _PLAIN, views[_PLAIN])[-1])  # it raises the estimator's own reason
        raise FitError("no sub-set has enough rows to learn from")
    votes = _votes(data, fits)
    start = first_blend(np.array([fit.strength for fit in fits]), data.target, data.classes)
    blend = tune(start, votes)
    fits = _without_idle(fits, blend.weights(votes.lacking, votes.is_blocked).max(axis=0), views)
    votes = _votes(data, fits)
    start = first_blend(np.array([fit.strength for fit in fits]), data.target, data.classes)
    reliance = measure_reliance(data, _predictor(data, [fit.served for fit in fits], tune(start, votes)))

    # Each case is what a fallback is for: the columns whose absence calls for it, and those hidden to tune it.
    usual = len(fits)
    cases: list[tuple[list[Columns], Columns]] = []
    used = np.unique(np.concatenate(list(views.values())))
    means = np.intersect1d(used, _derived_columns(data, {"mean"}))
    for sensor in np.argsort(-reliance, kind="stable")[:_KEY_SENSORS]:
        own = used[data.sensor_of[used] == sensor]
        reading = np.intersect1d(own, _derived_columns(data, {"latest"}))
        reading = reading if len(reading) else np.array([sensor])
        # A sensor that is mostly missing needs no fallback, as the members have learnt to do without it.
        is_key = reliance[sensor] >= min(_KEY_RELIANCE, reliance.max())
        if is_key and np.isnan(data.inputs[:, reading]).mean() < 0.5:
            fits += _fit_all(fitter, _backup_recipes(data, views, sensor))
            cases += [([reading, means], np.union1d(own, means))] if len(means) else []
            cases.append(([reading], own))
    cases += [([means], means)] if len(means) else []
    if len(fits) > usual:
        votes = _votes(data, fits)
    served, *folds = _blended(data, fits, usual, votes, cases)
    return Ensemble([fit.recipe for fit in fits], served, folds, reliance)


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


def fills_gaps(data: TrainingData) -> bool:
    """Whether members get filled rows. The default learners do without, unless the user has chosen how to fill."""
    dataset = data.attempt.dataset
    return bool(dataset.training.estimator) or dataset.imputation.method != "auto"


def _predictor(data: TrainingData, members: list[Member], blend: Blend | None = None) -> Predictor:
    return Predictor(members, data.classes, blend, len(data.encoder.names) if fills_gaps(data) else 0)


def _inputs(
    data: TrainingData, predictor: Predictor, rows: Rows, hidden: Columns | None = None
) -> tuple[Matrix, Matrix]:
    inputs = data.as_judged(rows, hidden)
    return inputs, data.as_judged(rows, hidden, filled=True) if predictor.fillable else inputs


def _derived_columns(data: TrainingData, kinds: set[str], windows: list[tuple[int, int]] | None = None) -> Columns:
    is_wanted = [
        column.kind in kinds and (windows is None or (column.lag, column.length) in windows) for column in data.derived
    ]
    return len(data.encoder.names) + np.flatnonzero(is_wanted)


def _winning_views(fitter: Fitter) -> dict[str, Columns]:
    """Return the sets of columns to learn from, best first: the features alone, and with each kind of history."""
    data = fitter.data
    plain = data.encoder.positions(data.plan.candidates[0].columns)
    views = {_PLAIN: plain}
    always = _derived_columns(data, {"latest", "sine", "cosine", "weekday"})
    for name, windows in WINDOWS.items():
        columns = np.union1d(plain, np.union1d(always, _derived_columns(data, {"mean"}, windows)))
        if not any(np.array_equal(columns, other) for other in views.values()):
            views[name] = columns
    if len(views) == 1:
        return views
    fitter.prefetch([recipe for view in views.items() for recipe in _probes(data, *view)], served=False)
    errors = {name: _probe_error(fitter, name, columns) for name, columns in views.items()}
    limit = min(_CLEAR_GAIN * errors[_PLAIN], _NEAR_BEST * min(errors.values()))
    return {
        name: views[name] for name in sorted(errors, key=errors.__getitem__) if name == _PLAIN or errors[name] < limit
    }


def _probe_error(fitter: Fitter, view: str, columns: Columns) -> float:
    """Return the out-of-fold squared error of a view's quickest members, alone or averaged, whichever is least."""
    data = fitter.data
    answers = []
    for recipe in _probes(data, view, columns):
        with suppress(FitError):
            members = fitter.in_folds(recipe)
            answers.append(_answers_or_guess(data, members))
    if not answers:
        return np.inf
    target = data.target[data.judged]
    truth = np.eye(data.classes)[target.astype(int)] if data.classes else target[:, None]
    return min(((given - truth) ** 2).mean() for given in [*answers, np.mean(answers, axis=0)])


def _answers_or_guess(data: TrainingData, members: list[Member]) -> Matrix:
    """A member that needs complete rows cannot answer one that lacks its history, so it guesses there."""
    parts = []
    for fold, member in enumerate(members):
        inputs = data.as_judged(data.fold_rows(fold), filled=not member.takes_gaps)
        rows = member.takes_gaps | ~np.isnan(inputs[:, member.columns]).any(axis=1)
        answers = np.tile(data.plan.class_shares or data.target[data.folds.learns[fold]].mean(), (len(inputs), 1))
        if rows.any():
            answers[rows] = member.predict(inputs[rows], data.classes)
        parts.append(answers)
    return np.vstack(parts)


def _recipe(learner: Learner, view: str, columns: Columns, subset: int | None = None) -> Recipe:
    """Return the recipe for all rows, or for one of the covering sub-sets."""
    name = {"named": "all_rows" if subset is None else "member"}.get(learner, learner)
    name += "" if subset is None else f"_{subset + 1}"
    name += f"_{view}" if view else ""
    return Recipe(name, learner, columns, "all" if subset is None else "covering", subset or 0)


def _probes(data: TrainingData, view: str, columns: Columns) -> list[Recipe]:
    if data.attempt.dataset.training.estimator:
        return [_recipe("named", view, columns), _recipe("named", view, columns, 0)]
    return [_recipe("linear", view, columns, 0), _recipe("boosting", view, columns)]


def _recipes(data: TrainingData, views: dict[str, Columns]) -> list[tuple[Recipe, float]]:
    """Return each member's recipe, and its strength before any vote is known."""
    is_named = bool(data.attempt.dataset.training.estimator)
    is_small = len(data.target) <= _SMALL_ROWS
    recipes: list[tuple[Recipe, float]] = []
    for view, columns in views.items():
        # Where history wins, the members without it are there for the rows that have none.
        is_main = view != _PLAIN or len(views) == 1
        strength = 0.0 if is_main else -1.0
        recipes += [(recipe, strength) for recipe in _probes(data, view, columns)]
        if is_named and view == _PLAIN:
            recipes += [(_recipe("named", view, columns, at), -0.5) for at in range(1, NAMED_SUBSETS)]
        elif not is_named and (is_main or is_small):
            recipes += [(_recipe("forest", view, columns), strength), (_recipe("kernel", view, columns, 0), strength)]
            if is_small or len(views) == 1:
                recipes.append((_recipe("local_kernel", view, columns, 0), strength))
    if len(views) == 1 and not is_named:
        recipes.append((_recipe("shallow_boosting", _PLAIN, views[_PLAIN]), -0.5))
        recipes += [(_recipe(learner, _PLAIN, views[_PLAIN], 1), -0.5) for learner in ("linear", "local_kernel")]
    for candidate in data.plan.candidates:
        if candidate.kind == "subset" and not candidate.chosen_by_labels:
            columns = np.intersect1d(data.encoder.positions(candidate.columns), views[_PLAIN])
            recipe = Recipe(candidate.name, "named" if is_named else "boosting", columns, "complete")
            recipes.append((recipe, -0.5 if is_named else -1.5))
    return recipes


def _backup_recipes(data: TrainingData, views: dict[str, Columns], sensor: int) -> list[tuple[Recipe, float]]:
    """Return members that learn without this sensor. The default linear members can do without any already."""
    recipes = []
    for view in dict.fromkeys([next(iter(views)), _PLAIN]):
        columns = views[view][data.sensor_of[views[view]] != sensor]
        for recipe in _probes(data, view, columns):
            if recipe.learner != "linear":
                name = f"{recipe.name}_without_{data.encoder.names[sensor]}"
                recipes.append((replace(recipe, name=name), 0.0))
    return recipes


def _fit_all(fitter: Fitter, recipes: list[tuple[Recipe, float]]) -> list[_Fits]:
    """Leave out those that cannot be fitted, and those that repeat an earlier one."""
    fitter.prefetch([recipe for recipe, _ in recipes])
    fits: list[_Fits] = []
    for recipe, strength in recipes:
        with suppress(FitError):
            served = fitter.fit(recipe, np.ones(len(fitter.data.target), bool))
            if all(fit.served.estimator is not served.estimator for fit in fits):
                fits.append(_Fits(recipe, fitter.in_folds(recipe), served, strength))
    return fits


def _without_idle(fits: list[_Fits], weights: Matrix, views: dict[str, Columns]) -> list[_Fits]:
    """The members on all the plain features stay, as they answer the rows that no other can."""
    return [
        fit
        for fit, weight in zip(fits, weights, strict=True)
        if weight >= min(_IDLE_WEIGHT, weights.max())
        or (
            fit.recipe.columns is views[_PLAIN]
            and not fit.recipe.subset
            and fit.recipe.learner in ("boosting", "linear", "named")
        )
    ]


def _votes(data: TrainingData, fits: list[_Fits], hidden: Columns | None = None) -> Votes:
    """Return the out-of-fold votes on all judged rows, or on a sample of them with some columns hidden."""
    parts = []
    for fold in range(len(data.folds.learns)):
        rows = data.fold_rows(fold)
        weight = np.ones(len(rows))
        if hidden is not None:
            rows, weight = _sample(data, rows)
        predictor = _predictor(data, [fit.folds[fold] for fit in fits])
        inputs, filled = _inputs(data, predictor, rows, hidden)
        parts.append(replace(Votes.of(predictor, inputs, filled, data.target[rows], fold), weight=weight))
    votes = Votes.stack(parts)
    return replace(votes, weight=votes.weight / _SERIES_ROWS_EACH) if data.folds.is_forward else votes


def _sample(data: TrainingData, rows: Rows) -> tuple[Rows, Matrix]:
    """Return some of these rows, with as many of each class as there are room for, and how many each stands for."""
    labels = data.target[rows].astype(int) if data.classes else np.zeros(len(rows), int)
    counts = np.bincount(labels)
    share = np.minimum(1, _HIDDEN_ROWS / np.count_nonzero(counts) / np.maximum(counts, 1))[labels]
    is_kept = np.random.default_rng(0).random(len(rows)) < share
    return rows[is_kept], 1 / share[is_kept]


def _blended(
    data: TrainingData, fits: list[_Fits], usual: int, votes: Votes, cases: list[tuple[list[Columns], Columns]]
) -> list[Predictor]:
    """Return the served predictor, and then each fold's. The members after the `usual` ones are backups."""
    strengths = np.array([fit.strength for fit in fits])
    is_backup = np.arange(len(fits)) >= usual
    missing = np.isnan(data.as_judged(data.judged))
    tunings = []
    rest = np.ones(len(votes), bool)
    for absent, hidden in cases:
        natural = rest & Fallback(absent, first_blend(strengths, data.target, data.classes)).applies(missing)
        rest &= ~natural
        imposed = _votes(data, fits, hidden)
        # Rows that lack a sensor by themselves may differ from the others, so they get up to half of the say.
        weight = imposed.weight.sum() / (natural.sum() + _FEWEST_TUNED_ROWS)
        own = replace(votes[natural], weight=np.full(natural.sum(), weight))
        reads_hidden = np.array([np.isin(fit.served.columns, hidden).any() for fit in fits])
        needs_values = np.array([not fit.served.takes_gaps for fit in fits])
        start = np.where(reads_hidden & (is_backup | needs_values), ABSENT, np.where(reads_hidden, strengths, 0))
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
        fallbacks = [Fallback(absent, blend) for (absent, _), blend in zip(cases, blends, strict=False)]
        predictors.append(replace(_predictor(data, members, blends[-1]), fallbacks=fallbacks))
    return predictors


def known_to(data: TrainingData, fold: int | None, folds: Rows) -> Flags:
    """Flag the folds whose results this fold's model may be tuned on. The served model, None, may use all."""
    if fold is None:
        return np.ones(len(folds), bool)
    return folds < fold if data.folds.is_forward else folds != fold
