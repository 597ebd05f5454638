"""Finding sub-sets for the members of an ensemble.

The published sub-sets are the largest in cells. They share most of their rows, and may lack the columns that matter.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from salvage.core.mask import Bits, count, pack, unpack
from salvage.core.tables import Flags
from salvage.maximizer import information_weights
from salvage.training.features import Columns, Matrix

_WIDEST = 200
_FEWEST_ROWS = 20
_SEARCH_ROWS = 5_000
_SEED_ROWS = 2
_HALF_WORTH_ROWS = 100
"""A model on this many rows is taken to be half as good as one on very many."""


def information_shares(values: Matrix, target: Matrix) -> Matrix:
    """Return each column's share of what the columns say about the target, one at a time."""
    rows = slice(None, None, 1 + len(values) // _SEARCH_ROWS)
    columns = {at: pa.array(column) for at, column in enumerate(values[rows].T)}
    information = np.array(list(information_weights(columns, pa.array(target[rows])).values()))
    # A column that says nothing alone may still say something with others.
    information += 0.1 * information[information > 0].mean() if information.any() else 1
    return information / information.sum()


def most_informative(columns: Columns, information: Matrix, most: int) -> Columns:
    return columns[np.sort(np.argsort(-information[columns], kind="stable")[:most])]


def covering_subsets(observed: Flags, information: Matrix, most: int) -> list[Columns]:
    """Add sub-sets one by one, each the one that most raises what the rows' best members are worth."""
    if observed.all():
        return [most_informative(np.arange(len(information)), information, _WIDEST)]
    random = np.random.default_rng(0)
    rows_each = max(1, len(observed) / _SEARCH_ROWS)
    observed = observed[random.permutation(len(observed))[:_SEARCH_ROWS]]
    bits = pack(np.ascontiguousarray(observed.T))
    known = observed @ information
    served = np.zeros(len(observed))
    chosen: dict[bytes, Columns] = {}
    for _ in range(most):
        unserved = np.maximum(known - served, 0) + 1e-9
        seeds = observed[random.choice(len(observed), _SEED_ROWS, p=unserved / unserved.sum())]
        best_gain = 0.0
        best = None
        for allowed in (observed.any(axis=0), *seeds):
            for columns, complete in _chain(bits, information * allowed, len(observed)):
                rows = unpack(complete, len(observed))
                worth = _worth(information[columns].sum(), rows.sum() * rows_each)
                gain = np.maximum(worth - served[rows], 0).sum() + 1e-3 * worth * rows.sum()
                if gain > best_gain and columns.tobytes() not in chosen:
                    best_gain = gain
                    best = columns, rows, worth
        if best:
            columns, rows, worth = best
            chosen[columns.tobytes()] = columns
            served[rows] = np.maximum(served[rows], worth)
    return list(chosen.values())


def _worth(information: float, rows: float) -> float:
    return information * rows / (rows + _HALF_WORTH_ROWS)


def _chain(bits: Bits, information: Matrix, rows: int) -> Iterator[tuple[Columns, Bits]]:
    """Yield ever wider sub-sets, each with the column that brings the most information for the rows it costs."""
    pool = most_informative(np.flatnonzero(information), information, _WIDEST)
    gaps = ~bits[pool]
    complete = pack(np.ones(rows, bool))
    lost = count(complete & gaps)
    is_in = np.zeros(len(pool), bool)
    while not is_in.all():
        cost = lost + 0.02 * count(complete)
        complete = complete & ~gaps[np.argmax(np.where(is_in, 0, information[pool] / cost))]
        if count(complete) < min(_FEWEST_ROWS, max(2, rows // 2)):
            return
        lost = count(complete & gaps)
        is_in = lost == 0
        yield pool[is_in], complete
