"""Opening storage and databases through Airflow connections."""

from typing import Any

from airflow.providers.common.compat.sdk import AirflowNotFoundException
from airflow.sdk import BaseHook, Connection
from airflow.sdk.io import get_fs
from fsspec.core import split_protocol

from salvage.core.storage import Connections, Location, Place
from salvage.errors import InputError


class AirflowConnections(Connections):
    def locate(self, url: Place, conn_id: str | None = None) -> Location:
        if not conn_id:
            return super().locate(url)
        _connection(conn_id)  # for an unknown id, Airflow's filesystems only warn, and use the machine's credentials
        scheme, path = split_protocol(str(url))
        if scheme in (None, "file"):
            raise InputError(f"{url} is a local path, so the connection {conn_id!r} has no use; write it as s3://...")
        try:
            return Location(get_fs(scheme, conn_id), path.rstrip("/"))
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot open {url}: {error}; install the Airflow provider for {scheme}") from None

    def database(self, conn_id: str) -> Any:
        hook = _connection(conn_id).get_hook()
        if not hasattr(hook, "get_sqlalchemy_engine"):
            raise InputError(f"the connection {conn_id!r} is not to a SQL database")
        return hook.get_sqlalchemy_engine()


def _connection(conn_id: str) -> Connection:
    try:
        return BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise InputError(f"there is no Airflow connection {conn_id!r}; add it under Admin > Connections") from None
