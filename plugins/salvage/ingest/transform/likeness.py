"""Whether a newer file's readings revise an older file's, or come from another machine."""

from collections.abc import Iterable

import numpy as np

from salvage.core.tables import Flags
from salvage.ingest.transform.columns import Codes, Floats, starts

FEWEST_LOST = 10
"""Fewer changed readings than this say nothing about where a file comes from."""


def unrelated(code: Codes, age: Codes, row: Codes, columns: Iterable[Floats]) -> Flags:
    """Flag the rows of files that share under a third of their readings with the file that they would replace.

    Rows of one `code` would replace one another. `age` numbers their files from the oldest, `row` is their place in
    the file, and each column has their readings.
    """
    order, files = np.lexsort((age, code)), age.max(initial=0) + 1
    tallies, met = [], np.full(len(code), -1)
    for values in columns:
        held = order[np.isfinite(values[order])]
        follows = (np.diff(code[held]) == 0) & (np.diff(age[held]) > 0)
        older, newer = held[:-1][follows], held[1:][follows]
        met[newer] = pair = age[older] * files + age[newer]
        tallies.append(_tally(pair, values[older], values[newer], row[older]))
    if not tallies:
        return np.zeros(len(code), bool)
    pair, lost, kept = map(np.concatenate, zip(*tallies, strict=True))
    pairs, place = np.unique(pair, return_inverse=True)
    lost, kept = np.bincount(place, lost), np.bincount(place, kept)
    return np.isin(met, pairs[(lost >= FEWEST_LOST) & (lost > 2 * kept)])


def _tally(pair: Codes, old: Floats, new: Floats, row: Codes) -> tuple[Codes, Codes, Codes]:
    """For each pair of files, how many of one column's readings the newer would lose, and how many it would keep."""
    # Setpoints and switches agree between machines too, so each pair of values counts once.
    order = np.lexsort((new, old, pair))
    order = order[starts(pair[order], old[order], new[order])]
    pair, old, new, row = pair[order], old[order], new[order], row[order]
    first = starts(pair)
    place = np.cumsum(first) - 1

    def steps(flags: Flags) -> Codes:
        return np.bincount(place[1:], flags & ~first[1:], first.sum())

    size, changed = np.bincount(place), np.bincount(place, old != new)
    rises = np.diff(old) > 0
    # A rescaled sensor keeps the order of its readings. So do any two counters, which only run one way.
    keeps_order = (steps(np.diff(new) < 0) == 0) & (steps(rises & (np.diff(new) > 0)) > size / 2)
    is_rescaled = keeps_order & (steps(np.diff(row) > 0) > 0) & (steps(np.diff(row) < 0) > 0)
    changed[is_rescaled] = 0
    is_frozen = steps(rises) == 0
    return pair[first], np.where(is_frozen, changed > 0, changed), size - changed
