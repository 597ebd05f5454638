"""The watcher: one run of salvage_prepare, and one of salvage_score, for each new state of a dataset."""

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.providers.common.compat.sdk import AirflowFailException
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, BaseOperator, Context

from salvage.airflow.base import output_of
from salvage.airflow.catalog import dataset_files, listed_dataset
from salvage.airflow.sensor import NewDataSensor, watch_of
from salvage.dataset import Dataset
from salvage.errors import SalvageError

_ALERTS = "alerts"
_PRIORITY = 100
"""Above that of the runs it starts, behind whose tasks the other datasets and the alerts would wait for a slot."""


class LookOperator(BaseOperator):
    """Look at the listed datasets, and return the runs to start. One that is broken does not stop the others."""

    def __init__(self, *, names: list[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.names = names

    def execute(self, context: Context) -> list[dict[str, Any]]:
        runs: list[dict[str, Any]] = []
        alerts: list[str] = []
        for name in self.names:
            try:
                found = self._look(context, name, runs)
            except SalvageError as error:
                found = [str(error)]
            except Exception as error:
                self.log.exception("Could not look at %s", name)
                found = [f"{type(error).__name__}; see the log of the task {self.task_id}"]
            alerts += [f"{name}: {alert}" for alert in found]
        context["ti"].xcom_push(_ALERTS, alerts)
        self.log.info("Runs to start: %s", ", ".join(run["trigger_run_id"] for run in runs) or "none")
        return runs

    def _look(self, context: Context, name: str, runs: list[dict[str, Any]]) -> list[str]:
        from salvage.pipeline.score import unlabelled
        from salvage.store.registry import ledger

        dataset, alerts = listed_dataset(name), []
        sources = {"salvage_prepare": dataset}
        if dataset.target and ledger(output_of(dataset)).last():  # until there is a model, rows to score wait
            sources["salvage_score"] = unlabelled(dataset)
        for dag_id, source in sources.items():
            watch = watch_of(source, dag_id)
            seen, silence = watch.look()
            alerts += [silence] if silence else []
            # A state counts as handled only once its run is seen to exist, so a lost trigger is made again.
            if seen and context["ti"].get_dr_count(dag_id=dag_id, run_ids=[f"{name}__{seen.name}"]):
                watch.mark_handled(seen)
            elif seen:
                conf = {"dataset": name, "settled_only": True}
                runs.append({"trigger_dag_id": dag_id, "trigger_run_id": f"{name}__{seen.name}", "conf": conf})
        return list(dict.fromkeys(alerts)) + watch.newly_unreadable()


class AlertOperator(BaseOperator):
    """Fail with what the look found wrong, so that it shows in the UI and reaches the DAG's notifiers."""

    def execute(self, context: Context) -> None:
        if alerts := context["ti"].xcom_pull(task_ids="look", key=_ALERTS):
            raise AirflowFailException("\n".join(alerts))


def watch_dags(schedule: str | timedelta = "*/5 * * * *", **kwargs: Any) -> list[DAG]:
    """`salvage_watch`, and a `salvage_watch_<name>` for each dataset with a schedule of its own."""
    own = {name: found for name in dataset_files() if (found := _own_schedule(name))}
    shared = [name for name in dataset_files() if name not in own]
    return [
        _watch_dag("salvage_watch", shared, schedule, kwargs),
        *(_watch_dag(f"salvage_watch_{name}", [name], found, kwargs) for name, found in own.items()),
    ]


def _own_schedule(name: str) -> str | None:
    try:
        return Dataset.from_yaml(dataset_files()[name]).schedule
    except SalvageError:
        return None  # the shared watcher reports it


def _watch_dag(dag_id: str, names: list[str], schedule: str | timedelta, kwargs: dict[str, Any]) -> DAG:
    defaults: dict[str, Any] = {"tags": ["salvage"], "description": "Starts a run for each new state of the data"}
    kwargs = kwargs | {"default_args": {"priority_weight": _PRIORITY} | kwargs.get("default_args", {})}
    # Without a start date, a continuous DAG gives its second run the date of its first, and never starts it.
    defaults["start_date"] = datetime(2025, 1, 1, tzinfo=UTC)
    with DAG(dag_id, schedule=schedule, catchup=False, max_active_runs=1, **defaults | kwargs) as dag:
        look = LookOperator(task_id="look", names=names, trigger_rule="all_done")
        if schedule == "@continuous":
            NewDataSensor(task_id="wait", dataset=dataset_files()[names[0]]).set_downstream(look)
        start = TriggerDagRunOperator.partial(task_id="start", logical_date=None, skip_when_already_exists=True)
        start.expand_kwargs(look.output)
        look.set_downstream(AlertOperator(task_id="alert", retries=0))
    return dag
