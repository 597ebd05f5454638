"""The watcher: one run of salvage_prepare, and one of salvage_score, for each new state of a dataset."""

from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import AirflowFailException
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.providers.standard.utils.skipmixin import SkipMixin
from airflow.sdk import DAG, BaseOperator, Context, Variable

from salvage.airflow.base import connections, output_of, skip_followers
from salvage.airflow.catalog import dataset_files, listed_dataset, no_datasets_message
from salvage.airflow.ids import is_valid_schedule, safe_id
from salvage.airflow.links import ReportLink
from salvage.airflow.sensor import NewDataSensor, watch_of
from salvage.dataset import Dataset
from salvage.errors import SalvageError
from salvage.wording import some

if TYPE_CHECKING:
    from salvage.store.attempt import Attempt
    from salvage.store.problems import Problem

WATCHER = "salvage_watch"
_ALERTS = "alerts"
_OPEN = "open_problems"
_MAX_ALERTS = 20
_PRIORITY = 100
"""Above that of the runs it starts, behind whose tasks the other datasets and the alerts would wait for a slot."""
_HIDING_KINDS = {"invalid_dataset", "unreadable_output", "shared_output"}
"""While one of these is open, the dataset's other problems cannot be seen. They have not closed."""


class LookOperator(BaseOperator, SkipMixin):
    """Look at the listed datasets, and return the runs to start. One that is broken does not stop the others."""

    operator_extra_links = (ReportLink(),)
    inherits_from_skipmixin = True

    def __init__(self, *, names: list[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.names = names

    def execute(self, context: Context) -> list[dict[str, Any]]:
        alerted = Variable.get(_alerted_variable(self.dag_id), default={}, deserialize_json=True)
        files = dataset_files()
        runs: list[dict[str, Any]] = []
        alerts = []
        open_keys = {}
        for name in [name for name in self.names if name in files]:
            problems = _look(context["ti"], name, runs)
            known = set(alerted.get(name, []))
            for problem in problems:
                self.log.warning("%s: %s", name, problem)
                if problem.key not in known:
                    alerts.append(f"{name}: {problem}")
            is_hidden = any(problem.kind in _HIDING_KINDS for problem in problems)
            if problems:
                open_keys[name] = sorted({problem.key for problem in problems} | (known if is_hidden else set()))
        if not files:
            open_keys[""] = ["no_datasets"]
            alerts += [] if "" in alerted else [no_datasets_message()]
        context["ti"].xcom_push(_ALERTS, alerts)
        if open_keys != alerted:
            context["ti"].xcom_push(_OPEN, open_keys)
        else:  # no problem has opened or closed
            skip_followers(self, context, [self.dag.get_task("alert")])
        self.log.info("Runs to start: %s", ", ".join(run["trigger_run_id"] for run in runs) or "none")
        return runs


class AlertOperator(BaseOperator):
    """Fail with the problems that have opened since the last look, so that a notifier fires once for each."""

    operator_extra_links = (ReportLink(),)

    def execute(self, context: Context) -> None:
        open_keys = context["ti"].xcom_pull(task_ids="look", key=_OPEN)
        if open_keys is not None:
            description = "The open problems that Salvage has alerted on. Delete this to be alerted again."
            Variable.set(_alerted_variable(self.dag_id), open_keys, description, serialize_json=True)
        alerts = context["ti"].xcom_pull(task_ids="look", key=_ALERTS)
        if alerts:
            raise AirflowFailException(some(alerts, _MAX_ALERTS, "\n"))


def _alerted_variable(dag_id: str) -> str:
    """A Variable, since an invalid Dataset or an unreachable store leaves no folder to remember an alert in."""
    return f"{dag_id}_alerted"


def _look(task: Any, name: str, runs: list[dict[str, Any]]) -> "list[Problem]":
    """Add the runs that the dataset needs to `runs`, and return its open problems."""
    from salvage.pipeline import health
    from salvage.pipeline.health import feed

    def look_at(kind: str, source: Dataset) -> "list[Problem]":
        dag_id = f"salvage_{kind}"
        watch = watch_of(source, dag_id)
        seen, problems = watch.check()
        if seen:
            run_id = f"{safe_id(name)}__{seen.name}"
            # A state counts as handled only once its run is seen to exist, so a lost trigger is made again.
            if task.get_dr_count(dag_id=dag_id, run_ids=[run_id]):
                watch.mark_handled(seen)
            else:
                conf = {"dataset": name, "settled_only": True}
                runs.append({"trigger_dag_id": dag_id, "trigger_run_id": run_id, "conf": conf})
        return problems

    try:
        dataset = listed_dataset(name)
    except (SalvageError, OSError) as error:
        return [feed.invalid_dataset(dataset_files().get(name, name), error)]
    try:
        root = output_of(dataset)
        return health.check(dataset, root, connections(), look_at=look_at, has_ended=partial(_has_ended, task)).problems
    except Exception as error:
        return [feed.unreadable("output", str(dataset.output), error)]


def _has_ended(task: Any, attempt: "Attempt", origin: dict[str, str]) -> bool | None:
    if not origin:
        return None
    return not task.get_dr_count(dag_id=origin["dag_id"], run_ids=[origin["run_id"]], states=["queued", "running"])


def watch_dags(schedule: str | timedelta = "*/5 * * * *", **kwargs: Any) -> list[DAG]:
    """Build `salvage_watch`, and a `salvage_watch_<name>` for each dataset with a schedule of its own.

    Other arguments go to each DAG:

    >>> dags = watch_dags(schedule="@hourly", on_failure_callback=my_notifier)  # doctest: +SKIP
    """
    schedules = {name: _own_schedule(file) for name, file in dataset_files().items()}
    shared = [name for name, own in schedules.items() if not own]
    dags = [_watch_dag(WATCHER, shared, schedule, kwargs)]
    for name, own in schedules.items():
        if own:
            dags.append(_watch_dag(f"{WATCHER}_{safe_id(name)}", [name], own, kwargs))
    return dags


def _own_schedule(file: Path) -> str | None:
    """A Dataset that is invalid has none, so that the shared watcher reports it."""
    try:
        schedule = Dataset.from_yaml(file).schedule
    except (SalvageError, OSError):
        return None
    return schedule if schedule and is_valid_schedule(schedule) else None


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
