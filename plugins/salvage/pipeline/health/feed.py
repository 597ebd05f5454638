"""Problems that only a look at the Dataset file or at the source can find."""

import logging
import os
from datetime import UTC, datetime
from pathlib import Path

from salvage.core.display import moment, sentence
from salvage.core.storage import Location
from salvage.dataset import Dataset
from salvage.errors import SalvageError
from salvage.ingest import Look
from salvage.settings.base import duration_text
from salvage.store import registry
from salvage.store.owner import owner_of
from salvage.store.problems import Problem

log = logging.getLogger(__name__)

KINDS = ("no_files", "silent_feed", "unreadable_source")


def watched_sources(dataset: Dataset, root: Location) -> dict[str, Dataset]:
    """Return what each kind of run reads. Until there is a model, the rows to score wait."""
    from salvage.pipeline.score import unlabelled

    if dataset.target and registry.ledger(root).last():
        return {"prepare": dataset, "score": unlabelled(dataset)}
    return {"prepare": dataset}


def problems(source: Dataset, found: Look, watched_since: datetime) -> list[Problem]:
    """A silent feed's `since` is its deadline, which may lie ahead."""
    if found.state is None and not found.waiting:
        where = source.title if found.newest is None else f"the labels or joined sources of {source.title}"
        return [
            Problem(
                kind="no_files",
                subject=source.title,
                severity="error",
                cause=f"There is no file in {where}.",
                fix="Check the path in the Dataset, and that the export writes there.",
                since=watched_since,
            )
        ]
    if not source.max_age or found.newest is None:
        return []
    return [
        Problem(
            kind="silent_feed",
            subject=source.title,
            severity="error",
            cause=(
                f"There has been no new data in {source.title} since {moment(found.newest)}, "
                f"and max_age is {duration_text(source.max_age)}."
            ),
            fix="Check the export that writes there, and that the watcher is running.",
            since=found.newest + source.max_age,
        )
    ]


def unreadable(what: str, place: str, error: Exception) -> Problem:
    """`what` is `source` or `output`."""
    return Problem(
        kind=f"unreadable_{what}",
        subject=place,
        severity="error",
        cause=sentence(f"The {what} {place} cannot be read: {describe_error(error)}"),
        fix="Check its address, its connection and its permissions.",
        since=datetime.now(UTC),
    )


def invalid_dataset(file: str | os.PathLike[str], error: Exception) -> Problem:
    path = Path(file)
    since = datetime.fromtimestamp(path.stat().st_mtime, UTC) if path.exists() else datetime.now(UTC)
    return Problem(
        kind="invalid_dataset",
        severity="error",
        cause=sentence(f"The Dataset is invalid, so nothing runs: {describe_error(error)}"),
        fix=f"Correct {path.name}.",
        since=since,
    )


def shared_output(dataset: Dataset, root: Location) -> Problem | None:
    owner = owner_of(root)
    if owner in (None, dataset.name):
        return None
    return Problem(
        kind="shared_output",
        severity="error",
        cause=f"The output {root} belongs to the Dataset {owner!r}, so nothing runs.",
        fix="Give this Dataset an output of its own or, if it is the same one, its old name.",
        setting=f"name: {owner}",
        since=datetime.now(UTC),
    )


def describe_error(error: Exception) -> str:
    """Other libraries' messages can quote credentials, so they go only to the log."""
    if isinstance(error, SalvageError):
        return str(error)
    log.warning("Could not read a dataset's files", exc_info=error)
    return f"{type(error).__name__}; see the log"
