"""A dataset's open problems."""

import os
from collections.abc import Callable
from pathlib import Path

from salvage.api.arguments import AnyConnections, DatasetLike, PathLike, is_bare_path, output_of, resolve
from salvage.dataset import Dataset
from salvage.errors import InputError
from salvage.pipeline import health
from salvage.pipeline.health import feed
from salvage.store.problems import Problem
from salvage.store.status import Status


def status(dataset: DatasetLike, *, output: PathLike | None = None) -> list[Problem]:
    """Return the dataset's open problems, errors first. The list is empty if it is healthy.

    Each has a `kind`, a `severity`, a `cause`, a `fix`, and the time `since` when it is open.

    Args:
        dataset: A Dataset, its settings, the path of its YAML file, or the path of its output folder. Given only
            the folder, it does not look at the source, so it cannot find a feed that has gone silent.
        output: The output folder, in place of the Dataset's.

    Example:
        >>> problems = salvage.status({"source": "mistyped/*.csv", "output": "unused"})
        >>> [problem.kind for problem in problems]
        ['no_files']
    """
    return full_status(dataset, output).problems


def full_status(dataset: DatasetLike, output: PathLike | None = None) -> Status:
    if is_bare_path(dataset):
        return health.refresh(AnyConnections().locate(str(dataset)))
    if isinstance(dataset, str | os.PathLike):
        return status_of_file(Path(dataset), lambda: resolve(dataset, output))
    return _check(resolve(dataset, output))


def status_of_file(file: Path, load: Callable[[], Dataset]) -> Status:
    """A file that cannot be loaded is a problem like any other, rather than an error."""
    try:
        dataset = load()
    except InputError as error:
        return Status.of_problem(file.stem, feed.invalid_dataset(file, error))
    return _check(dataset)


def _check(dataset: Dataset) -> Status:
    try:
        return health.check(dataset, output_of(dataset), AnyConnections())
    except (InputError, OSError) as error:
        if dataset.output is None:
            raise
        return Status.of_problem(dataset.name, feed.unreadable("output", dataset.output, error))
