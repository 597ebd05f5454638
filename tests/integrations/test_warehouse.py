"""Rows from a query and scores into a table, through one Airflow connection to a real PostgreSQL."""

from urllib.parse import urlsplit

import pytest
import sqlalchemy as sa

import salvage
from salvage.store.attempt import Attempt
from tests.postgres import postgres  # noqa: F401
from tests.servers import connection_variable

pytestmark = pytest.mark.server


def test_scores_reach_the_table_and_lineage_names_both_tables(postgres, trained, monkeypatch):  # noqa: F811
    from salvage.airflow.lineage import operator_lineage

    url = urlsplit(postgres)
    login = {"host": url.hostname, "port": url.port, "login": url.username, "password": url.password}
    monkeypatch.setenv(*connection_variable("warehouse", conn_type="postgres", schema="postgres", **login))
    engine = sa.create_engine(postgres.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
    trained.simulate(30, start=1000).to_pandas().to_sql("readings", engine, index=False)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE SCHEMA plant")
    export = {"scores": {"conn_id": "warehouse", "table": "plant.scores"}}
    salvage.score(trained.dataset(source=None, query="SELECT * FROM readings", conn_id="warehouse", export=export))
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT count(DISTINCT part), count(*) FROM plant.scores").one() == (30, 30)

    attempt = Attempt.newest_first(trained.root, "score")[0]
    tables = [operator_lineage("score", attempt).inputs[0], *operator_lineage("export", attempt).outputs]
    assert [table.name for table in tables] == ["postgres.public.readings", "postgres.plant.scores"]
    assert {table.namespace for table in tables} == {f"postgres://127.0.0.1:{url.port}"}
