"""The operators that score and impute, and the DAG `salvage_score`."""

from collections.abc import Sequence
from typing import Any

from airflow.providers.common.compat.sdk import AirflowSkipException
from airflow.sdk import DAG, Asset, Context, TaskGroup, XComArg

from salvage.airflow.base import (
    AFTER_SKIPS,
    HANDLE,
    DatasetLike,
    DatasetOperator,
    ModelOperator,
    connections,
    handle_of,
    live_figures,
    output_of,
    send_gauges,
    take_arguments,
)
from salvage.airflow.catalog import included_dag
from salvage.airflow.export import ExportOperator, end_group, idle_exports
from salvage.airflow.form import settled_param
from salvage.airflow.operators import PUBLISHED
from salvage.errors import InputError
from salvage.guard.runner import second_process


def scores_asset(name: str) -> Asset:
    """Return the asset that is updated whenever the dataset of this name publishes a batch of scores."""
    return Asset(f"salvage/{name}/scores")


class FindNewRowsOperator(DatasetOperator):
    """Ingest, and find the rows past the watermark. Without a promoted model or a new row it is skipped.

    Its `output` numbers the shards that hold new rows. A single one needs no mapped task.
    """

    def work(self, context: Context) -> list[int]:
        from salvage.pipeline import score
        from salvage.store.attempt import Skipped

        attempt = self.start_attempt(context, "score", self.resolve(context))
        plan = score.plan(attempt, connections(), self.wants_settled_only(context))
        if isinstance(plan, Skipped):
            send_gauges(attempt, live_figures(attempt))  # a label alone changes them, and scores no row
            self.leave_out(idle_exports(self, attempt))
            raise AirflowSkipException(plan.reason)
        self.conclude(attempt, [f"{plan.rows:,} new rows for the model {plan.model}"], new_rows=plan.rows)
        if len(plan.shards) > 1:
            return list(range(len(plan.shards)))
        self.leave_out(self.followers(ScoreShardOperator))
        return []

    def default_name(self) -> str:
        # A name from this DAG and group would lead to another output than the model's.
        raise InputError("give the Dataset a name, by which scoring finds the model that was trained for it")


class ScoreShardOperator(ModelOperator):
    """Score the new rows of one shard."""

    def __init__(self, *, shard: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shard = shard

    def work(self, context: Context) -> None:
        from salvage.pipeline import score

        score.score_shard(self.open_attempt(), self.shard)


class PublishScoresOperator(ModelOperator):
    """Score the rows that no mapped task has scored, guard the scores, and publish them if they pass.

    It updates the asset `salvage/<name>/scores`.
    """

    lineage = "score"

    def __init__(self, *, outlets: Sequence[Any] = (), **kwargs: Any) -> None:
        super().__init__(outlets=[*outlets, PUBLISHED], **kwargs)

    def work(self, context: Context) -> dict[str, Any]:
        with second_process():
            from salvage.pipeline import score
            from salvage.store.attempt import Skipped

            attempt = self.open_attempt()
            batch = score.publish(attempt)
        self.leave_out(idle_exports(self, attempt))
        if isinstance(batch, Skipped):
            raise AirflowSkipException(batch.reason)
        figures: dict[str, Any] = {
            "batch": batch.number,
            "scored_rows": batch.rows,
            "review_rows": batch.review_rows,
            "score_confidence": batch.mean_confidence,
            "alarm_rows": batch.alarm_rows,
            "rescored_rows": batch.rescored_rows,
            "sensor_faults": len(batch.faults),
            **live_figures(attempt),
        }
        context["outlet_events"][PUBLISHED].add(scores_asset(attempt.dataset.name), extra=handle_of(attempt) | figures)
        return self.conclude(attempt, score.summary(attempt), **figures)


class ImputeOperator(DatasetOperator):
    """Write a copy of the source whose features have no gaps, with the filled cells flagged.

    It returns the copy's address as `file`, and as `imputer` an id by which later tasks can use the same imputer.

    :param imputer: such an id. Without it, a new imputer is fitted. Templated.
    """

    template_fields: Sequence[str] = (*DatasetOperator.template_fields, "imputer")
    operator_extra_links = ()  # type: ignore[assignment]

    def __init__(self, *, imputer: Any = None, **kwargs: Any) -> None:
        super().__init__(multiple_outputs=True, **kwargs)
        self.imputer = imputer

    def work(self, context: Context) -> dict[str, Any]:
        from salvage.pipeline import describe_training
        from salvage.pipeline.impute import impute

        dataset = self.resolve(context)
        root = output_of(dataset)
        result = impute(dataset, root, connections(), self.imputer)
        lines = list(describe_training.imputation(result.fit))
        if result.unfilled:
            lines.append(f"Left as they are: {', '.join(result.unfilled)}")
        self.log.info("%s", "\n".join(lines))
        return {"file": str(root / result.file.path), "imputer": result.id, "filled_cells": result.filled_cells}


class ScoringTaskGroup(TaskGroup):
    """Score the rows that have no score yet with the model in service, then guard, publish and export the scores.

    It takes the arguments of TaskGroup, and those of IngestOperator but for `form` and `until`. The Dataset needs a
    name. Without a model or a new row, `publish` is skipped, but the group's last task is not.
    """

    def __init__(self, group_id: str = "scoring", *, dataset: DatasetLike, **kwargs: Any) -> None:
        reading = take_arguments(kwargs, "source", "conn_id", "output_dir", "output_conn_id", "settled_only")
        super().__init__(group_id=group_id, **kwargs)
        with self:
            self.publish = _add_tasks(dataset, reading)
            end_group(self.publish)


def score_dag(**kwargs: Any) -> DAG:
    """Build `salvage_score`. Further arguments go to the DAG."""
    with included_dag("salvage_score", "From new rows to guarded, published scores", settled_param(), kwargs) as dag:
        _add_tasks(None, {})
    return dag


def _add_tasks(dataset: DatasetLike | None, reading: dict[str, Any]) -> PublishScoresOperator:
    found = FindNewRowsOperator(task_id="ingest", dataset=dataset, **reading)
    run = XComArg(found, HANDLE)
    mapped = ScoreShardOperator.partial(task_id="score_shard", run=run, dataset=dataset, retries=found.retries)
    publish = PublishScoresOperator(task_id="publish", run=run, dataset=dataset, trigger_rule=AFTER_SKIPS)
    publish.set_upstream(mapped.expand(shard=found.output))
    ExportOperator(task_id="export", started_by=found.task_id).set_upstream([found, publish])
    return publish
