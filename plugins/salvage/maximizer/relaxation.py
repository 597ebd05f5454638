"""The linear relaxation, solved by letting each row share its loss among the items that it lacks.

However the rows are shared out, a set of items loses at least the sum of its items' loads. Sharing so that load per
weight is as even as possible makes that bound the concave envelope of the frontier, at every width at once.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from salvage.core.jit import ONE, helper, kernel
from salvage.core.mask import Bits
from salvage.maximizer.patterns import Integers
from salvage.maximizer.problem import Floats, Problem, lowest_bit

MOST_GAPS = 1 << 21
"""Beyond this many missing bits among the undecided items, a node goes without the relaxation."""


class Sharing(NamedTuple):
    """Rows are grouped by the items they lack, in a tree: a group lacks its `item` and all that its `parent` lacks."""

    load: Floats
    capacity: Floats
    """The items' weights, raised a little above 0."""
    group_of_bit: NDArray[np.int32]
    parent: NDArray[np.int32]
    item: NDArray[np.int32]
    child: NDArray[np.int32]
    """The group that split off last."""
    rows: NDArray[np.int32]
    first_share: NDArray[np.int32]
    """Where each group that lacks several items starts in `share_item` and `share`."""
    share_item: NDArray[np.int32]
    share: Floats

    @classmethod
    def empty(cls, problem: Problem) -> Self:
        size = min(MOST_GAPS, 64 * problem.seen.size) + 2
        capacity = np.maximum(problem.weight, 1e-9 * (problem.weight.max() or 1))
        return cls(
            load=np.zeros(len(capacity)),
            capacity=capacity,
            group_of_bit=np.empty(64 * len(problem.worth), np.int32),
            parent=np.empty(size, np.int32),
            item=np.empty(size, np.int32),
            child=np.empty(size, np.int32),
            rows=np.empty(size, np.int32),
            first_share=np.empty(size, np.int32),
            share_item=np.empty(size, np.int32),
            share=np.empty(size),
        )


@kernel
def relax(problem: Problem, sharing: Sharing, alive: Bits, items: Integers, rounds: int) -> None:
    """Set the loads of these items, which share the rows `alive`. They are all 0 if there are too many gaps."""
    load, first, share_item, share = sharing.load, sharing.first_share, sharing.share_item, sharing.share
    for item in items:
        load[item] = 0
    shared = shares = first[0] = 0
    for group in range(1, _group_rows(problem, sharing, alive, items)):
        rows = sharing.rows[group]
        if not sharing.parent[group]:
            load[sharing.item[group]] += rows
        elif rows:
            link = group
            while link:
                share_item[shares], share[shares], link = sharing.item[link], 0, sharing.parent[link]
                shares += 1
            sharing.rows[shared], first[shared + 1] = rows, shares
            shared += 1
    for _ in range(rounds):
        moved = 0.0
        for group in range(shared):
            moved += _pour(sharing, first[group], first[group + 1], sharing.rows[group])
        problem.work[0] += 5 * shares + 10 * shared
        if moved < 0.01:
            break


@helper
def _group_rows(problem: Problem, sharing: Sharing, alive: Bits, items: Integers) -> int:
    """Split the groups by one item after another, and count them. Group 0 lacks nothing."""
    group_of_bit, child, rows = sharing.group_of_bit, sharing.child, sharing.rows
    for bit in range(len(group_of_bit)):
        group_of_bit[bit] = 0
    groups, gaps, child[0], rows[0] = 1, 0, 0, 0
    for item in items:
        older = groups
        problem.work[0] += 2 * len(alive)
        for word in range(len(alive)):
            lost = alive[word] & ~problem.seen[item, word]
            while lost:
                gaps += 1
                if gaps > MOST_GAPS:
                    problem.work[0] += 3 * gaps
                    return 1
                bit = word * 64 + lowest_bit(lost)
                lost &= lost - ONE
                group = group_of_bit[bit]
                if child[group] < older:
                    sharing.parent[groups], sharing.item[groups], child[groups], rows[groups] = group, item, 0, 0
                    child[group] = groups
                    groups += 1
                group_of_bit[bit] = child[group]
                rows[group] -= problem.worth[word]
                rows[child[group]] += problem.worth[word]
    problem.work[0] += 3 * gaps + 4 * len(alive)
    return groups


@helper
def _pour(sharing: Sharing, start: int, stop: int, rows: int) -> float:
    """Take back one group's shares and pour them, like water, into its least loaded items. Returns how much moved."""
    load, capacity, items, share = sharing.load, sharing.capacity, sharing.share_item, sharing.share
    level = np.inf
    for at in range(start, stop):
        load[items[at]] -= share[at]
        level = min(level, (load[items[at]] + rows) / capacity[items[at]])
    while True:  # the level falls as items that stand above it drop out
        water, room = float(rows), 0.0
        for at in range(start, stop):
            if load[items[at]] < level * capacity[items[at]]:
                water += load[items[at]]
                room += capacity[items[at]]
        if water >= level * room * (1 - 1e-15):
            break
        level = water / room
    moved = 0.0
    for at in range(start, stop):
        poured = max(0.0, level * capacity[items[at]] - load[items[at]])
        moved += abs(poured - share[at])
        share[at] = poured
        load[items[at]] += poured
    return moved
