"""Scores in SQLite and in a real PostgreSQL."""

import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy as sa

import salvage
from salvage.core.storage import token
from salvage.integrations.scores_table import export_scores
from tests.postgres import postgres  # noqa: F401
from tests.trained import Plant

COLUMNS = ["_key", "_batch", "part", "time", "prediction", "probability_1", "review"]


class Database:
    def __init__(self, url):
        self.engine = sa.create_engine(url, poolclass=sa.NullPool)
        self.table = f'Scores "{token()}"; 100%'

    def export(self, plant):
        return export_scores(plant.root, self.engine, self.table)

    def rows(self):
        with self.engine.connect() as connection:
            table = sa.Table(self.table, sa.MetaData(), autoload_with=connection)
            return pd.DataFrame(connection.execute(table.select()).mappings().all())

    def check(self, plant):
        def listed(scores):
            return scores[COLUMNS].sort_values("_key").to_dict("records")

        assert listed(self.rows()) == listed(salvage.load_scores(plant.root))


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.server)])
def database(request, tmp_path):
    if request.param == "sqlite":
        return Database(f"sqlite:///{tmp_path}/scores.db")
    return Database(request.getfixturevalue("postgres").replace("postgresql:", "postgresql+psycopg:"))


def new_rows(count, corrected=0):
    """The first rows of one feed. In the first `corrected` of them, the sensor `a` has another value."""
    rows = Plant.simulate(1200, seed=1, start=1000).drop(["bad"]).to_pandas()[:count]
    rows.loc[: corrected - 1, "a"] += 5
    return pa.Table.from_pandas(rows)


def test_each_row_is_there_once_and_a_rescored_row_is_replaced(trained, database):
    trained.score(new_rows(50))
    assert [database.export(trained), database.export(trained)] == [50, 0]
    trained.score(new_rows(60, corrected=5))
    trained.score(new_rows(70, corrected=7))
    assert 27 <= database.export(trained) < 70
    database.check(trained)
    assert database.rows().set_index("part")["_batch"]["P1006"] == 3


def test_a_change_of_roles_leaves_no_row_under_its_old_key(trained, database):
    trained.score(new_rows(20))
    database.export(trained)
    trained.score(new_rows(25, corrected=3), id=None)
    database.export(trained)
    assert sorted(database.rows()["_key"]) == sorted(salvage.load_scores(trained.root)["_key"])
    assert len(database.rows()) == 25


def test_a_kill_leaves_the_table_as_it_was(trained, database):
    def export_until_second_insert():
        inserts = []

        @sa.event.listens_for(database.engine, "before_cursor_execute")
        def kill(connection, cursor, statement, *rest):
            inserts.extend([statement] if statement.startswith("INSERT") else [])
            if len(inserts) == 2:
                os.kill(os.getpid(), signal.SIGKILL)

        database.export(trained)

    trained.score(new_rows(50))
    database.export(trained)
    before = database.rows()
    trained.score(new_rows(1200, corrected=5))
    child = multiprocessing.get_context("fork").Process(target=export_until_second_insert)
    child.start()
    child.join(60)
    assert child.exitcode == -signal.SIGKILL
    assert database.rows().equals(before)
    database.export(trained)
    database.check(trained)


def test_exports_at_once_write_each_row_once(trained, database):
    for count in 50, 100:
        trained.score(new_rows(count, corrected=count // 10))
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(database.export, [trained] * 3))
        database.check(trained)


def test_a_missing_column_is_added_and_a_table_of_other_rows_is_left_alone(trained, database):
    def run(statement):
        name = database.engine.dialect.identifier_preparer.quote(database.table)
        with database.engine.begin() as connection:
            connection.exec_driver_sql(statement.format(name))

    trained.score(new_rows(10))
    database.export(trained)
    run("ALTER TABLE {} DROP COLUMN probability_1")
    trained.score(new_rows(15))
    assert database.export(trained) == database.rows()["probability_1"].count() >= 5
    trained.score(new_rows(20))
    run("UPDATE {} SET model = 'another'")
    with pytest.raises(salvage.InputError, match="did not come from"):
        database.export(trained)
    run("ALTER TABLE {} DROP COLUMN model")
    with pytest.raises(salvage.InputError, match="is not one of scores"):
        database.export(trained)
    assert len(database.rows()) == 15


def test_scores_are_published_while_the_database_is_away_and_sent_by_the_next_run(trained):
    url = f"sqlite:///{trained.folder}/later/scores.db"
    database = Database(url)
    dataset = trained.dataset(export={"scores": {"url": url, "table": database.table}})
    new_rows(30).to_pandas().to_parquet(dataset.source)
    with pytest.raises(OSError, match="is not up to date"):
        salvage.score(dataset)
    assert "failed_export" in [problem.kind for problem in salvage.status(dataset)]
    (trained.folder / "later").mkdir()
    assert salvage.score(dataset).rows == 0
    database.check(trained)
    assert "failed_export" not in [problem.kind for problem in salvage.status(dataset)]


def test_an_address_with_a_password_is_refused_and_not_quoted():
    with pytest.raises(salvage.InputError, match="holds a password") as raised:
        salvage.Dataset(source="a.csv", export={"scores": {"url": "postgresql://me:hunter2@db/x", "table": "t"}})
    assert "hunter2" not in str(raised.value)
