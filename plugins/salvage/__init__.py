"""Salvage finds the largest fully observed sub-sets of an incomplete table, guards them and trains on them."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names resolve on first use, so that provider discovery and DAG parsing load no data library.
_HOMES = {
    "Dataset": "salvage.dataset",
    "SalvageError": "salvage.errors",
    "InputError": "salvage.errors",
    "GuardError": "salvage.errors",
    "read": "salvage.ingest.assemble",
    "greedy": "salvage.maximizer",
    "maximize": "salvage.maximizer",
    "load": "salvage.store.subsets",
    "load_model": "salvage.scoring.model",
    "load_scores": "salvage.store.score_log",
    "Imputer": "salvage.impute",
    "SalvageTaskGroup": "salvage.airflow.task_group",
    "IngestOperator": "salvage.airflow.operators",
    "ProfileMissingnessOperator": "salvage.airflow.operators",
    "MaximizeOperator": "salvage.airflow.operators",
    "MaterializeSubsetsOperator": "salvage.airflow.operators",
    "GuardOperator": "salvage.airflow.operators",
    "PublishOperator": "salvage.airflow.operators",
    "subsets_asset": "salvage.airflow.operators",
    "TriggerTrainingOperator": "salvage.airflow.trigger",
    "ImputeOperator": "salvage.airflow.scoring",
    "scores_asset": "salvage.airflow.scoring",
    "NewDataSensor": "salvage.airflow.sensor",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'salvage' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
