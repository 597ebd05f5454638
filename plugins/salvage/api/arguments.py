"""From what a caller gives to a Dataset, its output folder and its connections."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from salvage.core.storage import Connections, Location
from salvage.dataset import Dataset
from salvage.errors import InputError

PathLike = str | os.PathLike[str]
DatasetLike = Dataset | Mapping[str, Any] | PathLike


def is_bare_path(given: DatasetLike) -> bool:
    """Whether this is the path of data or of an output folder, which brings no settings."""
    return isinstance(given, str | os.PathLike) and not os.fspath(given).lower().endswith((".yaml", ".yml"))


def resolve(given: DatasetLike, output: PathLike | None = None, **settings: Any) -> Dataset:
    """Return the Dataset with these settings replaced, and with absolute paths."""
    if not isinstance(given, Dataset | Mapping | str | os.PathLike):
        raise InputError(
            f"expected a Dataset, its settings or a path, not a {type(given).__name__}; save the table as Parquet, "
            "or use salvage.missingness and salvage.maximize, which take tables"
        )
    if output is not None:
        settings["output"] = output
    changed = Dataset.of(given).updated(**settings).rooted(Path.cwd())
    return Dataset.of(changed)  # which allows the estimator that `settings` may name


def resolve_output(given: DatasetLike) -> tuple[Dataset | None, Location]:
    """Return the Dataset and its output folder. A bare path is an output folder, and has no Dataset."""
    if is_bare_path(given):
        return None, Connections().locate(str(given))
    dataset = resolve(given)
    return dataset, output_of(dataset)


def output_of(dataset: Dataset) -> Location:
    if dataset.output is None:
        raise InputError("there is no output folder; set output in the Dataset, or give --out or output=")
    return AnyConnections().locate(dataset.output, dataset.output_conn_id)


class AnyConnections(Connections):
    """Loads Airflow only when one of its connections is named."""

    def locate(self, url: Any, conn_id: str | None = None) -> Location:
        return _airflow().locate(url, conn_id) if conn_id else super().locate(url)

    def database(self, conn_id: str) -> Any:
        return _airflow().database(conn_id)


def _airflow() -> Connections:
    from salvage.airflow.connections import AirflowConnections

    return AirflowConnections()
