"""Dividing the labelled rows into folds, so that a model is judged as it will be used."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from salvage.core.keys import Keys, RowKey, mix
from salvage.core.tables import Flags, observed_flags
from salvage.training.features import Matrix

Numbers = NDArray[np.intp]

FOLDS = 3
FORWARD = "forward folds in time"
_BLOCKS = 30
_FIRST_SHARE = 0.4
"""The earliest labels, from which the first forward fold learns. They are never judged."""
_FEWEST_GROUPS = 6
"""With fewer, the groups alone are too few blocks for an interval."""
_SHARED_LABELS = 0.98


@dataclass
class Folds:
    """Everything here has an entry for each labelled row."""

    stored_as = "folds"

    method: str
    fold: Numbers
    """The fold in which it is judged, or -1."""
    blocks: Numbers
    """Rows that may err together share a block, and a block lies within a fold."""
    learns: Flags
    """For each fold, the rows that its models learn from."""
    start: Matrix
    end: Matrix
    """The time of the first row that shares its label, and the time at which that label is known. NaN without times."""
    labels: Numbers
    """A number that the rows of an id share, if they all repeat one label."""

    @property
    def shares_labels(self) -> bool:
        return bool(self.labels.max() + 1 < len(self.labels))

    @property
    def is_forward(self) -> bool:
        return self.method == FORWARD

    def allowed_for(self, judged: Flags) -> Flags:
        """Return the rows that a model may learn from if it is to be judged on these whole blocks."""
        return ~judged & ~(self.end > self.start[judged].min()) if self.is_forward else ~judged


def make_folds(roles: pa.Table, key: RowKey, target: Matrix, times: Matrix | None, delay: float) -> Folds:
    """Return forward folds if the times allow them, or else folds of whole groups, ids or rows."""
    ids = _ids(roles, key, len(target))
    labels = ids if _has_one_label(ids, target) else np.arange(len(ids))
    if times is not None:
        folds = _forward(labels, times, delay)
        if folds:
            return folds
    groups = _numbered(key.machine_hashes(roles)) if key.machine else np.zeros_like(ids)
    choices = [
        (groups, f"folds of whole groups, by {' and '.join(key.machine)}"),
        (ids, f"folds of whole ids, by {key.id}"),
    ]
    units, method = next(
        ((units, method) for units, method in choices if 1 < units.max() + 1 < len(units)),
        (ids if ids.max() else _numbered(mix(np.arange(len(ids), dtype=np.uint64))), "stratified folds"),
    )
    blocks = _dealt(units, target)
    fold = blocks % FOLDS
    if units.max() + 1 < _FEWEST_GROUPS and not _has_one_label(units, target):
        smaller = ids if ids.max() > units.max() else np.arange(len(ids))
        blocks = _dealt(smaller, target) // FOLDS * FOLDS + fold
    learns = fold != np.arange(fold.max() + 1)[:, None]
    untimed = np.full(len(ids), np.nan)
    return Folds(method, fold, blocks, learns, untimed, untimed, labels)


def _ids(roles: pa.Table, key: RowKey, rows: int) -> Numbers:
    """Number the ids in an order that does not depend on the rows'. A row without an id is one of its own."""
    keys = mix(np.arange(rows, dtype=np.uint64))
    if key.id:
        keys = np.where(observed_flags(roles[key.id]), RowKey(machine=key.machine, id=key.id).hashes(roles), keys)
    return _numbered(keys)


def _numbered(keys: Keys) -> Numbers:
    return np.unique(keys, return_inverse=True)[1]


def _extremes(units: Numbers, values: Matrix) -> tuple[Matrix, Matrix]:
    """Return each unit's lowest and highest value."""
    low = np.full(units.max() + 1, np.nan)
    high = low.copy()
    np.fmin.at(low, units, values)
    np.fmax.at(high, units, values)
    return low, high


def _has_one_label(units: Numbers, target: Matrix) -> bool:
    low, high = _extremes(units, target)
    is_repeated = np.bincount(units) > 1
    return bool((low == high)[is_repeated].sum() >= _SHARED_LABELS * is_repeated.sum())


def _dealt(units: Numbers, target: Matrix) -> Numbers:
    """Deal whole units to the blocks in the order of their mean target, so that each block gets every kind."""
    order = np.argsort(np.bincount(units, target) / np.bincount(units), kind="stable")
    return np.argsort(order)[units] % _BLOCKS


def _forward(units: Numbers, times: Matrix, delay: float) -> Folds | None:
    """Cut the later labels into stretches of equally many. Return None if the times cannot divide the rows."""
    first, last = _extremes(units, times)
    is_timed = ~np.isnan(first)
    if is_timed.mean() < 0.5:
        return None
    # Units that start at one moment stay together. Those without a time count as the earliest.
    place = np.searchsorted(np.sort(first[is_timed]), first) / is_timed.sum()
    blocks = np.where(is_timed, np.floor((place - _FIRST_SHARE) / (1 - _FIRST_SHARE) * _BLOCKS), -1).astype(np.intp)
    if blocks.max() < 0:  # most rows share the last moment
        blocks = np.where(first == np.nanmax(first), 0, -1)
    blocks = np.maximum(blocks, -1)[units]
    folds = Folds(FORWARD, np.full(len(units), -1), blocks, np.empty(0, bool), first[units], last[units] + delay, units)
    stretch = blocks * FOLDS // _BLOCKS
    learns: list[Flags] = []
    for number in np.unique(stretch[blocks >= 0]):
        allowed = folds.allowed_for(stretch == number)
        if allowed.sum() >= max(2, _FIRST_SHARE / 4 * len(units)):
            folds.fold[stretch == number] = len(learns)
            learns.append(allowed)
    folds.learns = np.array(learns)
    return folds if learns else None
