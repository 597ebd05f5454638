"""Profiling a table or a source without publishing anything."""

import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from salvage.api.arguments import AnyConnections, DatasetLike, resolve
from salvage.api.display import current_display
from salvage.core.tables import Table, named_columns, plain
from salvage.dataset import Dataset
from salvage.errors import InputError, unknown_name
from salvage.pipeline import prepare
from salvage.pipeline.profiling import profile_table
from salvage.pipeline.run import Run
from salvage.profile.summary import Profile
from salvage.settings.roles import Roles
from salvage.store.attempt import Attempt


def missingness(
    source: Table | DatasetLike,
    *,
    time: Hashable | Sequence[Hashable] = None,
    id: Hashable = None,
    group: Hashable = None,
    target: Hashable = None,
    ignore: Hashable | Sequence[Hashable] = None,
    **settings: Any,
) -> Profile:
    """Find where a table's gaps are: by column and row, as patterns and outages, and from sources that do not line up.

    Args:
        source: A pandas, Arrow or Polars table or a 2-D array, whose cells are taken as they are. Or a Dataset, its
            settings, the path of its YAML file or the path of its data, which is read as a run would read it.
        time: The time column, or a date and a time-of-day column. Outages are then measured in time.
        id: The column that names a part or batch.
        group: The column that names the machine. Each machine has its own outages.
        target: The column to predict.
        ignore: Other columns that are no features.
        **settings: For a path or Dataset only: any of a Dataset's settings, such as `missing=[-200]`.

    Example:
        >>> import pandas as pd
        >>> profile = missingness(pd.DataFrame({"flow": [1.0, None, None, 4.0], "level": [1, 2, 3, 4]}))
        >>> profile
        <Profile of 4 rows × 2 columns: 25% missing>
        >>> profile.to_pandas()["missing"].tolist()
        [2, 0]
    """
    given = {"time": time, "id": id, "group": group, "target": target, "ignore": ignore}
    roles: dict[str, Any] = {role: name for role, name in given.items() if name is not None}
    if isinstance(source, Dataset | Mapping | str | os.PathLike):
        with profiled_run(resolve(source, **roles, **settings)) as run:
            return run.profile
    for name in settings:
        if name in Dataset.model_fields:
            raise InputError(f"{name} applies to files, and a table in memory is taken as it is; give its path instead")
        raise InputError(unknown_name("setting", name, given))
    columns = named_columns(source)
    table = pa.table({str(name): plain(column) for name, column in columns.items()})
    if table.num_columns < len(columns):
        raise InputError("two columns have the same name when written as text; rename one")
    return profile_table(table, Roles.parse(roles))


@contextmanager
def profiled_run(dataset: Dataset) -> Iterator[Run]:
    """Ingest and profile a Dataset in a temporary folder, which lasts as long as the context."""
    display = current_display.get()
    connections = AnyConnections()
    with TemporaryDirectory(prefix="salvage-") as scratch:
        attempt = Attempt.start(connections.locate(scratch), "prepare", dataset)
        with display.stage("ingest"):
            prepare.ingest(attempt, connections)
        with display.stage("profile"):
            prepare.advance(attempt, "profile")
        yield Run(attempt)
