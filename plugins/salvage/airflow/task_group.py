"""All the stages of preparing a run, wired together."""

from typing import Any

from airflow.sdk import BaseOperator, TaskGroup

from salvage.airflow.base import DatasetLike, DatasetOperator, take_arguments
from salvage.airflow.fan_out import ParseFilesOperator, PlanFilesOperator, PlanShardsOperator, ShardOperator
from salvage.airflow.form import form_params
from salvage.airflow.operators import (
    GuardOperator,
    IngestOperator,
    MaterializeSubsetsOperator,
    MaximizeOperator,
    ProfileMissingnessOperator,
    PublishOperator,
)
from salvage.airflow.trigger import TriggerTrainingOperator
from salvage.settings.search import SearchSettings


class SalvageTaskGroup(TaskGroup):
    """Ingest, profile, guard, maximize, materialize, guard and publish, then trigger training.

    It takes the arguments of IngestOperator, MaximizeOperator and TaskGroup, and these:

    :param train_dag_id: the DAG to start for each published run, such as `salvage_train`.
    :param fan_out: False leaves out the mapped tasks, which are skipped anyway unless the input is large.
    """

    def __init__(
        self,
        group_id: str = "salvage",
        *,
        dataset: DatasetLike | None,
        train_dag_id: str | None = None,
        fan_out: bool = True,
        **kwargs: Any,
    ) -> None:
        reading = take_arguments(kwargs, *DatasetOperator.template_fields, "form", "settled_only")
        reading["dataset"] = dataset
        search = take_arguments(kwargs, *SearchSettings.model_fields)
        super().__init__(group_id=group_id, **kwargs)
        self.dataset = dataset
        if reading.get("form"):
            self.dag.params.update(form_params())
        with self:
            # A stage also runs when the mapped tasks before it were skipped for lack of work.
            gather: dict[str, Any] = {"trigger_rule": "none_failed_min_one_success"} if fan_out else {}
            ingest = IngestOperator(task_id="ingest", **reading, **gather)
            profile = ProfileMissingnessOperator(task_id="profile", run=ingest.output, **gather)
            source_guard = GuardOperator(task_id="guard_source", scope="source", run=profile.output)
            maximize = MaximizeOperator(task_id="maximize", run=source_guard.output, **search)
            materialize = MaterializeSubsetsOperator(task_id="materialize", run=maximize.output, **gather)
            subset_guard = GuardOperator(task_id="guard_subsets", scope="subsets", run=materialize.output, **gather)
            self.publish = PublishOperator(task_id="publish", run=subset_guard.output)
            if train_dag_id:
                TriggerTrainingOperator(
                    task_id="trigger_training", run=self.publish.output, trigger_dag_id=train_dag_id
                )
            if fan_out:
                jobs: dict[str, tuple[BaseOperator, Any]] = {
                    "scan": (ingest, profile),
                    "write": (maximize, materialize),
                    "read_back": (materialize, subset_guard),
                }
                _fan_out(ingest, reading, jobs)


def _fan_out(ingest: IngestOperator, reading: dict[str, Any], jobs: dict[str, tuple[BaseOperator, Any]]) -> None:
    """Add the mapped tasks. `jobs` names, for each kind of shard task, the tasks before and after it."""
    files = PlanFilesOperator(task_id="plan_files", **reading)
    parse = ParseFilesOperator.partial(task_id="parse", retries=ingest.retries, **reading).expand(names=files.output)
    ingest.set_upstream([files, parse])
    shards = PlanShardsOperator(task_id="plan_shards", run=ingest.output)
    for job, (before, after) in jobs.items():
        mapped = ShardOperator.partial(task_id=job, job=job, run=before.output, retries=ingest.retries)
        after.set_upstream(mapped.expand(shard=shards.output))
