"""Fitting one member on the rows of each fold, or on all rows."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Literal

import numpy as np
from pyarrow import cpu_count

from salvage.core.tables import Flags
from salvage.training.cover import covering_subsets, information_shares, most_informative
from salvage.training.data import TrainingData
from salvage.training.features import RARE_LEVEL_ROWS, Columns, Matrix
from salvage.training.learners import KERNEL_WIDTHS, Constant, FitError, Learner, accepts_gaps, fit_estimator
from salvage.training.predictor import Member, apply_ranks

_WIDEST = 500
"""Thousands of weak columns only make a member slow, and complete for fewer rows."""
_KERNEL_ROWS = 3_000
_LINEAR_ROWS = 20_000
_LINEAR_CATEGORIES = 50
"""Each becomes up to 32 columns."""
_LINEAR_SUBSETS = 2
NAMED_SUBSETS = 4
_THREADS = 4
_THREADED_CELLS = 40_000_000
"""Each fit copies its cells, so those that run side by side have at most this many between them."""


@dataclass(frozen=True)
class Recipe:
    """How to fit a member. Whatever depends on labels is chosen anew in each fit, from its own rows."""

    stored_as = "recipe"

    name: str
    learner: Learner
    columns: Columns
    rows: Literal["all", "complete", "filled", "covering"] = "all"
    """All rows with their gaps, the complete ones, all rows filled, or a sub-set that `covering_subsets` finds."""
    subset: int = 0
    """Which of the covering sub-sets."""
    strength: float = 0.0
    """The logarithm of its weight before any vote is known."""


@dataclass
class Fitter:
    """Fits members, and fits nothing twice. In a table without gaps, most candidates are one and the same."""

    data: TrainingData
    _information: dict[bytes, Matrix] = field(default_factory=dict)
    _subsets: dict[tuple, list[Columns]] = field(default_factory=dict)
    _members: dict[tuple, Member] = field(default_factory=dict)

    def prefetch(self, recipes: list[Recipe], served: bool = True) -> None:
        """Fit these members of every fold side by side, so that later calls find them done.

        A user's estimator is left out, as it may not be safe in threads.
        """
        data = self.data
        rows, width = data.inputs.shape
        threads = min(_THREADS, cpu_count(), _THREADED_CELLS // (rows * min(width, _WIDEST)))
        if threads < 2:
            return
        row_sets = list(data.folds.learns[::-1])  # the slowest first
        if served:
            row_sets.insert(0, np.ones(len(data.target), bool))
        for allowed in row_sets:
            self.information(allowed)
        # Threads that each silence warnings undo each other's filters, so they are silenced here for all.
        with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as pool:
            for allowed, recipe in product(row_sets, recipes):
                if recipe.learner != "named":
                    pool.submit(self.fit, recipe, allowed)  # a fit that fails does so again when it is asked for

    def in_folds(self, recipe: Recipe) -> list[Member]:
        """Return the member of each fold. It guesses in a fold that cannot fit it, unless no fold can."""
        members = []
        errors = []
        for allowed in self.data.folds.learns:
            try:
                members.append(self.fit(recipe, allowed))
            except FitError as error:
                errors.append(error)
                guess = Constant.fit(self.data.target[allowed], self.data.classes > 0)
                members.append(Member(recipe.name, np.empty(0, np.intp), guess, 1, np.empty(0), takes_gaps=True))
        if len(errors) == len(members):
            raise errors[-1]
        return members

    def fit(self, recipe: Recipe, allowed: Flags) -> Member:
        """Fit on these training rows alone."""
        columns, rows = self._choose(recipe, allowed)
        if not len(columns) or not rows.any():
            raise FitError("it has no rows to learn from" if len(columns) else "it has no columns to learn from")
        is_filled = recipe.rows == "filled" and not self.data.is_observed[:, columns][rows].all()
        key = recipe.learner, columns.tobytes(), np.packbits(rows).tobytes(), is_filled
        if key not in self._members:
            self._members[key] = self._fit(recipe.learner, columns, rows, is_filled)
        member = self._members[key]
        is_linear = recipe.learner in KERNEL_WIDTHS
        takes_gaps = is_linear or (recipe.rows == "all" and accepts_gaps(member.estimator))
        # A gap costs a member nothing in a column where it has learnt what to do with one.
        information = self.information(allowed)[columns]
        information = member.information * information / information.sum()
        return replace(member, name=recipe.name, takes_gaps=takes_gaps, information=information)

    def information(self, allowed: Flags) -> Matrix:
        key = np.packbits(allowed).tobytes()
        if key not in self._information:
            self._information[key] = information_shares(self.data.inputs[allowed], self.data.target[allowed])
        return self._information[key]

    def _choose(self, recipe: Recipe, allowed: Flags) -> tuple[Columns, Flags]:
        information = self.information(allowed)
        columns = most_informative(recipe.columns, information, _WIDEST)
        if recipe.rows in ("all", "filled"):
            return columns, allowed
        is_linear = recipe.learner in KERNEL_WIDTHS
        is_category = self.data.is_category[columns]
        if is_linear:
            categories = most_informative(columns[is_category], information, _LINEAR_CATEGORIES)
            columns = np.union1d(columns[~is_category], categories)
        observed = self.data.is_observed[:, columns]
        if is_linear:  # to one-hot codes, a missing category is just none of the levels
            observed |= self.data.is_category[columns]
        if recipe.rows == "covering":
            key = is_linear, columns.tobytes(), np.packbits(allowed).tobytes()
            if key not in self._subsets:
                most = _LINEAR_SUBSETS if is_linear else NAMED_SUBSETS
                self._subsets[key] = covering_subsets(observed[allowed], information[columns], most)
            if recipe.subset >= len(self._subsets[key]):
                raise FitError("it has no rows to learn from")
            chosen = self._subsets[key][recipe.subset]
            columns = columns[chosen]
            observed = observed[:, chosen]
        return columns, allowed & observed.all(axis=1)

    def _fit(self, learner: Learner, columns: Columns, rows: Flags, is_filled: bool) -> Member:
        """The member's `information` only flags the columns that had no gap."""
        data = self.data
        numbers = np.flatnonzero(rows)
        most = len(numbers)
        if learner in KERNEL_WIDTHS:
            most = _KERNEL_ROWS if KERNEL_WIDTHS[learner] else _LINEAR_ROWS
        if len(numbers) > most:
            numbers = numbers[np.linspace(0, len(numbers) - 1, most).astype(np.intp)]
        values = (data.filled if is_filled else data.inputs)[np.ix_(numbers, columns)]
        target = data.target[numbers]
        is_category = data.is_category[columns]
        ranks = {
            int(at): _ranks(values[:, at], target, len(data.encoder.levels[data.encoder.names[columns[at]]]))
            for at in np.flatnonzero(is_category)
        }
        is_gapless = ~np.isnan(values).any(axis=0)
        estimator = fit_estimator(
            learner,
            apply_ranks(values, ranks),
            target,
            is_category=is_category,
            is_classifier=data.classes > 0,
            settings=data.attempt.dataset.training,
            is_series=data.folds.is_forward,
        )
        return Member(learner, columns, estimator, len(numbers), is_gapless.astype(float), ranks=ranks)


def _ranks(codes: Matrix, target: Matrix, levels: int) -> Matrix:
    """Rank a category's levels by their mean target. A level with few rows is taken to be nearly average."""
    is_observed = ~np.isnan(codes)
    observed = codes[is_observed].astype(np.intp)
    sums = np.bincount(observed, (target - target.mean())[is_observed], levels)
    means = sums / (np.bincount(observed, minlength=levels) + RARE_LEVEL_ROWS)
    return np.append(np.argsort(np.argsort(means, kind="stable")), np.nan)
