"""What Airflow's database says about Salvage's runs. Only the API server imports this."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import func, or_, select

from salvage.airflow.base import ERROR, HANDLE, open_attempt
from salvage.store.attempt import Attempt, Request

_ENDED = ("success", "failed")
_WAITING = ("deferred", "awaiting_input")
_MAX_FAILED_TASKS = 5
_MAX_NEW_RUNS = 2_000
"""Past this many new DAG runs, one search of all XComs is quicker than a look at each run."""


@dataclass(frozen=True)
class TaskInRun:
    dag_id: str
    run_id: str
    task_id: str
    time: datetime
    has_ended: bool
    """Whether the DAG run has ended."""
    was_cleared: bool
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


@dataclass(frozen=True)
class _Search:
    """What the last search of the XComs found, so that the next need not read the whole history."""

    last_run: int = 0
    runs: frozenset[int] = frozenset()
    """The DAG runs that held a newest XCom, or that had not ended."""
    handles: tuple[Handle, ...] = ()


_last_search = _Search()


def newest() -> tuple[list[Handle], list[Refusal]]:
    """Return the last of each task and dataset, in the DAGs that still exist."""
    global _last_search
    earlier = _last_search
    with create_session() as session:
        last_run = session.scalar(select(func.max(DagRun.id))) or 0
        if last_run - earlier.last_run > _MAX_NEW_RUNS:
            is_wanted: Any = DagRun.id.in_(_search_all_runs(session))
        else:
            is_wanted = or_(DagRun.id > earlier.last_run, DagRun.id.in_(earlier.runs))
        columns = select(DagRun.id, DagRun.dag_id, DagRun.run_id, DagRun.state)
        runs = session.execute(columns.where(or_(is_wanted, DagRun.state.in_(("queued", "running"))))).all()
        existing = set(session.scalars(select(DagModel.dag_id).where(~DagModel.is_stale)))

    # By these two columns, every version of Airflow finds XComs through an index.
    in_dags = XComModel.dag_id.in_({run.dag_id for run in runs})
    handles, refusals = _read(_select().where(in_dags, XComModel.run_id.in_({run.run_id for run in runs})))
    # Clearing a task removes its XComs, but its dataset must stay listed while it runs again.
    unfinished = {(run.dag_id, run.run_id) for run in runs if run.state not in _ENDED}
    running = [
        replace(handle, has_ended=False, was_cleared=handle.was_cleared or handle.has_ended)
        for handle in earlier.handles
        if (handle.dag_id, handle.run_id) in unfinished
    ]
    by_time = sorted([*running, *handles], key=lambda handle: handle.time)
    handles = list({(handle.dag_id, handle.task_id, handle.name): handle for handle in by_time}.values())
    refusals = list({(refusal.dag_id, refusal.task_id): refusal for refusal in refusals}.values())

    to_revisit = unfinished | {(task.dag_id, task.run_id) for task in [*handles, *refusals]}
    run_ids = frozenset(run.id for run in runs if (run.dag_id, run.run_id) in to_revisit)
    _last_search = _Search(last_run, run_ids, tuple(handles))
    if {handle.name for handle in earlier.handles} - {handle.name for handle in handles}:
        _last_search = _Search()  # a dataset's last run was deleted, so look for an earlier one
        return newest()
    return (
        sorted((handle for handle in handles if handle.dag_id in existing), key=lambda handle: handle.time),
        [refusal for refusal in refusals if refusal.dag_id in existing],
    )


def _search_all_runs(session: Any) -> set[int]:
    """Return the last DAG run in which each task wrote of each dataset."""
    task = (XComModel.dag_id, XComModel.task_id, XComModel.key)
    name = XComModel.value["name"].as_string().label("name")
    xcoms = select(*task, name, XComModel.dag_run_id).where(XComModel.key.in_((HANDLE, ERROR))).subquery()
    last = select(func.max(xcoms.c.dag_run_id)).group_by(xcoms.c.dag_id, xcoms.c.task_id, xcoms.c.key, xcoms.c.name)
    return set(session.scalars(last))


def has_ended(attempt: Attempt, origin: dict[str, str]) -> bool | None:
    """Whether the DAG run that started an attempt has ended since. None for an attempt of the command line."""
    if not origin:
        return None
    is_run = (DagRun.dag_id == origin["dag_id"], DagRun.run_id == origin["run_id"])
    in_run = (TaskInstance.dag_id == origin["dag_id"], TaskInstance.run_id == origin["run_id"])
    with create_session() as session:
        run = session.execute(select(DagRun.state, DagRun.clear_number, DagRun.start_date).where(*is_run)).first()
        if run is None or run.state in _ENDED:
            return True
        # Clearing a run that has ended starts it anew. Its attempt counts as stopped until it gets further.
        if not run.clear_number or (run.start_date and run.start_date < attempt.started):
            return False
        waiting = select(TaskInstance.task_id).where(*in_run, TaskInstance.state.in_(_WAITING))
        return session.execute(waiting).first() is None


def failed_tasks(dag_id: str, run_id: str) -> list[tuple[str, int]]:
    """Return the id and the map index of the first few."""
    in_run = (TaskInstance.dag_id == dag_id, TaskInstance.run_id == run_id)
    query = select(TaskInstance).where(*in_run, TaskInstance.state == "failed").limit(_MAX_FAILED_TASKS)
    with create_session() as session:
        return [(task.task_id, task.map_index) for task in session.scalars(query).unique()]


def _select() -> Any:
    xcom = (XComModel.key, XComModel.value, XComModel.dag_id, XComModel.run_id, XComModel.task_id, XComModel.timestamp)
    return (
        select(*xcom, DagRun.state, DagRun.clear_number, DagRun.run_type)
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
        run = (row.state in _ENDED, row.clear_number > 0, row.run_type == "manual")
        task = (row.dag_id, row.run_id, row.task_id, row.timestamp, *run)
        if row.key == ERROR:
            refusals.append(Refusal(*task, message=str(value.get("message"))))
        elif Attempt.is_id(str(value.get("attempt"))):
            fields = [str(value.get(key) or "") for key in ("name", "output", "output_conn_id", "attempt")]
            handles.append(Handle(*task, *fields))
    return handles, refusals
