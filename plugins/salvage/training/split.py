"""Which rows prepare holds out from all that reads labels, and which column tells their order in time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.keys import Keys, hashes, key_text, mix
from salvage.core.parts import IngestedTable
from salvage.core.tables import Column, Flags, numbers, observed_flags
from salvage.core.target import Task
from salvage.core.time import in_microseconds
from salvage.dataset import Dataset

LATEST_PERIOD = "the latest period"
MAX_HELD_OUT = 100_000
"""More labelled rows than this would sharpen no comparison."""
_IN_ORDER = 0.95
"""The share of steps that go one way in a sorted column. Files of several machines go back once each."""


def validation_time(table: IngestedTable, time: list[str]) -> list[str]:
    """Return the time role or, without one, a column of timestamps that the rows are sorted by."""
    if time:
        return time
    for field in table.schema:
        if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type):
            times = numbers(in_microseconds(table.read([field.name])[0]))
            times = times[~np.isnan(times)]
            steps = np.sign(np.diff(times))
            one_way = max((steps > 0).sum(), (steps < 0).sum())
            if len(times) > table.rows / 2 and one_way >= max(2, _IN_ORDER * np.count_nonzero(steps)):
                return [field.name]
    return []


def hold_out(roles: pa.Table, dataset: Dataset, task: Task, time: Column | None) -> tuple[Flags, str]:
    """Flag the held-out rows, and say how they were chosen. Unlabelled rows of a held-out period or group go too."""
    target = roles[dataset.target]
    labelled = observed_flags(target)
    share = min(dataset.training.held_out, MAX_HELD_OUT / max(1, labelled.sum()))
    latest = None if time is None else _latest_period(time, labelled, share)
    if latest is not None:
        return latest, LATEST_PERIOD
    strata = _strata(target, labelled, task)
    flags = _draw(_unit_keys(roles, dataset), strata, labelled, share)
    if flags.any():
        return flags, "a stratified split" + (f" by {dataset.group}" if dataset.group else "")
    # There is one group only.
    return _draw(mix(np.arange(len(roles), dtype=np.uint64)), strata, labelled, share), "a stratified split"


def _latest_period(time: Column, labelled: Flags, share: float) -> Flags | None:
    """Return None where the times cannot divide the labelled rows."""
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


def _unit_keys(roles: pa.Table, dataset: Dataset) -> Keys:
    """Return a pseudo-random number for each row, shared by the rows of a group or id, and the same in every run."""
    keys = mix(np.arange(len(roles), dtype=np.uint64))
    for name in filter(None, [dataset.id, dataset.group]):
        keys = np.where(observed_flags(roles[name]), hashes(key_text(roles[name])), keys)
    return keys


def _strata(target: Column, labelled: Flags, task: Task) -> NDArray[np.intp]:
    """Return each labelled row's quartile, or its class, numbered from the rarest."""
    values = target.filter(labelled)
    if task == "regression":
        quantities = numbers(values)
        return np.searchsorted(np.quantile(quantities, [0.25, 0.5, 0.75]) if len(quantities) else [], quantities)
    classes = pc.index_in(values, pc.unique(values)).to_numpy()
    return np.argsort(np.argsort(np.bincount(classes), kind="stable"))[classes]


def _draw(keys: Keys, strata: NDArray[np.intp], labelled: Flags, share: float) -> Flags:
    """Take the units with the lowest keys of each stratum, so that new rows move few old ones to the other side."""
    labelled_keys = keys[labelled]
    placed = np.empty(0, np.uint64)
    held = [np.empty(0, np.uint64)]
    for stratum in range(strata.max(initial=-1) + 1):
        units = np.sort(labelled_keys[strata == stratum])
        units = units[np.r_[True, units[1:] != units[:-1]][: len(units)]]
        # A unit belongs to the first stratum that it has a row in.
        units = units[~np.isin(units, placed, assume_unique=True)]
        placed = np.concatenate([placed, units])
        held.append(units[: min(len(units) - 1, max(1, round(len(units) * share)))])
    return pc.is_in(keys, pa.array(np.concatenate(held))).to_numpy(zero_copy_only=False)
