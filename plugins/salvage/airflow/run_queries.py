"""What Airflow's database says about Salvage's runs. Only the API server imports this."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import and_, func, select

from salvage.airflow.base import ERROR, HANDLE, open_attempt
from salvage.store.attempt import Attempt, Request

_ENDED = ("success", "failed")
_MAX_FAILED_TASKS = 5


@dataclass(frozen=True)
class TaskInRun:
    dag_id: str
    run_id: str
    task_id: str
    time: datetime
    has_ended: bool
    """Whether the DAG run has ended."""
    is_manual: bool


@dataclass(frozen=True)
class Handle(TaskInRun):
    """What a task said about the attempt that it started."""

    name: str
    output: str
    output_conn_id: str
    attempt: str

    @property
    def kind(self) -> str:
        return self.attempt.split("-")[1]

    def open(self) -> Attempt | None:
        """XComs can be edited, so the attempt itself must say that this DAG run started it."""
        attempt = open_attempt(vars(self))
        request = attempt.find(Request)
        return attempt if request and request.origin == {"dag_id": self.dag_id, "run_id": self.run_id} else None


@dataclass(frozen=True)
class Refusal(TaskInRun):
    """Why a task failed before it could start an attempt."""

    message: str


def of_run(dag_id: str, run_id: str) -> tuple[list[Handle], list[Refusal]]:
    return _read(_select().where(XComModel.dag_id == dag_id, XComModel.run_id == run_id))


def newest() -> tuple[list[Handle], list[Refusal]]:
    """Return the last of each task and dataset, in the DAGs that still exist."""
    same_task = (XComModel.dag_id, XComModel.task_id, XComModel.key)
    named = (
        select(*same_task, XComModel.dag_run_id, XComModel.value["name"].as_string().label("name"))
        .where(XComModel.key.in_((HANDLE, ERROR)))
        .subquery()
    )
    last = (
        select(named.c.task_id, named.c.key, func.max(named.c.dag_run_id).label("dag_run_id"))
        .group_by(named.c.dag_id, named.c.task_id, named.c.key, named.c.name)
        .subquery()
    )
    is_last = and_(
        XComModel.dag_run_id == last.c.dag_run_id, XComModel.task_id == last.c.task_id, XComModel.key == last.c.key
    )
    query = _select().join(last, is_last).join(DagModel, DagModel.dag_id == XComModel.dag_id)
    return _read(query.where(~DagModel.is_stale))


def has_ended(attempt: str, origin: dict[str, str]) -> bool | None:
    """Whether the DAG run that started an attempt has ended. None for an attempt of the command line."""
    if not origin:
        return None
    query = select(DagRun.state).where(DagRun.dag_id == origin["dag_id"], DagRun.run_id == origin["run_id"])
    with create_session() as session:
        return session.scalar(query) in (None, *_ENDED)


def failed_tasks(dag_id: str, run_id: str) -> list[tuple[str, int]]:
    """Return the id and the map index of the first few."""
    in_run = (TaskInstance.dag_id == dag_id, TaskInstance.run_id == run_id)
    query = select(TaskInstance).where(*in_run, TaskInstance.state == "failed").limit(_MAX_FAILED_TASKS)
    with create_session() as session:
        return [(task.task_id, task.map_index) for task in session.scalars(query).unique()]


def _select() -> Any:
    xcom = (XComModel.key, XComModel.value, XComModel.dag_id, XComModel.run_id, XComModel.task_id, XComModel.timestamp)
    return (
        select(*xcom, DagRun.state, DagRun.run_type)
        .select_from(XComModel)
        .join(DagRun, DagRun.id == XComModel.dag_run_id)
        .where(XComModel.key.in_((HANDLE, ERROR)))
    )


def _read(query: Any) -> tuple[list[Handle], list[Refusal]]:
    """Oldest first."""
    with create_session() as session:
        rows = session.execute(query).all()
    handles = []
    refusals = []
    for row in sorted(rows, key=lambda row: row.timestamp):
        value = row.value if isinstance(row.value, dict) else {}
        task = (row.dag_id, row.run_id, row.task_id, row.timestamp, row.state in _ENDED, row.run_type == "manual")
        if row.key == ERROR:
            refusals.append(Refusal(*task, message=str(value.get("message"))))
        elif Attempt.is_id(str(value.get("attempt"))):
            fields = [str(value.get(key) or "") for key in ("name", "output", "output_conn_id", "attempt")]
            handles.append(Handle(*task, *fields))
    return handles, refusals
