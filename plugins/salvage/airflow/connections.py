"""Opening storage and databases through Airflow connections."""

import os
import time
from functools import cache, lru_cache
from typing import Any

from airflow.providers.common.compat.sdk import AirflowNotFoundException
from airflow.sdk import BaseHook, Connection
from airflow.sdk.io import get_fs
from fsspec import AbstractFileSystem
from fsspec.core import split_protocol

from salvage.core.storage import Connections, Location, Place, digest
from salvage.errors import ConnectionNotFoundError, InputError

_AIRFLOW_SCHEMES = {"az": "abfs", "s3n": "s3"}
"""Other names for a store, each with the one that both Airflow and the store's filesystem know."""
_CLIENT_SECONDS = 600
"""How long a store's client is reused, so that a server which runs for months replaces a broken one."""


class AirflowConnections(Connections):
    """With `remember`, each connection is looked up once, so an edit of it goes unnoticed."""

    def __init__(self, remember: bool = False) -> None:
        self._connection = cache(_connection) if remember else _connection

    def locate(self, url: Place, conn_id: str | None = None) -> Location:
        if not conn_id:
            return super().locate(url)
        # For an unknown id, Airflow's filesystems only warn, and use the machine's credentials.
        connection = self._connection(conn_id)
        scheme, rest = split_protocol(str(url))
        if scheme in (None, "file"):
            raise InputError(f"{url} is a local path, so the connection {conn_id!r} has no use; write it as s3://...")
        scheme = _AIRFLOW_SCHEMES.get(scheme, scheme)
        try:
            fs = _filesystem(scheme, conn_id, _client_version(connection))
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot open {url}: {error}; install the Airflow provider for {scheme}") from None
        # Only the filesystem knows which part of an address is the path: it may begin with a host or an account.
        return Location(fs, fs._strip_protocol(f"{scheme}://{rest}").rstrip("/"))

    def database(self, conn_id: str) -> Any:
        connection = self._connection(conn_id)
        hook = connection.get_hook()
        if not hasattr(hook, "get_sqlalchemy_engine"):
            raise InputError(f"the connection {conn_id!r} is not to a SQL database")
        if connection.conn_type != "postgres":
            return hook.get_sqlalchemy_engine()
        # This hook leaves the extras out of its engine, among them sslmode, sslrootcert and the schema in options.
        extras = {key: value for key, value in connection.extra_dejson.items() if key not in hook.ignored_extra_options}
        return hook.get_sqlalchemy_engine({"connect_args": extras})


def _connection(conn_id: str) -> Connection:
    try:
        return BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise ConnectionNotFoundError(
            f"found no Airflow connection {conn_id!r}; add it under Admin > Connections. "
            "If it exists, the API server or the secrets backend did not answer"
        ) from None


def _client_version(connection: Connection) -> str:
    """Return text that changes when a new client is due: after an edit of the connection, a fork, or some time."""
    fields = [connection.host, connection.port, connection.login, connection.password, connection.extra]
    return digest(str([*fields, os.getpid(), time.monotonic() // _CLIENT_SECONDS]))


@lru_cache(maxsize=16)
def _filesystem(scheme: str, conn_id: str, version: str) -> AbstractFileSystem:
    fs = get_fs(scheme, conn_id)
    # fsspec would keep every instance for ever, and the Amazon provider makes a new one of 1.5 MB at each call.
    fs.clear_instance_cache()
    return fs
