"""Airflow connections to real stores and databases."""

import gc
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import fsspec
import pytest

import salvage
from salvage.errors import ConnectionNotFoundError
from tests.postgres import make_certificate, postgres_server
from tests.servers import azurite, connection_variable, sftp_server

FILES = 24
"""More than an SSH server allows channels, and than Salvage has threads."""


@pytest.fixture
def connections():
    from salvage.airflow.connections import AirflowConnections

    return AirflowConnections()


def day(number):
    return f"part,flow,heat\nP{number}a,1.5,{number}\nP{number}b,2.5,{number}\n".encode()


def test_a_store_has_one_client_until_its_connection_is_edited_and_old_ones_are_freed(connections, monkeypatch):
    from s3fs import S3FileSystem

    def client(password):
        extra = {"endpoint_url": "http://127.0.0.1:9", "region_name": "us-east-1"}  # no request is sent
        monkeypatch.setenv(*connection_variable("lake", conn_type="aws", login="a", password=password, extra=extra))
        return connections.locate("s3://bucket/key", "lake").fs

    assert client("first-key") is client("first-key")
    assert client("second-key") is not client("first-key")
    for edit in range(20):
        client(f"edited-key-{edit}")
    gc.collect()
    assert sum(type(each) is S3FileSystem for each in gc.get_objects()) < 20


def test_a_connection_that_is_not_found_may_be_retried(connections, airflow):
    from salvage.airflow.base import no_retry_on_bad_input

    with pytest.raises(ConnectionNotFoundError, match="secrets backend did not answer"), no_retry_on_bad_input():
        connections.locate("s3://bucket/key", "nowhere")


@pytest.fixture(scope="module")
def azure(tmp_path_factory):
    with azurite(tmp_path_factory.mktemp("azurite")) as secret, pytest.MonkeyPatch.context() as patch:
        patch.setenv(*connection_variable("azure", conn_type="wasb", extra={"connection_string": secret}))
        store = fsspec.filesystem("abfs", connection_string=secret, skip_instance_cache=True)
        store.mkdir("lake")
        for number in range(3):
            store.pipe_file(f"lake/drop/{number}.csv", day(number))
        yield


@pytest.mark.server
@pytest.mark.parametrize("lake", ["abfs://lake", "az://lake", "abfss://lake@plant.dfs.core.windows.net"])
def test_azure_is_read_and_written_under_each_form_of_address(azure, connections, lake):
    output = f"{lake}/out-{urlsplit(lake).scheme}"
    settings = {"source": f"{lake}/drop/*.csv", "conn_id": "azure", "output": output, "output_conn_id": "azure"}
    assert salvage.prepare(settings, id="part").is_new
    assert not salvage.prepare(settings, id="part").is_new
    assert sorted(salvage.load(connections.locate(output, "azure"))["heat"]) == [0, 0, 1, 1, 2, 2]


@pytest.mark.server
def test_exactly_one_of_many_writers_creates_a_file_in_azure(azure, connections):
    file = connections.locate("abfs://lake/contested", "azure")
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(file.create, [bytes([writer]) for writer in range(8)]))
    assert sum(won) == 1
    assert file.read() == bytes([won.index(True)])


@pytest.mark.server
@pytest.mark.timeout(120, method="thread")
@pytest.mark.parametrize("conn_id", ["plant", None], ids=["Airflow's client", "fsspec's client"])
def test_a_folder_of_many_files_is_read_by_sftp(tmp_path, monkeypatch, conn_id):
    from fsspec.implementations.sftp import SFTPFileSystem
    from fsspec.registry import _registry

    (tmp_path / "served/drop").mkdir(parents=True)
    for number in range(FILES):
        (tmp_path / f"served/drop/{number}.csv").write_bytes(day(number))
    monkeypatch.setenv("HOME", str(tmp_path))  # so that no client offers a key of this machine
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with sftp_server(tmp_path / "served") as (port, password):
        login = {"host": "127.0.0.1", "port": port, "login": "plant", "password": password}
        monkeypatch.setenv(*connection_variable("plant", conn_type="sftp", **login, extra={"no_host_key_check": True}))
        if conn_id is None:
            monkeypatch.setitem(_registry, "sftp", SFTPFileSystem)
            monkeypatch.setitem(fsspec.config.conf, "sftp", {"username": "plant", "password": password})
        result = salvage.prepare(f"sftp://127.0.0.1:{port}/drop", conn_id=conn_id, id="part", output=tmp_path / "out")
    assert result.shapes[0] == (2 * FILES, 2)


@pytest.mark.server
def test_postgres_gets_the_tls_and_schema_of_its_connection(connections, tmp_path, monkeypatch):
    import sqlalchemy as sa

    def query(text, **extra):
        url = urlsplit(address)
        login = {"host": url.hostname, "port": url.port, "login": url.username, "password": url.password}
        monkeypatch.setenv(*connection_variable("db", conn_type="postgres", schema="postgres", **login, extra=extra))
        with connections.database("db").connect() as connection:
            return connection.exec_driver_sql(text).scalar()

    own = make_certificate(tmp_path / "own")
    other = make_certificate(tmp_path / "other")
    with postgres_server(certificate=own) as address:
        is_encrypted = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        assert query(is_encrypted, sslmode="verify-full", sslrootcert=str(own))
        with pytest.raises(sa.exc.OperationalError, match="certificate verify failed"):
            query(is_encrypted, sslmode="verify-full", sslrootcert=str(other))
        assert query("SHOW search_path", options="-c search_path=plant", cursor="dictcursor") == "plant"
