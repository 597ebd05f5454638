"""Salvage finds the largest fully observed sub-sets of an incomplete table, guards them and trains on them."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Names resolve on first use, so that provider discovery and DAG parsing load no data library.
# __init__.pyi lists them again, with their types.
_MODULES = {
    "prepare": "salvage.api.jobs",
    "train": "salvage.api.jobs",
    "score": "salvage.api.jobs",
    "status": "salvage.api.health",
    "rollback": "salvage.api.jobs",
    "export": "salvage.api.jobs",
    "Dataset": "salvage.dataset",
    "SalvageError": "salvage.errors",
    "InputError": "salvage.errors",
    "GuardError": "salvage.errors",
    "Imputer": "salvage.impute",
    "read": "salvage.ingest.assemble",
    "greedy": "salvage.maximizer.greedy",
    "compile_kernels": "salvage.pipeline.compiling",
    "missingness": "salvage.api.profiling",
    "maximize": "salvage.maximizer",
    "load_model": "salvage.scoring.model",
    "load_scores": "salvage.store.score_log",
    "load": "salvage.store.subsets",
    "IngestOperator": "salvage.airflow.operators",
    "ProfileMissingnessOperator": "salvage.airflow.operators",
    "MaximizeOperator": "salvage.airflow.operators",
    "MaterializeSubsetsOperator": "salvage.airflow.operators",
    "GuardOperator": "salvage.airflow.operators",
    "PublishOperator": "salvage.airflow.operators",
    "subsets_asset": "salvage.airflow.operators",
    "ImputeOperator": "salvage.airflow.scoring",
    "scores_asset": "salvage.airflow.scoring",
    "ScoringTaskGroup": "salvage.airflow.scoring",
    "NewDataSensor": "salvage.airflow.sensor",
    "SalvageTaskGroup": "salvage.airflow.task_group",
    "TrainingTaskGroup": "salvage.airflow.training",
    "TriggerTrainingOperator": "salvage.airflow.trigger",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'salvage' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
