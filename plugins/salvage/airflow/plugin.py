"""The tab on each DAG run, and the overview. Every Airflow process imports this module, so it loads no page."""

import asyncio
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin

_MOUNT = "/salvage"
AIRFLOW_ROOT = urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")
ROOT = AIRFLOW_ROOT + _MOUNT
"""Where a browser finds the pages."""


async def _pages(*request: Any) -> None:
    """An ASGI application that imports the real one at the first request, without holding up the server."""
    module = await asyncio.to_thread(import_module, "salvage.airflow.pages")
    await module.app(*request)


class SalvagePlugin(AirflowPlugin):
    name = "salvage"
    fastapi_apps = [{"name": "Salvage", "app": _pages, "url_prefix": _MOUNT}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {
            "name": "Salvage",
            "destination": "dag_run",
            "url_route": "salvage",
            "href": ROOT + "/dags/{DAG_ID}/runs/{RUN_ID}",
        },
        {"name": "Salvage", "destination": "nav", "url_route": "salvage-overview", "href": ROOT + "/"},
    ]
