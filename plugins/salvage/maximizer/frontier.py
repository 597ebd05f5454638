"""The frontier: for each number of columns, the most complete rows that any such columns have."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow.compute as pc

from salvage.core import notebook
from salvage.core.mask import Mask, pack
from salvage.core.tables import Table, named_columns, observed_flags, plain
from salvage.errors import InputError, require_columns
from salvage.maximizer.frontier_search import FrontierSearch
from salvage.maximizer.infeasible import explain_infeasible
from salvage.maximizer.packing import mask_of
from salvage.maximizer.problem import BEST_SCORE
from salvage.maximizer.quota import Quota, quotas
from salvage.maximizer.relevance import information_weights
from salvage.maximizer.subset import Subset, is_near_copy
from salvage.settings.keywords import checked_keywords
from salvage.settings.search import SearchMethod, SearchSettings

if TYPE_CHECKING:
    import pandas as pd


class Frontier(FrontierSearch):
    """The result of `maximize`. Lists hold the value for k columns at [k - 1]. In a notebook it draws itself."""

    def __init__(self, mask: Mask, settings: SearchSettings, quotas: Sequence[Quota], usable_rows: int | None) -> None:
        super().__init__(mask, settings, quotas)
        self.usable_rows = usable_rows
        self._weighted = self.solve_weighted(settings, settings.weights) if settings.weights else None

    def __repr__(self) -> str:
        proof = "proved" if self.proved else "not proved"
        return f"<Frontier of {len(self.rows):,} columns: at best {max(self.cells, default=0):,} cells, {proof}>"

    def _repr_html_(self) -> str:
        if not any(self.rows):
            return notebook.paragraph(f"No frontier: {explain_infeasible(self)}.")
        top = self.top()
        lines = {"best found": self.rows, "greedy": self.greedy_rows}
        if not self.proved:
            lines["upper bound"] = self.bound
        marks = [(len(subset.columns), subset.rows) for subset in top]
        chart = notebook.line_chart(lines, marks, "columns", "complete rows")
        ranks = [
            (rank, f"{len(subset.columns):,}", f"{subset.rows:,}", f"{subset.cells:,}", subset.proved)
            for rank, subset in enumerate(top, start=1)
        ]
        return chart + notebook.table(["sub-set", "columns", "rows", "cells", "proved"], ranks)

    @property
    def proved(self) -> bool:
        """Whether every width is proved best."""
        return self.rows == self.bound

    @property
    def cells(self) -> list[int]:
        """Width times `rows`."""
        return [width * rows for width, rows in enumerate(self.rows, start=1)]

    def top(self, k: int | None = None) -> list[Subset]:
        """Return the best sub-sets that are no near-copies of a better one: at most k, by default `top_k`."""
        if k is not None and k < 1:
            raise InputError(f"k must be at least 1, not {k}")
        if not any(self.rows):
            raise InputError(explain_infeasible(self))
        solver = self._weighted or self.solver
        subsets = [self.subset(solver, incumbent) for incumbent in solver.top(k or self.settings.top_k)]
        return sorted(subsets, key=lambda subset: -subset.score)

    def to_pandas(self) -> "pd.DataFrame":
        """Return a row for each width.

        Its columns are `width`, `rows`, `cells`, `bound`, `proved` and `greedy_rows`, then the names of the columns
        that are `added` to the width before, and `dropped` from it.
        """
        import pandas as pd

        names = self.mask.names
        changes = list(self.column_changes())
        return pd.DataFrame(
            {
                "width": range(1, len(self.rows) + 1),
                "rows": self.rows,
                "cells": self.cells,
                "bound": self.bound,
                "proved": np.equal(self.rows, self.bound),
                "greedy_rows": self.greedy_rows,
                "added": [[names[column] for column in added] for added, _ in changes],
                "dropped": [[names[column] for column in dropped] for _, dropped in changes],
            }
        )

    def is_near_copy(self, subset: Subset, chosen: Sequence[Subset]) -> bool:
        """Return whether `subset` overlaps one of `chosen` by more than `max_overlap`, or lies almost inside it."""
        for other in chosen:
            shared_rows = self.merged.complete(self.mask.positions([*subset.columns, *other.columns]))
            shared_cells = int(self.merged.count(shared_rows)) * len(set(subset.columns) & set(other.columns))
            if is_near_copy(subset.cells, other.cells, shared_cells, self.settings.max_overlap):
                return True
        return False


def search(
    mask: Mask, settings: SearchSettings, quotas: Sequence[Quota] = (), usable_rows: int | None = None
) -> Frontier:
    """Search a mask whose columns are all features.

    A caller sets rows aside, such as those without a target, by marking all their cells missing. `usable_rows` is the
    number of the other rows. With it, `repairs` can tell an outage of all sensors from those rows.
    """
    return Frontier(mask, settings, quotas, usable_rows)


def best_weighted(frontier: Frontier, weights: Mapping[Any, float]) -> Subset | None:
    """Return the sub-set with the most rows times weight under the frontier's constraints, or None if all score 0."""
    solver = frontier.solve_weighted(frontier.settings.updated(top_k=1), weights)
    return frontier.subset(solver, BEST_SCORE) if solver else None


@checked_keywords
def maximize(
    table: Table,
    *,
    target: Hashable = None,
    group: Hashable = None,
    time: Hashable = None,
    method: SearchMethod = "optimal",
    effort: float = 1,
    top_k: int = 3,
    max_overlap: float = 0.8,
    require: Hashable | Iterable[Hashable] = (),
    exclude: Hashable | Iterable[Hashable] = (),
    min_rows: int = 1,
    min_columns: int = 1,
    min_class_rows: int | None = None,
    min_group_coverage: float | None = None,
    min_period_coverage: float | None = None,
    period: str | timedelta | None = None,
    weights: Mapping[Any, float] | Literal["information"] | None = None,
) -> Frontier:
    """Find, for each number of columns, the columns that have the most complete rows.

    Args:
        table: A pandas, Arrow or Polars table, or a 2-D array, whose columns are named 0, 1, ...
        target: The column to predict. It is no feature, and rows without it are set aside.
        group: The column for `min_group_coverage`. It is no feature.
        time: The column for `min_period_coverage`. It is no feature.
        method: `optimal`, or `greedy` for the published order.
        effort: Multiplies the work that the search may do before it settles for an upper bound.
        top_k: How many sub-sets `top` returns. Their widths are proved first.
        max_overlap: `top` skips a sub-set that shares more than this share of cells with a better one.
        require: Columns that every sub-set has.
        exclude: Columns that no sub-set has.
        min_rows: The fewest rows of a sub-set.
        min_columns: The fewest columns of a sub-set.
        min_class_rows: The rows that a sub-set keeps of each class of the target.
        min_group_coverage: The share of each group's rows that a sub-set keeps.
        min_period_coverage: The share of each period's rows that a sub-set keeps.
        period: The length of those periods, such as `"30d"`.
        weights: What a cell of each column is worth (1 if not named), or `"information"` for the mutual information of
            each feature with the target. `top` then ranks by rows times summed weight.

    Example:
        >>> import pandas as pd
        >>> table = pd.DataFrame({"a": [1, None, None, 4], "b": [1, 2, 3, 4], "c": [1, 2, 3, None]})
        >>> frontier = maximize(table)
        >>> frontier.rows
        [4, 3, 1]
        >>> frontier.top(1)
        [<Subset of 3 rows × 2 columns ('b', 'c'), proved>]
    """
    by_information = isinstance(weights, str) and weights == "information"
    if by_information and target is None:
        raise InputError('weights="information" needs a target; name its column with target=')
    settings = SearchSettings.parse(
        {
            "method": method,
            "effort": effort,
            "top_k": top_k,
            "max_overlap": max_overlap,
            "require": require,
            "exclude": exclude,
            "min_rows": min_rows,
            "min_columns": min_columns,
            "min_class_rows": min_class_rows,
            "min_group_coverage": min_group_coverage,
            "min_period_coverage": min_period_coverage,
            "period": period,
            "weights": {} if weights is None or by_information else weights,
        }
    )
    roles = {role: name for role, name in [("target", target), ("group", group), ("time", time)] if name is not None}
    if not roles:
        mask = mask_of(table)
        mask = Mask(mask.names, mask.rows, np.ascontiguousarray(mask.bits))
        return search(mask, settings, quotas(settings), mask.rows)

    columns = named_columns(table)
    for role, name in roles.items():
        require_columns([name], columns, role)
    role_columns = {role: columns[name] for role, name in roles.items()}
    features = {name: column for name, column in columns.items() if name not in roles.values()}
    mask = Mask.of(features)
    if not features:
        return search(mask, settings)
    usable_rows = mask.rows
    if target is not None:
        labelled = observed_flags(columns[target])
        usable_rows = int(labelled.sum())
        np.bitwise_and(mask.bits, pack(labelled), out=mask.bits)
        role_columns = {role: pc.if_else(labelled, plain(column), None) for role, column in role_columns.items()}
    if by_information:
        settings = settings.updated(weights=information_weights(features, columns[target]))
    return search(mask, settings, quotas(settings, **role_columns), usable_rows)
