"""The folders of Dataset files from which the included DAGs are built, and what Airflow adds to a Dataset."""

import traceback
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from airflow.configuration import AIRFLOW_HOME, conf
from airflow.sdk import DAG, Param, get_current_context

from salvage.airflow.ids import is_valid_schedule
from salvage.dataset import Dataset
from salvage.errors import InputError, unknown_name

_DAG_MODULE_PREFIX = "unusual_prefix_"
"""How the names begin under which Airflow imports DAG files."""


def dataset_files() -> dict[str, Path]:
    """Return the Dataset files, by file name without its ending."""
    return {file.stem: file for folder in _dataset_folders() for file in sorted(folder.glob("*.y*ml"))}


def no_datasets_message() -> str:
    folders = " or ".join(map(str, _dataset_folders()))
    return (
        f"there is no Dataset file in {folders}; put include/datasets beside or inside the folder of the DAGs, "
        "or name another folder in Airflow's setting [salvage] datasets_folders"
    )


def listed_dataset(name: str) -> Dataset:
    """Load the Dataset file of this name. The name may come from a trigger, so it is never joined to a path."""
    files = dataset_files()
    if not files:
        raise InputError(no_datasets_message())
    if name not in files:
        raise InputError(unknown_name("dataset file", name, files))
    dataset = Dataset.from_yaml(files[name])
    if dataset.schedule and not is_valid_schedule(dataset.schedule):
        raise InputError(f"{files[name]}: schedule: {dataset.schedule!r} is no cron expression, such as '0 * * * *'")
    return complete(dataset)


def complete(dataset: Dataset) -> Dataset:
    """Give the Dataset absolute paths, an output folder, and the project's own suites if there are any."""
    suites = _included("expectations")
    if dataset.guards.folder is None and suites.is_dir():
        dataset = dataset.updated(guards=dataset.guards.updated(folder=str(suites)))
    if dataset.output is None:
        folder = conf.get("salvage", "output_folder", fallback=f"{AIRFLOW_HOME}/salvage").rstrip("/")
        conn_id = conf.get("salvage", "output_conn_id", fallback=None)
        dataset = dataset.updated(output=f"{folder}/{dataset.name}", output_conn_id=conn_id or None)
    return dataset.rooted(Path.cwd())


def included_dag(dag_id: str, description: str, params: dict[str, Param], given: dict[str, Any]) -> DAG:
    """Build a DAG that runs when it is triggered for a listed dataset. The user's `given` arguments win."""
    defaults: dict[str, Any] = {"tags": ["salvage"], "description": description, "is_paused_upon_creation": False}
    return DAG(dag_id, params=_dataset_param() | params, **defaults | given)


def _dataset_param() -> dict[str, Param]:
    # No enum: a file that is added must be usable before this DAG is parsed again.
    names = list(dataset_files())
    default = names[0] if names else ""
    return {"dataset": Param(default, type="string", examples=names, description="Its file's name")}


def _dataset_folders() -> list[Path]:
    configured = conf.get("salvage", "datasets_folders", fallback=None)
    if configured:
        return [Path(folder.strip()) for folder in configured.split(",")]
    return [_included("datasets")]


def _included(name: str) -> Path:
    """Return the folder `include/<name>` of the project, or its usual place if there is none.

    It lies beside the folder of the DAGs, or inside it, since managed services copy only that folder.
    """
    for folder in _dag_folders():
        for place in folder.parent, folder:
            if (place / "include" / name).is_dir():
                return place / "include" / name
    return next(_dag_folders()).parent / "include" / name


def _dag_folders() -> Iterator[Path]:
    """Yield the folders that may hold the DAGs. That of a Git bundle changes with each commit."""
    configured = Path(conf.get("core", "dags_folder"))
    file = _current_dag_file()
    if file and not file.is_relative_to(configured):
        yield file.parent
        yield from [folder for folder in file.parents if folder.name == "dags"][:1]
    yield configured
    if file is None:
        yield from _bundle_folders()


def _current_dag_file() -> Path | None:
    """Return the file that Airflow is parsing, or that of the running task."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").startswith(_DAG_MODULE_PREFIX):
            return Path(frame.f_code.co_filename)
    try:
        return Path(get_current_context()["dag"].fileloc)
    except RuntimeError:
        return None


@cache
def _bundle_folders() -> list[Path]:
    """Return where the DAG processor keeps each bundle. The API server parses no DAG, so it has to look there."""
    from airflow.dag_processing.bundles.manager import DagBundlesManager

    folders = [Path(bundle.path) for bundle in DagBundlesManager().get_all_dag_bundles()]
    return [place for folder in folders for place in (folder, folder / "dags")]
