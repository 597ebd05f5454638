"""Trainings as MLflow runs, and promoted models in MLflow's registry.

Each step first looks for what an earlier export left, so an export that was cut short can be repeated.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.pyfunc
from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param, Run

from salvage import __version__
from salvage.core.storage import Location
from salvage.errors import InputError
from salvage.report.page import attempt_page
from salvage.settings.export import Mlflow
from salvage.store import registry
from salvage.store.attempt import Attempt
from salvage.store.training_records import Decision, Leaderboard, ModelCard

_ID_TAG = "salvage_id"
"""On a run and on a model version: the id of the training, which is also that of its model."""
_RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
_MAX_PARAM_LENGTH = 500
"""What the oldest servers take. settings.json holds the whole values."""


def export_trainings(root: Location, name: str, settings: Mlflow, trainings: list[str]) -> None:
    """Log the trainings of these ids, register those that were promoted, and move the alias."""
    uri = settings.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
    if not uri:
        raise InputError("set export.mlflow.tracking_uri, or MLFLOW_TRACKING_URI in the environment")
    model_name = settings.model or f"salvage-{name}"
    with _failing_quickly():
        client = MlflowClient(uri, registry_uri=os.environ.get("MLFLOW_REGISTRY_URI", uri))
        experiment = _experiment(client, settings.experiment or f"salvage-{name}")
        promoted = {promotion.model for promotion in registry.history(root)}
        for training in trainings:
            run = _log_run(client, experiment, Attempt(root, training))
            if training in promoted:
                _register(client, model_name, run, root, training)
        # A promotion or rollback may come meanwhile, and its export may end before this one.
        aliased = None
        while (card := registry.current(root)) and card.id != aliased:
            run = _log_run(client, experiment, Attempt(root, card.id))
            version = _register(client, model_name, run, root, card.id)
            client.set_registered_model_alias(model_name, settings.alias, version)
            aliased = card.id


@contextmanager
def _failing_quickly() -> Iterator[None]:
    """The client would try an absent server for minutes, and takes its number of tries only from the environment."""
    is_set_by_user = _RETRIES in os.environ
    os.environ.setdefault(_RETRIES, "1")
    try:
        yield
    except MlflowException as error:
        raise OSError(error.message) from None
    finally:
        if not is_set_by_user:
            os.environ.pop(_RETRIES, None)


def _experiment(client: MlflowClient, name: str) -> str:
    found = client.get_experiment_by_name(name)
    return found.experiment_id if found else client.create_experiment(name)


def _log_run(client: MlflowClient, experiment: str, attempt: Attempt) -> Run:
    found = client.search_runs([experiment], f"tags.{_ID_TAG} = '{attempt.id}'")
    started = int(attempt.started.timestamp() * 1000)
    run = found[0] if found else client.create_run(experiment, started, {_ID_TAG: attempt.id}, attempt.id)
    if run.info.status == "FINISHED":
        return run
    run_id = run.info.run_id
    decision = attempt.find(Decision)
    if decision:
        settings = attempt.dataset.model_dump(mode="json", exclude_defaults=True)
        leaderboard = attempt.find(Leaderboard)
        client.set_tag(run_id, "outcome", decision.outcome)
        client.set_tag(run_id, "reason", decision.reason)
        client.log_text(run_id, attempt_page(attempt, has_ended=True), "report.html")
    else:  # retention has removed the attempt, and kept its model
        card = ModelCard.load(registry.card_file(attempt.root, attempt.id))
        settings = card.settings
        leaderboard = card.leaderboard
        client.set_tag(run_id, "outcome", "promoted")
    client.log_dict(run_id, settings, "settings.json")
    client.log_batch(run_id, params=list(_params(settings)))
    if leaderboard:
        client.log_dict(run_id, leaderboard.model_dump(mode="json"), "leaderboard.json")
        client.log_batch(run_id, metrics=_metrics(leaderboard, started))
    seconds = sum(stage.seconds for stage in attempt.stages)
    client.set_terminated(run_id, end_time=started + int(seconds * 1000))
    return run


def _params(settings: dict[str, Any]) -> Iterator[Param]:
    """Only the names of settings become keys, since MLflow refuses many characters that a column's name can have."""
    training = {f"training.{key}": value for key, value in settings.get("training", {}).items()}
    for key, value in (settings | training).items():
        if key not in ("training", "export"):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield Param(key, text[:_MAX_PARAM_LENGTH])


def _metrics(leaderboard: Leaderboard, timestamp: int) -> list[Metric]:
    """Return each candidate's score, and the chosen one's again under the metric's bare name."""
    scores = {}
    for entry in leaderboard.entries:
        scores[f"{leaderboard.metric}/{entry.name}"] = entry.reporting.value
        if entry.name == leaderboard.chosen:
            scores[leaderboard.metric] = entry.reporting.value
    return [Metric(key, value, timestamp, 0) for key, value in scores.items() if value is not None]


def _register(client: MlflowClient, name: str, run: Run, root: Location, model: str) -> str:
    """Return the version under which the model is registered, adding it if there is none."""
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    for version in client.search_model_versions(f"run_id = '{run.info.run_id}'"):
        if version.name == name:
            return version.version
    with TemporaryDirectory(prefix="salvage-") as scratch:
        client.log_artifacts(run.info.run_id, _save_pyfunc(Path(scratch), root, model), "model")
    source = f"{run.info.artifact_uri}/model"
    return client.create_model_version(name, source, run.info.run_id, tags={_ID_TAG: model}).version


def _save_pyfunc(scratch: Path, root: Location, model: str) -> str:
    card_file = registry.card_file(root, model)
    for file in card_file.parent.children():
        copy = scratch / "output" / file.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        root.fs.get_file(file.path, str(copy))
    versions = ModelCard.load(card_file).versions
    libraries = [f"{library}=={version}" for library, version in versions.items() if library != "salvage"]
    folder = str(scratch / "pyfunc")
    mlflow.pyfunc.save_model(
        folder,
        loader_module="salvage.integrations.mlflow_model",
        data_path=str(scratch / "output"),
        pip_requirements=[f"airflow-provider-salvage>={__version__}", *libraries],
    )
    return folder
