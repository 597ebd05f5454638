"""A real PostgreSQL server on the loopback address, for the tests that need one."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from scripts.local_airflow import free_port


def programs():
    """The folder of PostgreSQL's programs, which Debian keeps off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if found is None:
        pytest.skip("PostgreSQL is not installed (apt-get install postgresql)")
    return Path(found).resolve().parent


def make_certificate(stem):
    """Return a self-signed certificate for 127.0.0.1. Its key lies beside it."""
    certificate = stem.with_suffix(".crt")
    subject = ["-subj", f"/CN={stem.name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-out", certificate, "-keyout", stem.with_suffix(".key")]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files], check=True)
    return certificate


@contextmanager
def postgres_server(certificate=None):
    """Yield the URL, with its password, of the empty database `postgres` on a free port."""
    home = programs()
    password = secrets.token_hex(8)
    port = free_port()
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "password").write_text(password)
        if user:
            shutil.chown(folder, user)
            shutil.chown(folder / "password", user)

        def run(program, *arguments):
            subprocess.run([home / program, "-D", folder / "data", *arguments], user=user, cwd=folder, check=True)

        run("initdb", "-U", "salvage", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-locale", "-N")
        options = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off"
        if certificate:
            options += " -c ssl=on"
            for suffix in ".crt", ".key":
                copy = shutil.copy(certificate.with_suffix(suffix), folder / f"data/server{suffix}")
                if user:
                    shutil.chown(copy, user)
        run("pg_ctl", "start", "--wait", "--log", "log", "-o", options)
        try:
            yield f"postgresql://salvage:{password}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--wait", "--mode", "immediate")


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as url:
        yield url
