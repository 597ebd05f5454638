"""All the stages of preparing a run, wired together."""

from typing import Any

from airflow.sdk import BaseOperator, TaskGroup, XComArg

from salvage.airflow.base import AFTER_SKIPS, HANDLE, DatasetLike, DatasetOperator, take_arguments
from salvage.airflow.fan_out import AssembleOperator, ParseFilesOperator, ShardOperator, StartPreparingOperator
from salvage.airflow.form import form_params
from salvage.airflow.operators import (
    GuardOperator,
    MaterializeSubsetsOperator,
    MaximizeOperator,
    ProfileMissingnessOperator,
    PublishOperator,
)
from salvage.airflow.trigger import TriggerTrainingOperator
from salvage.settings.search import SearchSettings

_LARGE_TABLE = (
    "The stages as tasks of their own, for a table above cells_per_task. For a smaller one, publish runs them."
)


class SalvageTaskGroup(TaskGroup):
    """Ingest, profile, guard, maximize, materialize, guard and publish, then trigger training.

    Starting a task takes longer than a stage of a small table does. So up to the Dataset's `cells_per_task`, `publish`
    runs every stage after `ingest`, and the inner group `large_table`, which has a task for each, is skipped.

    It takes the arguments of IngestOperator, MaximizeOperator and TaskGroup, and these:

    :param train_dag_id: the DAG to start for each published run, such as `salvage_train`.
    :param fan_out: False leaves out the mapped tasks, so that one task does each stage of a large table.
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
            ingest = StartPreparingOperator(task_id="ingest", search=search, fan_out=fan_out, **reading)
            with TaskGroup("large_table", prefix_group_id=False, tooltip=_LARGE_TABLE) as large_table:
                last_stage = self._add_stages(ingest)
            ingest.large_table_ids = list(large_table.children)
            self.publish = PublishOperator(task_id="publish", run=XComArg(ingest, HANDLE), trigger_rule=AFTER_SKIPS)
            self.publish.set_upstream(last_stage)
            if train_dag_id:
                TriggerTrainingOperator(
                    task_id="trigger_training", run=self.publish.output, trigger_dag_id=train_dag_id
                )

    def _add_stages(self, ingest: StartPreparingOperator) -> BaseOperator:
        """Add a task for each stage, and return the last. Their ids name only the outer group."""
        run = XComArg(ingest, HANDLE)
        own = self.child_id
        profile = ProfileMissingnessOperator(task_id=own("profile"), run=run, trigger_rule=AFTER_SKIPS)
        source_guard = GuardOperator(task_id=own("guard_source"), scope="source", run=profile.output)
        maximize = MaximizeOperator(task_id=own("maximize"), run=source_guard.output)
        materialize = MaterializeSubsetsOperator(
            task_id=own("materialize"), run=maximize.output, trigger_rule=AFTER_SKIPS
        )
        subset_guard = GuardOperator(
            task_id=own("guard_subsets"), scope="subsets", run=materialize.output, trigger_rule=AFTER_SKIPS
        )
        if not ingest.fan_out:
            return subset_guard

        parse = ParseFilesOperator.partial(task_id=own("parse"), run=run, retries=ingest.retries)
        assemble = AssembleOperator(
            task_id=own("assemble"), run=run, settled_only=ingest.settled_only, trigger_rule=AFTER_SKIPS
        )
        assemble.set_upstream(parse.expand(names=ingest.output))
        assemble.set_downstream(profile)
        # For each kind of shard task: where it finds the attempt, and the stage that gathers its results.
        jobs: dict[str, tuple[XComArg, BaseOperator]] = {
            "scan": (run, profile),
            "write": (maximize.output, materialize),
            "read_back": (materialize.output, subset_guard),
        }
        for job, (before, after) in jobs.items():
            mapped = ShardOperator.partial(task_id=own(job), job=job, run=before, retries=ingest.retries)
            after.set_upstream(mapped.expand(shard=assemble.output))
        return subset_guard
