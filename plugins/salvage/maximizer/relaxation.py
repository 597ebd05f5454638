"""The linear relaxation, solved by letting each row share its loss among the items that it lacks.

An item's load is the sum of the shares that it gets. However the rows are shared out, a set of items loses at least the
sum of its loads. Sharing so that load per weight is as even as possible makes that bound the concave envelope of the
frontier, at every width at once.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from salvage.core.jit import ONE, helper, kernel
from salvage.core.mask import Bits
from salvage.core.tables import Floats, Integers
from salvage.maximizer.problem import Problem, lowest_bit

MAX_GAPS = 1 << 21
"""Beyond this many missing bits among the undecided items, a node goes without the relaxation. It bounds the memory."""

_MIN_RELATIVE_WEIGHT = 1e-9  # loads are divided by weights
_CONVERGED_ROWS = 0.01  # the rounds stop when one moves fewer rows than this
_LEVEL_TOLERANCE = 1e-15  # allows for rounding, so that the water level stops falling


class Relaxation(NamedTuple):
    """The loads, and the working arrays that compute them.

    Rows are grouped by the items they lack, in a tree: a group lacks its own item and all that its parent lacks.
    """

    load: Floats
    weight: Floats
    """The items' weights, raised a little above 0."""
    group_of_bit: NDArray[np.int32]
    parent: NDArray[np.int32]
    group_item: NDArray[np.int32]
    newest_child: NDArray[np.int32]
    group_rows: NDArray[np.int32]
    first_share: NDArray[np.int32]
    """Where each group that lacks several items starts in `share_item` and `share`."""
    share_item: NDArray[np.int32]
    share: Floats

    @classmethod
    def empty(cls, problem: Problem) -> Self:
        size = min(MAX_GAPS, 64 * problem.observed.size) + 2
        return cls(
            load=np.zeros(len(problem.weight)),
            weight=np.maximum(problem.weight, _MIN_RELATIVE_WEIGHT * (problem.weight.max() or 1)),
            group_of_bit=np.empty(64 * len(problem.multiplicity), np.int32),
            parent=np.empty(size, np.int32),
            group_item=np.empty(size, np.int32),
            newest_child=np.empty(size, np.int32),
            group_rows=np.empty(size, np.int32),
            first_share=np.empty(size, np.int32),
            share_item=np.empty(size, np.int32),
            share=np.empty(size),
        )


@kernel
def relax(problem: Problem, relaxation: Relaxation, surviving: Bits, items: Integers, rounds: int) -> None:
    """Set the loads of these items, from the surviving rows. They are all 0 if there are too many gaps."""
    load = relaxation.load
    first_share = relaxation.first_share
    for item in items:
        load[item] = 0
    sharing_groups = 0
    shares = 0
    first_share[0] = 0
    for group in range(1, _group_rows(problem, relaxation, surviving, items)):
        rows = relaxation.group_rows[group]
        if relaxation.parent[group] == 0:  # it lacks one item, which bears all of it
            load[relaxation.group_item[group]] += rows
        elif rows:
            ancestor = group
            while ancestor:
                relaxation.share_item[shares] = relaxation.group_item[ancestor]
                relaxation.share[shares] = 0
                shares += 1
                ancestor = relaxation.parent[ancestor]
            # The groups that share move to the front of `group_rows`, over entries that have been read.
            relaxation.group_rows[sharing_groups] = rows
            sharing_groups += 1
            first_share[sharing_groups] = shares
    for _ in range(rounds):
        moved = 0.0
        for group in range(sharing_groups):
            moved += _water_fill(relaxation, first_share[group], first_share[group + 1], relaxation.group_rows[group])
        problem.work[0] += 5 * shares + 10 * sharing_groups
        if moved < _CONVERGED_ROWS:
            break


@helper
def _group_rows(problem: Problem, relaxation: Relaxation, surviving: Bits, items: Integers) -> int:
    """Split the groups by one item after another, and return their number. Group 0 lacks nothing."""
    group_of_bit = relaxation.group_of_bit
    newest_child = relaxation.newest_child
    group_rows = relaxation.group_rows
    for bit in range(len(group_of_bit)):
        group_of_bit[bit] = 0
    newest_child[0] = 0
    group_rows[0] = 0
    groups = 1
    gaps = 0
    for item in items:
        first_new_group = groups
        problem.work[0] += 2 * len(surviving)
        for word in range(len(surviving)):
            lost = surviving[word] & ~problem.observed[item, word]
            while lost:
                gaps += 1
                if gaps > MAX_GAPS:
                    problem.work[0] += 3 * gaps
                    return 1
                bit = word * 64 + lowest_bit(lost)
                lost &= lost - ONE
                group = group_of_bit[bit]
                if newest_child[group] < first_new_group:  # this item has not split the group yet
                    relaxation.parent[groups] = group
                    relaxation.group_item[groups] = item
                    newest_child[groups] = 0
                    group_rows[groups] = 0
                    newest_child[group] = groups
                    groups += 1
                group_of_bit[bit] = newest_child[group]
                group_rows[group] -= problem.multiplicity[word]
                group_rows[newest_child[group]] += problem.multiplicity[word]
    problem.work[0] += 3 * gaps + 4 * len(surviving)
    return groups


@helper
def _water_fill(relaxation: Relaxation, start: int, stop: int, rows: int) -> float:
    """Take back one group's shares and give them to its least loaded items, up to one level of load per weight.

    Return how many rows moved.
    """
    load = relaxation.load
    weight = relaxation.weight
    items = relaxation.share_item
    share = relaxation.share
    level = np.inf
    for i in range(start, stop):
        load[items[i]] -= share[i]
        level = min(level, (load[items[i]] + rows) / weight[items[i]])
    while True:  # the level falls as the items that stand above it drop out
        total_load = float(rows)
        total_weight = 0.0
        for i in range(start, stop):
            if load[items[i]] < level * weight[items[i]]:
                total_load += load[items[i]]
                total_weight += weight[items[i]]
        if total_load >= level * total_weight * (1 - _LEVEL_TOLERANCE):
            break
        level = total_load / total_weight
    moved = 0.0
    for i in range(start, stop):
        new_share = max(0.0, level * weight[items[i]] - load[items[i]])
        moved += abs(new_share - share[i])
        share[i] = new_share
        load[items[i]] += new_share
    return moved
