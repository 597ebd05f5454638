"""The routes of the plugin. A request names a DAG run, never a file: attempts are found through that run's XComs."""

import logging
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from fastapi import FastAPI, HTTPException
from fastapi.responses import HTMLResponse
from sqlalchemy import select

from salvage.airflow.base import HANDLE, open_attempt
from salvage.airflow.plugin import ROOT
from salvage.errors import SalvageError
from salvage.report.overview import Listed, overview_page
from salvage.report.page import Link, attempt_page, notice_page
from salvage.report.status import Standing, standing_of
from salvage.store.attempt import Attempt, Request

TREND_LENGTH = 30
"""The attempts of each kind that the overview shows for a dataset."""
MOST_HANDLES = 20_000

app = FastAPI(openapi_url=None)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Handle:
    """What a task said about the attempt that it started, and the DAG run that the task is in."""

    name: str
    output: str
    output_conn_id: str
    attempt: str
    dag_id: str
    run_id: str
    started: datetime
    ended: datetime | None

    @property
    def kind(self) -> str:
        return self.attempt.split("-")[1]

    @property
    def address(self) -> str:
        return f"{ROOT}/dags/{quote(self.dag_id)}/runs/{quote(self.run_id, safe='')}?attempt={self.attempt}"

    def open(self) -> Attempt | None:
        """XComs can be edited, so the attempt itself must say that this DAG run started it."""
        attempt = open_attempt(vars(self))
        request = attempt.find(Request)
        return attempt if request and request.origin == {"dag_id": self.dag_id, "run_id": self.run_id} else None


@app.get("/")
def overview(user: GetUserDep) -> HTMLResponse:
    readable = get_auth_manager().get_authorized_dag_ids(user=user)
    handles = _handles(XComModel.dag_id.in_(readable))
    allowed = {dag_id for dag_id in {handle.dag_id for handle in handles} if _may_read(user, dag_id)}
    with ThreadPoolExecutor(8) as pool:  # object stores answer slowly, but to many at once
        return _response(overview_page(pool.map(_listed, _newest(handles, allowed))))


@app.get("/dags/{dag_id}/runs/{run_id:path}")
def dag_run(user: GetUserDep, dag_id: str, run_id: str, attempt: str | None = None) -> HTMLResponse:
    """Of several attempts in the run, the one asked for, or else the first that went wrong."""
    if not _may_read(user, dag_id):
        raise HTTPException(403, "Forbidden")
    handles = sorted(_handles(XComModel.dag_id == dag_id, XComModel.run_id == run_id), key=lambda handle: handle.name)
    wanted = [handle for handle in handles if attempt in (None, handle.attempt)]
    chosen = min(wanted, key=lambda handle: _listed(handle).standing.tone != "bad", default=None)
    links: list[Link] = [("All datasets", f"{ROOT}/")]
    if len(handles) > 1:
        links += [(f"{each.name}: {each.kind}", None if each is chosen else each.address) for each in handles]
    return _response(_page(chosen, links))


def _page(handle: Handle | None, links: list[Link]) -> str:
    if handle is None:
        text = "No Salvage task has started work in this DAG run. If one is still to come, look again once it runs."
        return notice_page("There is no report here", text, links)
    try:
        if attempt := handle.open():
            return attempt_page(attempt, handle.ended is not None, links)
        text = "Retention has removed it, or the API server does not see the output folder that the workers write to."
        return notice_page("This run's report was not found", text, links)
    except Exception as error:
        return notice_page("This run's output cannot be read", _describe(error, handle), links)


def _describe(error: Exception, handle: Handle) -> str:
    """Other libraries' messages can quote credentials, so they go only to the log."""
    if isinstance(error, SalvageError):
        return str(error)
    log.warning("Could not read the attempt %s of %s", handle.attempt, handle.name, exc_info=error)
    return f"{type(error).__name__}; see the log of the API server"


def _may_read(user: Any, dag_id: str) -> bool:
    details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
    return get_auth_manager().is_authorized_dag(
        method="GET", access_entity=DagAccessEntity.RUN, details=details, user=user
    )


def _handles(*conditions: Any) -> list[Handle]:
    """Newest first."""
    query = (
        select(XComModel.value, XComModel.dag_id, XComModel.run_id, XComModel.timestamp, DagRun.state, DagRun.end_date)
        .join(DagRun, DagRun.id == XComModel.dag_run_id)
        .where(XComModel.key == HANDLE, *conditions)
        .order_by(XComModel.timestamp.desc())
        .limit(MOST_HANDLES)
    )
    with create_session() as session:
        rows = session.execute(query).all()
    return [
        Handle(
            name=str(value.get("name")),
            output=str(value.get("output")),
            output_conn_id=str(value.get("output_conn_id") or ""),
            attempt=value["attempt"],
            dag_id=row.dag_id,
            run_id=row.run_id,
            started=row.timestamp,
            ended=row.end_date if row.state in ("success", "failed") else None,
        )
        for row in rows
        if isinstance(value := row.value, dict) and Attempt.is_id(str(value.get("attempt")))
    ]


def _newest(handles: list[Handle], dag_ids: Collection[str]) -> list[Handle]:
    series = defaultdict(list)
    for handle in handles:
        if handle.dag_id in dag_ids:
            series[handle.name, handle.output, handle.kind].append(handle)
    return [handle for same in series.values() for handle in same[:TREND_LENGTH]]


def _listed(handle: Handle) -> Listed:
    try:
        standing = (_final_standing if handle.ended else _standing)(handle)
    except FileNotFoundError:
        standing = Standing("neutral", "Not found")
    except Exception as error:
        _describe(error, handle)
        standing = Standing("bad", "Unreadable")
    return Listed(handle.name, handle.output, handle.kind, handle.started, standing, handle.run_id, handle.address)


def _standing(handle: Handle) -> Standing:
    if (attempt := handle.open()) is None:
        raise FileNotFoundError(handle.attempt)
    return standing_of(attempt, handle.ended is not None)


# Clearing a task gives its DAG run a new end, and so a new handle.
_final_standing = lru_cache(MOST_HANDLES)(_standing)


def _response(page: str) -> HTMLResponse:
    headers = {"Cache-Control": "no-store", "Content-Security-Policy": "frame-ancestors 'self'"}
    return HTMLResponse(page, headers=headers)
