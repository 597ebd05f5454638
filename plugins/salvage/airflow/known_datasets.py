"""The datasets that the overview lists, and the status of each as one user may see it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import lru_cache

from salvage.airflow import run_queries
from salvage.airflow.catalog import dataset_files, listed_dataset
from salvage.airflow.connections import AirflowConnections
from salvage.airflow.run_queries import Handle, Refusal
from salvage.core.display import sentence
from salvage.core.storage import Location, digest
from salvage.dataset import Dataset
from salvage.errors import SalvageError
from salvage.pipeline import health
from salvage.pipeline.health import feed
from salvage.store.attempt import Attempt
from salvage.store.problems import Problem
from salvage.store.status import RunState, RunSummary, Status

_INCLUDED_DAGS = ("salvage_prepare", "salvage_train", "salvage_score")
_READERS = 16
MayRead = Callable[[str], bool]
"""Says whether the user may read the runs of the DAG with this id."""


def dataset_id(output: str) -> str:
    """Return what names a dataset in an address. A request never names a folder."""
    return digest(output)[:16]


@dataclass(frozen=True)
class KnownDataset:
    id: str
    name: str
    output: str = ""
    """Empty where the Dataset cannot be loaded."""
    output_conn_id: str = ""
    handles: tuple[Handle, ...] = ()
    """The last of each task that works on it."""
    dag_ids: tuple[str, ...] = ()
    """The DAGs that work on it for certain. A handle is only an XCom, which can be edited."""
    settings: Dataset | None = field(default=None, compare=False)
    """Those of its file, if it is in the folder of Dataset files."""
    problem: Problem | None = field(default=None, compare=False)
    """Why no run of it can start."""

    def locate(self, connections: AirflowConnections | None = None) -> Location:
        return (connections or AirflowConnections()).locate(self.output, self.output_conn_id)


def known_datasets(may_read: MayRead) -> list[KnownDataset]:
    """Return the Dataset files, and the datasets that other DAGs have run."""
    files = dataset_files()
    listed = [_from_file(name) for name in files]
    handles, refusals = run_queries.newest()
    others: dict[str, KnownDataset] = {}
    for handle in handles:
        # The included DAGs run only Dataset files, so their other datasets have been removed.
        is_removed = bool(files) and handle.dag_id in _INCLUDED_DAGS
        if not is_removed and all(known.output != handle.output for known in listed):
            known = KnownDataset(dataset_id(handle.output), handle.name, handle.output, handle.output_conn_id)
            others[handle.output] = known
    datasets = [
        replace(known, handles=tuple(handle for handle in handles if handle.output == known.output))
        for known in [*listed, *others.values()]
    ]
    for refusal in refusals:
        # Whoever triggers a run by hand sees its reason on the tab, and a typo in the form is no fault of the dataset.
        if not refusal.is_manual and refusal.dag_id not in _INCLUDED_DAGS:
            _add_refusal(datasets, refusal)
    return [known for known in datasets if any(map(may_read, [*known.dag_ids, *(h.dag_id for h in known.handles)]))]


def status_of(known: KnownDataset, connections: AirflowConnections | None = None, *, is_live: bool = False) -> Status:
    """Return the stored status unless Airflow knows of something later, or with `is_live` assess it again."""
    if not known.output and known.problem:
        return Status.of_problem(known.name, known.problem)
    try:
        root = known.locate(connections)
        status = Status.stored(root)
        if status and known.settings and status.dataset != known.name:
            shared = feed.shared_output(known.settings, root)
            if shared:
                return Status.of_problem(known.name, shared)
        if is_live:
            status = _assess(known)
        elif status is None or _is_outdated(status, known.handles):
            status = _assess_once(known, status.checked if status else None)
    except Exception as error:
        return Status.of_problem(known.name, feed.unreadable("output", known.output, error))
    problems = [known.problem, *status.problems] if known.problem else status.problems
    runs = [*_started_since(status, known.handles, root), *status.runs]
    return status.model_copy(update={"problems": problems, "runs": runs}).at(datetime.now(UTC))


def statuses_of(datasets: list[KnownDataset]) -> list[Status]:
    """Read them side by side, since object stores answer slowly, but to many at once."""
    connections = AirflowConnections(remember=True)
    # One dataset of each connection goes first, or every thread would build a client of its own.
    first = {known.output_conn_id: position for position, known in enumerate(datasets)}
    done = {position: status_of(datasets[position], connections) for position in first.values()}
    with ThreadPoolExecutor(_READERS) as pool:
        reading = {
            position: pool.submit(copy_context().run, status_of, known, connections)
            for position, known in enumerate(datasets)
            if position not in done
        }
    return [done.get(position) or reading[position].result() for position in range(len(datasets))]


def visible_part(known: KnownDataset, status: Status, may_read: MayRead) -> Status | None:
    """Return the status without what came from DAGs that the user may not read, or None if that is all of it."""
    dag_ids = {*known.dag_ids, *(run.dag_id for run in status.runs if run.dag_id)}
    if (dag_ids or status.runs) and not any(map(may_read, dag_ids)):
        return None
    runs = [run for run in status.runs if run.dag_id is None or may_read(run.dag_id)]
    hidden = hidden_kinds(status, may_read)
    problems = [
        _withheld(problem) if problem.attempt and problem.attempt.split("-")[1] in hidden else problem
        for problem in status.problems
    ]
    model = None if hidden & {"train", "score"} else status.model
    return status.model_copy(update={"runs": runs, "problems": problems, "model": model})


def hidden_kinds(status: Status, may_read: MayRead) -> set[str]:
    return {run.kind for run in status.runs if run.dag_id and not may_read(run.dag_id)}


def _from_file(name: str) -> KnownDataset:
    dag_ids = _INCLUDED_DAGS[:1]
    try:
        dataset = listed_dataset(name)
    except (SalvageError, OSError) as error:
        problem = feed.invalid_dataset(dataset_files().get(name, name), error)
        return KnownDataset(dataset_id(name), name, dag_ids=dag_ids, problem=problem)
    output = str(dataset.output)
    conn_id = dataset.output_conn_id or ""
    return KnownDataset(dataset_id(output), dataset.name, output, conn_id, dag_ids=dag_ids, settings=dataset)


def _add_refusal(datasets: list[KnownDataset], refusal: Refusal) -> None:
    """Give it to the dataset that its task last ran, unless the task has started an attempt since."""
    task = f"{refusal.dag_id}.{refusal.task_id}"
    problem = Problem(
        kind="invalid_dataset",
        severity="error",
        cause=sentence(f"The task {task} cannot start: {refusal.message}"),
        fix="Correct its Dataset.",
        since=refusal.time,
    )
    for position, known in enumerate(datasets):
        for handle in known.handles:
            if (handle.dag_id, handle.task_id) == (refusal.dag_id, refusal.task_id):
                if handle.time < refusal.time:
                    datasets[position] = replace(known, problem=problem)
                return
    datasets.append(KnownDataset(dataset_id(task), task, dag_ids=(refusal.dag_id,), problem=problem))


def _assess(known: KnownDataset) -> Status:
    root = known.locate()
    return health.assess(known.settings or health.last_settings(root), root, has_ended=run_queries.has_ended)


@lru_cache(256)
def _assess_once(known: KnownDataset, stored_at: datetime | None) -> Status:
    """The API server stores nothing, so it remembers the result until a handle or the stored status changes."""
    return _assess(known)


def _is_outdated(status: Status, handles: tuple[Handle, ...]) -> bool:
    """Whether a run has ended without storing the status, as a killed one does."""
    is_active = {run.attempt: run.state.is_active for run in status.runs}
    ended = [handle for handle in handles if handle.has_ended or handle.was_cleared]
    return any(is_active.get(handle.attempt, handle.time > status.checked) for handle in ended)


def _started_since(status: Status, handles: tuple[Handle, ...], root: Location) -> list[RunSummary]:
    """Return the runs that are under way and not yet in the status, of the DAGs that it knows."""
    attempts = {run.attempt for run in status.runs}
    dag_ids = {run.dag_id for run in status.runs}
    return [
        RunSummary(
            attempt=handle.attempt,
            kind=handle.kind,
            started=Attempt(root, handle.attempt).started,
            dag_id=handle.dag_id,
            run_id=handle.run_id,
            state=RunState(phase="running", tone="neutral", label="Running"),
        )
        for handle in reversed(handles)
        if not handle.has_ended and handle.attempt not in attempts and handle.dag_id in dag_ids
    ]


def _withheld(problem: Problem) -> Problem:
    return Problem(
        kind="withheld",
        severity=problem.severity,
        cause="A DAG that you may not read has found a problem.",
        fix="Ask someone who may read it.",
        since=problem.since,
    )
