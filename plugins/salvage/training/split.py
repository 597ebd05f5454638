"""Which rows are held out from everything that is fitted."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.keys import hashes, mix
from salvage.core.tables import Column, observed_flags
from salvage.core.target import Task
from salvage.core.time import timeline
from salvage.dataset import Dataset

LATEST_PERIOD = "the latest period"
MAX_HELD_OUT = 100_000
"""More labelled rows than this would sharpen no comparison, and training would miss them."""


def hold_out(roles: pa.Table, dataset: Dataset, task: Task) -> tuple[NDArray[np.bool_], str]:
    """Flag the held-out rows, and say how they were chosen. Unlabelled rows of a held-out period or group go too."""
    target = roles[dataset.target]
    labelled = observed_flags(target)
    share = min(dataset.training.held_out, MAX_HELD_OUT / max(1, labelled.sum()))
    if dataset.time and (latest := _latest_period(timeline(roles, dataset.time), labelled, share)) is not None:
        return latest, LATEST_PERIOD
    strata = _strata(target, labelled, task)
    if (flags := _draw(unit_keys(roles, dataset), strata, labelled, share)).any():
        return flags, "a stratified split" + (f" by {dataset.group}" if dataset.group else "")
    # There is one group only.
    return _draw(mix(np.arange(len(roles), dtype=np.uint64)), strata, labelled, share), "a stratified split"


def _latest_period(time: Column, labelled: NDArray[np.bool_], share: float) -> NDArray[np.bool_] | None:
    """None where the times cannot divide the labelled rows."""
    times = time.filter(labelled).drop_null()
    if len(times) < max(2, labelled.sum() / 2):
        return None
    last = max(0, len(times) - 1 - max(1, round(len(times) * share)))
    edge = times[np.argpartition(times.to_numpy(zero_copy_only=False), last)[last]]
    # Rows of one moment stay on one side.
    for compare in (pc.greater, pc.greater_equal):
        flags = compare(time, edge).fill_null(False).to_numpy(zero_copy_only=False)
        if 0 < (flags & labelled).sum() < len(times):
            return flags
    return None


def unit_keys(roles: pa.Table, dataset: Dataset) -> NDArray[np.uint64]:
    """A pseudo-random number for each row, shared by the rows of a group or id, and the same in every run."""
    keys = mix(np.arange(len(roles), dtype=np.uint64))
    for name in filter(None, [dataset.id, dataset.group]):
        keys = np.where(observed_flags(roles[name]), hashes(roles[name]), keys)
    return keys


def _strata(target: Column, labelled: NDArray[np.bool_], task: Task) -> NDArray[np.intp]:
    """Of each labelled row: its quartile, or its class, numbered from the rarest."""
    values = target.filter(labelled)
    if task == "regression":
        numbers = values.cast(pa.float64(), safe=False).to_numpy()
        return np.searchsorted(np.quantile(numbers, [0.25, 0.5, 0.75]) if len(numbers) else [], numbers)
    classes = pc.index_in(values, pc.unique(values)).to_numpy()
    return np.argsort(np.argsort(np.bincount(classes), kind="stable"))[classes]


def _draw(
    keys: NDArray[np.uint64], strata: NDArray[np.intp], labelled: NDArray[np.bool_], share: float
) -> NDArray[np.bool_]:
    """Take the units with the lowest keys of each stratum, so that new rows move few old ones to the other side."""
    labelled_keys, placed, held = keys[labelled], np.empty(0, np.uint64), [np.empty(0, np.uint64)]
    for stratum in range(strata.max(initial=-1) + 1):
        units = np.sort(labelled_keys[strata == stratum])
        units = units[np.r_[True, units[1:] != units[:-1]][: len(units)]]
        # A unit belongs to the first stratum that it has a row in.
        units = units[~np.isin(units, placed, assume_unique=True)]
        placed = np.concatenate([placed, units])
        held.append(units[: min(len(units) - 1, max(1, round(len(units) * share)))])
    return pc.is_in(keys, pa.array(np.concatenate(held))).to_numpy(zero_copy_only=False)
