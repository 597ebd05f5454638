"""Handing a published run to a training DAG."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import AirflowSkipException
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import Context

from salvage.airflow.base import connections, handle_of, no_retry_on_bad_input, open_attempt
from salvage.airflow.catalog import listed_dataset
from salvage.airflow.ids import safe_id
from salvage.airflow.links import ReportLink
from salvage.errors import InputError

if TYPE_CHECKING:
    from salvage.core.storage import Location

_HANDED_OVER = "salvage_handed_over"


class TriggerTrainingOperator(TriggerDagRunOperator):
    """Start `trigger_dag_id` exactly once for each published run. It takes all of TriggerDagRunOperator's arguments.

    The started run's `conf` has `manifest` (an address), `output` (the folder that the manifest's paths start from),
    `output_conn_id`, `dataset` and `run` (the key), beside any `conf` given here.

    :param run: the `output` of the PublishOperator.
    """

    template_fields: Sequence[str] = (*TriggerDagRunOperator.template_fields, "run")
    operator_extra_links: list[Any] = [*TriggerDagRunOperator.operator_extra_links, ReportLink()]  # noqa: RUF012

    def __init__(self, *, run: Any, trigger_dag_id: str = "salvage_train", retries: int = 2, **kwargs: Any) -> None:
        kwargs |= {"logical_date": None, "skip_when_already_exists": True}
        super().__init__(trigger_dag_id=trigger_dag_id, retries=retries, **kwargs)
        self.run = run

    def execute(self, context: Context) -> Any:
        from salvage.core.storage import digest
        from salvage.pipeline.retraining import claim_training
        from salvage.pipeline.run import Run

        with no_retry_on_bad_input():
            run = Run(open_attempt(self.run))
            manifest = run.published()
            if manifest is None:
                raise InputError("only a published run can be trained on; put this task after the publish task")
            reason = claim_training(run, manifest, self.trigger_dag_id)
            if reason:
                raise AirflowSkipException(f"Training is held back: {reason}")
        handle = handle_of(run.attempt)
        context["ti"].xcom_push(_HANDED_OVER, handle)
        # Airflow allows one run for each id, which makes this safe to retry and to run twice at once.
        self.trigger_run_id = f"{safe_id(manifest.dataset)}__{manifest.key}-{digest(str(run.root))[:6]}"
        self.conf = dict(self.conf or {}) | {
            "dataset": manifest.dataset,
            "run": manifest.key,
            "manifest": str(manifest.location(run.root, manifest.key)),
            "output": str(run.root),
            "output_conn_id": handle["output_conn_id"],
            "trigger": {"dag_id": self.dag_id, "run_id": context["run_id"], "task_ids": self.task_id},
        }
        return super().execute(context)


def triggering_output(context: Context) -> tuple["Location", dict[str, Any]]:
    """The output folder that a training run is about, and its settings `output` and `output_conn_id`.

    Anyone who may trigger can write `conf`, so the place comes from the triggering task or from a listed Dataset.
    """
    conf: Mapping[str, Any] = {**context["params"], **(context["dag_run"].conf or {})}
    task: dict[str, Any] = {
        key: str((conf.get("trigger") or {}).get(key, "")) for key in ("dag_id", "run_id", "task_ids")
    }
    handle = all(task.values()) and context["ti"].xcom_pull(key=_HANDED_OVER, **task)
    found = handle or listed_dataset(str(conf.get("dataset"))).model_dump()
    place = {key: found[key] for key in ("output", "output_conn_id")}
    return connections().locate(*place.values()), place
