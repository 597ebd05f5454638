"""Prepare, train and score. Each imports its stages when it runs, since some take seconds to import."""

import getpass
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from salvage.api.arguments import (
    AnyConnections,
    DatasetLike,
    PathLike,
    is_bare_path,
    output_of,
    resolve,
    resolve_output,
)
from salvage.api.display import current_display
from salvage.api.results import PrepareResult, ScoreResult, TrainResult
from salvage.core.storage import Location
from salvage.dataset import Dataset
from salvage.errors import InputError
from salvage.integrations import export as exporting
from salvage.pipeline import health
from salvage.settings.estimators import allow_estimator
from salvage.store import registry
from salvage.store.attempt import Attempt, Skipped
from salvage.store.manifest import Manifest
from salvage.store.training_records import Decision

_FIXED_BY_THE_RUN = {"task", "held_out"}
"""The training settings that decide which rows a run holds out, so that only `prepare` can change them."""


def prepare(dataset: DatasetLike, *, output: PathLike | None = None, **settings: Any) -> PrepareResult:
    """Find, guard and publish the largest complete sub-sets, as the DAG `salvage_prepare` does.

    Args:
        dataset: A Dataset, its settings, the path of its YAML file, or the path of its data.
        output: The output folder, in place of the Dataset's.
        **settings: Any settings of a Dataset, in place of its own.

    Raises:
        InputError: The data or the settings cannot be used.
        GuardError: A check of severity `fail` was not met, so nothing was published.

    Example:
        >>> result = salvage.prepare("plant.parquet", output="prepared", time="time", top_k=1)
        >>> len(salvage.load(result.output)) == result.shapes[0][0]
        True
    """
    resolved = resolve(dataset, output, **settings)
    is_bare_file = is_bare_path(dataset) and "name" not in settings
    attempt = Attempt.start(output_of(resolved), "prepare", resolved, is_bare_file=is_bare_file)
    with _reported(attempt) as report:
        manifest = _prepare(attempt)
    return PrepareResult(
        output=str(attempt.root),
        run=manifest.key,
        is_new=manifest.attempt == attempt.id,
        shapes=[(subset.rows, len(subset.columns)) for subset in manifest.subsets],
        warnings=manifest.warnings,
        report=report,
        manifest=manifest,
    )


def train(
    dataset: DatasetLike,
    *,
    run: str | None = None,
    estimator: str | None = None,
    metric: str | None = None,
    force: bool = False,
    approve: bool = False,
) -> TrainResult:
    """Train on a published run and promote the best model, as the DAG `salvage_train` does.

    Args:
        dataset: A Dataset, its settings, the path of its YAML file, or the path of its output folder.
        run: The key of a published run. The default is the newest.
        estimator: The name of an estimator class, in place of `training.estimator`.
        metric: The name of a scikit-learn scorer, in place of `training.metric`.
        force: Whether to promote whatever validation says.
        approve: Whether to give the approval that `training.approval`, or a rollback, asks for.

    Example:
        >>> plant = salvage.Dataset(source="plant.parquet", output="trained", time="time", target="off_spec")
        >>> _ = salvage.prepare(plant)
        >>> salvage.train(plant).outcome
        'promoted'
    """
    from salvage.pipeline import train as stages

    resolved, root = resolve_output(dataset)
    changes = resolved.training.model_dump(exclude_defaults=True, exclude=_FIXED_BY_THE_RUN) if resolved else {}
    if "estimator" in changes:
        changes.setdefault("parameters", {})  # those of the run may be another estimator's
    if estimator:
        allow_estimator(estimator)
        changes |= {"estimator": estimator, "parameters": {}}
    if metric:
        changes["metric"] = metric
    attempt = stages.start(root, run, force, None, **changes)
    with _reported(attempt) as report:
        ending = _train(attempt, approve)
    _export(resolved, root)
    in_service = registry.current(root)
    outcome: Any = "skipped" if isinstance(ending, Skipped) else ending.outcome
    return TrainResult(str(root), outcome, ending.reason, in_service.id if in_service else None, report)


def score(dataset: DatasetLike, *, output: PathLike | None = None, **settings: Any) -> ScoreResult:
    """Score the rows that have no score yet, as the DAG `salvage_score` does.

    Args:
        dataset: A Dataset, its settings, the path of its YAML file, or the path of data. Data is read with the
            settings that the model was trained with.
        output: The output folder that holds the model, in place of the Dataset's.
        **settings: Any settings of a Dataset, in place of its own.

    Example:
        >>> _ = salvage.score("plant.parquet", output="salvaged")
        >>> salvage.score("plant.parquet", output="salvaged").rows  # none is new
        0
    """
    from salvage.pipeline import score as stages

    display = current_display.get()
    resolved = resolve(dataset, output, **settings)
    root = output_of(resolved)
    if is_bare_path(dataset):
        resolved = _read_as_in_training(resolved, root)
    attempt = Attempt.start(root, "score", resolved, is_bare_file=is_bare_path(dataset))
    with _reported(attempt) as report:
        with display.stage("ingest"):
            stages.plan(attempt, AnyConnections())
        with display.stage("score"):
            ending = stages.publish(attempt)
        display.show([f"Skipped: {ending.reason}"] if isinstance(ending, Skipped) else stages.summary(attempt))
    _export(resolved, root)
    if isinstance(ending, Skipped):
        return ScoreResult(str(root), rows=0, review_rows=0, batch=None, reason=ending.reason, report=report)
    return ScoreResult(str(root), ending.rows, ending.review_rows, batch=ending.number, reason=None, report=report)


def rollback(dataset: DatasetLike, *, to: str | None = None) -> str:
    """Put an earlier model back in service, and return its id.

    Args:
        dataset: A Dataset, its settings, the path of its YAML file, or the path of its output folder.
        to: The id of a model that has been in service. The default is the one that the current model replaced.

    Example:
        >>> first = salvage.load_model("salvaged").id
        >>> _ = salvage.train("salvaged", force=True)
        >>> salvage.rollback("salvaged") == first
        True
    """
    from salvage.pipeline import describe_training

    resolved, root = resolve_output(dataset)
    promotion = registry.rollback(root, to)
    health.refresh(root)
    current_display.get().show([describe_training.promotion(promotion)])
    _export(resolved, root)
    return promotion.model


def export(dataset: DatasetLike) -> list[str]:
    """Bring the database table and the MLflow server of the setting `export` up to date. Return a line on each.

    `train`, `score` and `rollback` do this themselves. It is for a tool that was down, or that is new.

    Args:
        dataset: A Dataset, its settings, the path of its YAML file, or the path of its output folder.

    Example:
        >>> table = {"scores": {"url": "sqlite:///scores.db", "table": "plant_scores"}}
        >>> salvage.export({"source": "plant.parquet", "output": "salvaged", "export": table})
        ['Wrote ... scores to the table plant_scores']
    """
    resolved, root = resolve_output(dataset)
    lines = _export(resolved, root, recheck=True)
    if not lines:
        raise InputError("there is nothing to export to; set export.scores or export.mlflow in the Dataset")
    return lines


def _export(dataset: Dataset | None, root: Location, recheck: bool = False) -> list[str]:
    dataset = dataset or health.last_settings(root)
    if not (dataset.export.scores or dataset.export.mlflow):
        return []
    try:
        lines = exporting.export(dataset, root, AnyConnections(), recheck=recheck)
    finally:
        health.refresh(root)
    current_display.get().show(lines)
    return lines


@contextmanager
def _reported(attempt: Attempt) -> Iterator[str]:
    """Yield the path of the attempt's report, and write it however the enclosed work ends."""
    from salvage.report.page import report_file, write_report

    try:
        yield str(report_file(attempt))
    finally:
        current_display.get().show([f"Report: {write_report(attempt)}"])


def _prepare(attempt: Attempt) -> Manifest:
    from salvage.pipeline import describe
    from salvage.pipeline import prepare as stages

    display = current_display.get()
    with display.stage("ingest"):
        run = stages.ingest(attempt, AnyConnections())
    display.show(describe.ingested(run))
    remaining = [] if run.published() else list(stages.STAGES)
    for stage in remaining:
        with display.stage(stage):
            stages.advance(attempt, stage, run)
        if stage not in ("materialize", "report") and attempt.is_done(stage):
            display.show(describe.stage(run, stage)[0])
    manifest = stages.publish(attempt, run)
    if manifest.attempt == attempt.id:  # its sub-sets were listed just now
        display.show([f"Published run {manifest.key} in {attempt.root}"])
    else:
        display.show(describe.published(attempt, manifest))
    return manifest


def _train(attempt: Attempt, is_approved: bool) -> Decision | Skipped:
    from salvage.pipeline import describe_training
    from salvage.pipeline import train as stages

    display = current_display.get()
    with display.stage("plan"):
        plan = stages.plan(attempt)
    if isinstance(plan, Skipped):
        display.show([f"Skipped: {plan.reason}"])
        return plan
    display.show(describe_training.planned(plan))
    with display.stage("fit"):
        decision = stages.compare(attempt)
    display.show(stages.summary(attempt))
    is_proposed = decision.outcome == "proposed"
    if (is_proposed and is_approved) or (stages.awaits_approval(attempt) and display.confirm("Promote it?")):
        stages.approve(attempt, getpass.getuser())
    if decision.outcome == "proposed":
        decision = stages.promote(attempt)
        display.show(describe_training.decided(decision, attempt.id))
    return decision


def _read_as_in_training(given: Dataset, root: Location) -> Dataset:
    """A bare file has no settings of its own, so it gets those of the model in service."""
    trained = Dataset.parse(registry.require_current(root).settings)
    changes: dict[str, Any] = {"query": None, "conn_id": None, "output_conn_id": None, "labels": None, "window": None}
    changes["export"] = health.last_settings(root).export
    changes |= given.model_dump(exclude_defaults=True, exclude={"name"})
    changes["missing"] = trained.missing + given.missing
    changes["scoring"] = trained.scoring.updated(**given.scoring.model_dump(exclude_defaults=True) | {"source": None})
    return trained.updated(**changes)
