"""The link from a task to its run's report."""

from typing import Any
from urllib.parse import quote

from airflow.sdk import BaseOperatorLink


def run_address(dag_id: str, run_id: str) -> str:
    """Relative to the <base> of Airflow's UI, since a worker need not know under which path that is served."""
    return f"dags/{quote(dag_id, safe='')}/runs/{quote(run_id, safe='')}"


def tab_address(dag_id: str, run_id: str) -> str:
    return f"{run_address(dag_id, run_id)}/plugin/salvage"


class ReportLink(BaseOperatorLink):
    name = "Salvage report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return tab_address(ti_key.dag_id, ti_key.run_id)
