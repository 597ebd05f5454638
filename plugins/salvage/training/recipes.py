"""Which members an ensemble has: the learners, and the views of the columns that they learn from."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from salvage.training.data import TrainingData
from salvage.training.features import Columns, Matrix
from salvage.training.learners import FitError, Learner
from salvage.training.members import NAMED_SUBSETS, Fitter, Recipe
from salvage.training.predictor import Member
from salvage.training.trailing import WINDOWS

Views = dict[str, Columns]
"""Sets of columns to learn from, by name."""

PLAIN = ""
"""The view that has the features alone."""
# A view with history is kept if its squared error is clearly below that of the plain view, and near the best.
_CLEAR_GAIN = 0.98
_NEAR_BEST = 1.25
_SMALL_ROWS = 1_000
"""A small table gets more members: they are quick to fit, and each errs much by chance."""
# The members' strengths before any vote is known, as logarithms of their weights.
_MAIN = 0.0
_EXTRA = -0.5
_WITHOUT_HISTORY = -1.0
_NEAR_COPY = -1.5


def derived_columns(data: TrainingData, kinds: set[str], windows: list[tuple[int, int]] | None = None) -> Columns:
    is_wanted = [
        column.kind in kinds and (windows is None or (column.lag, column.length) in windows) for column in data.derived
    ]
    return len(data.encoder.names) + np.flatnonzero(is_wanted)


def winning_views(fitter: Fitter) -> Views:
    """Return the sets of columns to learn from, best first: the features alone, and with each kind of history."""
    data = fitter.data
    plain = data.encoder.positions(data.plan.candidates[0].columns)
    views = {PLAIN: plain}
    always = derived_columns(data, {"latest", "sine", "cosine", "weekday"})
    for name, windows in WINDOWS.items():
        columns = np.union1d(plain, np.union1d(always, derived_columns(data, {"mean"}, windows)))
        if not any(np.array_equal(columns, other) for other in views.values()):
            views[name] = columns
    if len(views) == 1:
        return views
    fitter.prefetch([recipe for view in views.items() for recipe in quick_recipes(data, *view)], served=False)
    errors = {name: _probe_error(fitter, name, columns) for name, columns in views.items()}
    limit = min(_CLEAR_GAIN * errors[PLAIN], _NEAR_BEST * min(errors.values()))
    return {
        name: views[name] for name in sorted(errors, key=errors.__getitem__) if name == PLAIN or errors[name] < limit
    }


def _probe_error(fitter: Fitter, view: str, columns: Columns) -> float:
    """Return the out-of-fold squared error of a view's quickest members, alone or averaged, whichever is least."""
    data = fitter.data
    answers = []
    for recipe in quick_recipes(data, view, columns):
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


def quick_recipes(data: TrainingData, view: str, columns: Columns) -> list[Recipe]:
    """Return a view's basic members, which are quick to fit and between them answer any row."""
    if data.attempt.dataset.training.estimator:
        return [_recipe("named", view, columns), _recipe("named", view, columns, 0)]
    return [_recipe("linear", view, columns, 0), _recipe("boosting", view, columns)]


def member_recipes(data: TrainingData, views: Views) -> list[Recipe]:
    is_named = bool(data.attempt.dataset.training.estimator)
    is_small = len(data.target) <= _SMALL_ROWS
    has_history = len(views) > 1
    plain = views[PLAIN]
    recipes = []
    for view, columns in views.items():
        # Where history wins, the members without it are there for the rows that have none.
        is_main = view != PLAIN or not has_history
        of_view = quick_recipes(data, view, columns)
        if not is_named and (is_main or is_small):
            of_view += [_recipe("forest", view, columns), _recipe("kernel", view, columns, 0)]
        if not is_named and (is_small or not has_history):
            of_view.append(_recipe("local_kernel", view, columns, 0))
        recipes += [replace(recipe, strength=_MAIN if is_main else _WITHOUT_HISTORY) for recipe in of_view]
    extra = []
    if is_named:
        extra = [_recipe("named", PLAIN, plain, subset) for subset in range(1, NAMED_SUBSETS)]
    elif not has_history:
        extra = [_recipe("shallow_boosting", PLAIN, plain)]
        extra += [_recipe("linear", PLAIN, plain, 1), _recipe("local_kernel", PLAIN, plain, 1)]
    recipes += [replace(recipe, strength=_EXTRA) for recipe in extra]
    for candidate in data.plan.candidates:
        if candidate.kind == "subset" and not candidate.chosen_by_labels:
            columns = np.intersect1d(data.encoder.positions(candidate.columns), plain)
            recipe = Recipe(candidate.name, "named" if is_named else "boosting", columns, "complete")
            recipes.append(replace(recipe, strength=_EXTRA if is_named else _NEAR_COPY))
    return recipes


def backup_recipes(data: TrainingData, views: Views, sensor: int) -> list[Recipe]:
    """Return members that learn without this sensor. The default linear members can do without any already."""
    recipes = []
    for view in dict.fromkeys([next(iter(views)), PLAIN]):
        columns = views[view][data.sensor_of[views[view]] != sensor]
        for recipe in quick_recipes(data, view, columns):
            if recipe.learner != "linear":
                name = f"{recipe.name}_without_{data.encoder.names[sensor]}"
                recipes.append(replace(recipe, name=name))
    return recipes
