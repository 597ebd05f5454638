"""Azurite, an SFTP server and MLflow on 127.0.0.1, each with credentials drawn for the test."""

import base64
import json
import os
import secrets
import shutil
import socket
import sys
from contextlib import contextmanager

import pytest
from fsspec.asyn import get_loop, sync

from scripts.local_airflow import PROJECT, background, free_port, wait_for


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def listening(command, port, log, env):
    with background(command, log, os.environ | env, log.parent) as process:
        wait_for(lambda: process.poll() is not None or is_listening(port), command[0], 180, every=0.2)
        assert process.poll() is None, log.read_text()
        yield process


def connection_variable(conn_id, **fields):
    """Return the name and value of the environment variable that defines an Airflow connection."""
    return f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps(fields)


@contextmanager
def azurite(folder):
    """Yield the connection string of the account `plant`."""
    program = shutil.which("azurite-blob", path=PROJECT / ".state/azurite/node_modules/.bin")
    if program is None:
        pytest.fail("Azurite is not installed; .ci/install installs it", pytrace=False)
    port = free_port()
    key = base64.b64encode(secrets.token_bytes(32)).decode()
    options = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", port, *options]
    with listening(command, port, folder / "azurite.log", {"AZURITE_ACCOUNTS": f"plant:{key}"}):
        endpoint = f"http://127.0.0.1:{port}/plant"
        yield f"DefaultEndpointsProtocol=http;AccountName=plant;AccountKey={key};BlobEndpoint={endpoint};"


@contextmanager
def sftp_server(folder):
    """Serve the folder as `/`, and yield the port and the password of the user `plant`."""
    import asyncssh

    asyncssh.set_log_level("WARNING")  # clients that close at exit would log to pytest's closed streams

    password = secrets.token_hex(8)

    class Server(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, given):
            return (username, given) == ("plant", password)

    async def start():
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_factory=Server,
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=os.fsencode(folder)),
        )

    server = sync(get_loop(), start)
    try:
        yield server.get_port(), password
    finally:
        get_loop().call_soon_threadsafe(server.close)


@contextmanager
def mlflow_server(folder):
    """Yield the server's address."""
    port = free_port()
    stores = ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db", "--artifacts-destination", folder / "artifacts"]
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1, *stores]
    env = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with listening(command, port, folder / "mlflow.log", env):
        yield f"http://127.0.0.1:{port}"
