from datetime import UTC, date, datetime

import pytest
import sqlalchemy

from salvage.core.storage import Connections
from salvage.errors import InputError
from salvage.ingest.discover import sql
from tests.ingest.plant import hours
from tests.postgres import postgres  # noqa: F401


class Database(Connections):
    def __init__(self, url):
        self.engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)

    def database(self, conn_id):
        return self.engine

    def run(self, statement):
        with self.engine.begin() as connection:
            connection.exec_driver_sql(statement)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.server)])
def database(request, plant, tmp_path):
    url = request.getfixturevalue("postgres") if request.param == "postgres" else f"sqlite:///{tmp_path}/plant.db"
    plant.connections = Database(url)
    plant.connections.run("CREATE TABLE readings (n integer, late real, state text)")
    yield plant.connections
    plant.connections.run("DROP TABLE readings")


def test_a_query_streams_and_its_result_is_the_state(plant, database, monkeypatch):
    monkeypatch.setattr(sql, "FETCH_CELLS", 3)
    query = {"conn_id": "plant", "query": "SELECT * FROM readings WHERE state NOT LIKE '%:x' ORDER BY n"}
    with pytest.raises(InputError, match=r"the query on plant: .*no rows"):
        plant.ingest(**query)
    database.run("INSERT INTO readings VALUES (1, NULL, '4.5'), (2, 0.5, 'Bad')")
    assert plant.ingest(**query) == {"n": [1, 2], "late": [None, 0.5], "state": [4.5, None]}
    first = plant.look(**query)
    assert plant.look(**query) == first
    database.run("UPDATE readings SET late = 1.5 WHERE n = 1")
    assert plant.look(**query).state != first.state


def test_a_wrong_query_is_bad_input_and_changes_nothing(plant, database):
    database.run("INSERT INTO readings VALUES (1, 2, 'a')")
    for query in ["SELECT nothing FROM readings", "SELECT n, n FROM readings", "DELETE FROM readings"]:
        with pytest.raises(InputError, match="the query on plant"):
            plant.ingest(conn_id="plant", query=query)
    assert plant.ingest(conn_id="plant", query="SELECT n FROM readings") == {"n": [1]}


@pytest.mark.server
def test_postgresql_types_are_kept(plant, postgres):  # noqa: F811
    plant.connections = Database(postgres)
    query = """SELECT 9007199254740993 AS big, 12345678901234567890::numeric AS id, 1.25::numeric AS exact,
        timestamp '2024-03-01' AS time, timestamptz '2024-03-01 01:00+01' AS zoned, date '2024-03-01' AS day,
        true AS flag, '{"a": 1}'::jsonb AS document, NULL::real AS dead"""
    assert plant.ingest(conn_id="plant", query=query, id="id", time="time") == {
        "big": [9007199254740993],
        "id": ["12345678901234567890"],
        "exact": [1.25],
        "flag": [True],
        "time": hours(0),
        "zoned": [datetime(2024, 3, 1, tzinfo=UTC)],
        "day": [date(2024, 3, 1)],
        "document": ['{"a": 1}'],
        "dead": [None],
    }


@pytest.mark.server
def test_a_failed_connection_is_retried_and_tells_no_password(plant, postgres):  # noqa: F811
    plant.connections = Database(sqlalchemy.make_url(postgres).set(password="hunter2"))
    with pytest.raises(OSError, match="authentication failed") as fault:
        plant.ingest(conn_id="plant", query="SELECT 1")
    assert "hunter2" not in str(fault.value)
