"""What the operators tell Airflow's OpenLineage provider."""

from airflow.providers.openlineage.extractors import OperatorLineage
from airflow.providers.openlineage.sqlparser import get_openlineage_facets_with_sql
from airflow.sdk import BaseHook
from openlineage.client.event_v2 import InputDataset

from salvage.airflow.base import connections
from salvage.integrations.lineage import Lineage
from salvage.store.attempt import Attempt


def operator_lineage(step: str | None, attempt: Attempt | None) -> OperatorLineage:
    if step is None or attempt is None:
        return OperatorLineage()
    inputs, outputs = getattr(Lineage(attempt, connections(), _tables_of_query), step)()
    return OperatorLineage(inputs=list(inputs), outputs=list(outputs))


def _tables_of_query(query: str, conn_id: str) -> list[InputDataset]:
    hook = BaseHook.get_connection(conn_id).get_hook()
    found = get_openlineage_facets_with_sql(hook, query, conn_id, database=None)
    return [InputDataset(table.namespace, table.name, facets=table.facets) for table in found.inputs] if found else []
