"""The routes of the plugin. A request names a DAG run or a known dataset, never a file."""

from functools import cache
from typing import Any
from urllib.parse import quote

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.models.dag import DagModel
from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException

from salvage.airflow import run_queries
from salvage.airflow.known_datasets import (
    KnownDataset,
    MayRead,
    dataset_id,
    hidden_kinds,
    known_datasets,
    status_of,
    statuses_of,
    visible_part,
)
from salvage.airflow.links import run_address
from salvage.airflow.plugin import AIRFLOW_ROOT, ROOT
from salvage.airflow.run_queries import Handle, Refusal
from salvage.airflow.watch import WATCHER
from salvage.core.display import sentence
from salvage.pipeline.health.feed import describe_error
from salvage.pipeline.health.run_state import state_of
from salvage.report.overview import DatasetView, dataset_page, overview_page
from salvage.report.page import attempt_page
from salvage.report.rendering import Link, notice_page
from salvage.store.status import Status

_ALL_DATASETS = Link("All datasets", f"{ROOT}/")
_REFUSED = {
    401: ("Your login has expired", "Log in to Airflow again to see this page."),
    403: ("You may not see this page", "It needs a valid login, and the permission to read this DAG's runs."),
    404: ("There is no such page", "The dataset may have been removed, or the address is mistyped."),
}

app = FastAPI(openapi_url=None)


@app.exception_handler(HTTPException)
def refuse(request: Request, error: HTTPException) -> HTMLResponse:
    title, text = _REFUSED.get(error.status_code, ("This page cannot be shown", str(error.detail)))
    link = Link("Log in", f"{AIRFLOW_ROOT}/", is_airflow=True) if error.status_code == 401 else _ALL_DATASETS
    return _response(notice_page(title, text, [link]), error.status_code)


@app.get("/")
def overview(user: GetUserDep) -> HTMLResponse:
    return _response(_overview(_permissions(user), []))


@app.get("/datasets/{wanted}")
def dataset(user: GetUserDep, wanted: str) -> HTMLResponse:
    may_read = _permissions(user)
    for known in known_datasets(may_read):
        if known.id == wanted:
            status = status_of(known, is_live=True)
            view = _view(known, status, may_read)
            if view:
                may_see_scores = view.status.model is not None and not hidden_kinds(status, may_read)
                return _response(dataset_page(view, known.locate() if may_see_scores else None, [_ALL_DATASETS]))
    raise HTTPException(404)


@app.get("/dags/{dag_id}/runs/{run_id:path}")
def dag_run(user: GetUserDep, dag_id: str, run_id: str, attempt: str | None = None) -> HTMLResponse:
    """Of several attempts in the run, show the one asked for, or else the first that went wrong."""
    may_read = _permissions(user)
    if not may_read(dag_id):
        raise HTTPException(403)
    run_path = f"{AIRFLOW_ROOT}/{run_address(dag_id, run_id)}"
    in_airflow = [Link("DAG run", run_path, is_airflow=True)]
    if _permissions(user, DagAccessEntity.TASK_LOGS)(dag_id):
        for task_id, map_index in run_queries.failed_tasks(dag_id, run_id):
            mapped = f"/mapped/{map_index}" if map_index >= 0 else ""
            in_airflow.append(Link(f"Log of {task_id}", f"{run_path}/tasks/{quote(task_id)}{mapped}", is_airflow=True))
    if dag_id == WATCHER or dag_id.startswith(f"{WATCHER}_"):
        return _response(_overview(may_read, in_airflow))

    handles, refusals = run_queries.of_run(dag_id, run_id)
    handles.sort(key=lambda handle: handle.name)
    wanted = [handle for handle in handles if attempt in (None, handle.attempt)]
    chosen = None
    if wanted and (attempt or not refusals):
        chosen = wanted[0] if len(wanted) == 1 else max(wanted, key=_went_wrong)
    links = [_ALL_DATASETS]
    if chosen:
        links.append(Link(f"Health of {chosen.name}", f"{ROOT}/datasets/{dataset_id(chosen.output)}"))
    if len(handles) + len(refusals) > 1:
        for handle in handles:
            address = None if handle is chosen else _report_address(dag_id, run_id, handle.attempt)
            links.append(Link(f"{handle.name}: {handle.kind}", address))
    links += in_airflow
    if chosen is None:
        return _response(_page_without_attempt(refusals, links))
    return _response(_attempt_page(chosen, links, f"{run_path}/required_actions"))


def _overview(may_read: MayRead, links: list[Link]) -> str:
    datasets = known_datasets(may_read)
    views = [_view(known, status, may_read) for known, status in zip(datasets, statuses_of(datasets), strict=True)]
    return overview_page([view for view in views if view], links)


def _view(known: KnownDataset, status: Status, may_read: MayRead) -> DatasetView | None:
    visible = visible_part(known, status, may_read)
    if visible is None:
        return None
    return DatasetView(visible, known.output, f"{ROOT}/datasets/{known.id}", _report_address)


def _page_without_attempt(refusals: list[Refusal], links: list[Link]) -> str:
    if refusals:
        reasons = [sentence(f"The task {refusal.task_id} failed: {refusal.message}") for refusal in refusals]
        return notice_page("This run could not start", "\n".join(reasons), links)
    text = "No Salvage task has started work in this DAG run. If one is still to come, look again once it runs."
    return notice_page("There is no report here", text, links)


def _attempt_page(handle: Handle, links: list[Link], approval_address: str) -> str:
    try:
        attempt = handle.open()
        if attempt:
            return attempt_page(attempt, handle.has_ended, links, approval_address)
        text = "Retention has removed it, or the API server does not see the output folder that the workers write to."
        return notice_page("This run's report was not found", text, links)
    except Exception as error:
        return notice_page("This run's output cannot be read", describe_error(error), links)


def _went_wrong(handle: Handle) -> bool:
    try:
        attempt = handle.open()
        return attempt is not None and state_of(attempt, handle.has_ended).tone == "bad"
    except Exception:
        return True  # its page says why


def _permissions(user: Any, entity: DagAccessEntity = DagAccessEntity.RUN) -> MayRead:
    @cache
    def may_read(dag_id: str) -> bool:
        details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
        return get_auth_manager().is_authorized_dag(method="GET", access_entity=entity, details=details, user=user)

    return may_read


def _report_address(dag_id: str, run_id: str, attempt: str) -> str:
    return f"{ROOT}/{run_address(dag_id, run_id)}?attempt={attempt}"


def _response(page: str, status_code: int = 200) -> HTMLResponse:
    headers = {"Cache-Control": "no-store", "Content-Security-Policy": "frame-ancestors 'self'"}
    return HTMLResponse(page, status_code, headers)
