"""Whether a published run should start training."""

from datetime import UTC, datetime

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.storage import Location, digest
from salvage.pipeline.run import Run
from salvage.profile.outages import as_numbers
from salvage.store.manifest import Manifest, Versioned


class LastTraining(Versioned):
    """The last run that was handed to a training DAG."""

    key: str
    started: datetime
    labelled_rows: int
    newest_label: float | None
    """The time of its newest labelled row, as a number."""


def claim_training(run: Run, manifest: Manifest, trainer: str) -> str | None:
    """Note that this run goes to `trainer`, or else say why it is held back. A retry gets the same answer."""
    limits = run.dataset.training
    file = _file(run.root, trainer)
    if run.attempt.is_backfill or not (limits.min_interval or limits.min_new_rows):
        return None
    last = LastTraining.find(file)
    now = datetime.now(UTC)
    if last and last.key == manifest.key:
        return None
    if last and limits.min_interval and now - last.started < limits.min_interval:
        return f"the last training started {last.started:%Y-%m-%d %H:%M} UTC, less than training.min_interval ago"
    times = _label_times(run)
    rows = manifest.labelled_rows or manifest.source.rows
    if last:
        # A sliding window keeps the count level while rows are new, and late labels raise it while none is.
        later = 0 if times is None or last.newest_label is None else int((times > last.newest_label).sum())
        new = max(later, rows - last.labelled_rows)
        if new < limits.min_new_rows:
            return f"there are {new:,} new labelled rows, and training.min_new_rows is {limits.min_new_rows:,}"
    newest = times.max() if times is not None and len(times) else None
    LastTraining(key=manifest.key, started=now, labelled_rows=rows, newest_label=newest).save(file)
    return None


def _file(root: Location, trainer: str) -> Location:
    return root / f"state/training-{digest(trainer)[:12]}.json"


def _label_times(run: Run) -> NDArray[np.float64] | None:
    if run.time is None:
        return None
    times = run.time.filter(pc.is_valid(run.roles[run.dataset.target])) if run.dataset.target else run.time
    return as_numbers(times.drop_null())
