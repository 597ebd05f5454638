"""Upper bounds on the rows of any sub-set that weighs at least `reach`, found without branching."""

import numpy as np

from salvage.core.jit import kernel
from salvage.maximizer.patterns import Integers
from salvage.maximizer.problem import ROUNDING, Floats, Problem, overlap


def by_costliest_item(problem: Problem, kept: Integers, reach: Floats) -> Integers:
    """A sub-set has no more rows than its sparsest item; `kept` is each item's rows."""
    order = np.argsort(-kept, kind="stable")
    needed = np.maximum(
        np.searchsorted(problem.weight[order].cumsum(), reach),
        np.searchsorted(problem.width[order].cumsum(), problem.min_columns),
    )
    return np.append(kept[order], 0)[needed]


def by_loads(rows: int, load: Floats, weight: Floats, items: Integers, reach: Floats) -> Integers:
    """The relaxation's bound; `items` are in order of load per weight."""
    lost = np.interp(reach, np.append(weight[0], weight[items]).cumsum(), np.append(0, load[items]).cumsum())
    return (rows - lost + ROUNDING).astype(np.int64)


def by_pairs(problem: Problem, kept: Integers, reach: Floats) -> Integers:
    """Bounds scattered gaps, where the relaxation is weak, by how seldom two items are missing together.

    For a row that lacks x of the items and any whole h, (2hx - x(x - 1)) / (h(h + 1)) is 0 if x is 0 and otherwise at
    most 1 (the Dawson-Sankoff inequality). Summed over rows, x counts the items' gaps and x(x - 1) their shared gaps.
    """
    items, rows = len(kept) - 1, kept[0]
    both = np.zeros((items + 1, items + 1), np.int64)
    _overlaps(problem, both)
    gaps = rows - kept[1:]
    shared = both[1:, 1:] + gaps + gaps[:, None] - rows
    np.fill_diagonal(shared, 0)
    most_shared = np.sort(shared)[:, ::-1].cumsum(axis=1)
    lost = np.zeros(items + 2)
    for count in np.unique(np.geomspace(2, items, 300).astype(int)):
        near = int(most_shared[:, count - 2].sum() / max(1, gaps.sum()))
        for h in range(max(1, near - 1), near + 3):
            terms = np.partition(2 * h * gaps - most_shared[:, count - 2], count - 1)[:count]
            lost[count] = max(lost[count], terms.sum() / (h * (h + 1)))
    fewest_items = np.searchsorted(np.append(problem.weight[0], np.sort(problem.weight[1:])[::-1]).cumsum(), reach)
    return (rows - np.maximum.accumulate(lost)[fewest_items] + ROUNDING).astype(np.int64)


@kernel
def _overlaps(problem: Problem, both: Integers) -> None:
    for item in range(len(both)):
        for other in range(item):
            both[item, other] = both[other, item] = overlap(problem, problem.seen[item], other)
