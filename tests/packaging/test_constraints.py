"""Airflow's official constraints, which managed services such as MWAA enforce."""

import shutil
import sqlite3
import subprocess
import tomllib
from contextlib import closing

import pyarrow.parquet as pq
import pytest
import yaml

from salvage.sample import plant
from scripts.local_airflow import PROJECT, wait_for
from tests.packaging.environment import Environment, check_dags, uv
from tests.prepared import PLANT_ROLES
from tests.servers import azurite

pytestmark = pytest.mark.server
CONSTRAINED_AIRFLOWS = ["3.2.1", "3.3.1"]
INSTALLED = "3.2.1"
"""It has the oldest libraries, and a triggerer that stops if a connection is fetched from a plain thread."""
WAITING = """
from airflow.sdk import DAG
from salvage import NewDataSensor

with DAG("waiting", is_paused_upon_creation=False):
    dataset = {"query": "SELECT * FROM readings", "conn_id": "plant", "settle": "0s"}
    NewDataSensor(task_id="wait", dataset=dataset, poke_interval=1, retries=0)
"""


def constraints(shared, version):
    return ["--constraints", shared / f"constraints/airflow-{version}.txt"]


@pytest.mark.parametrize("version", CONSTRAINED_AIRFLOWS)
def test_the_package_and_its_extras_resolve(shared, tmp_path, version):
    extras = set(tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["optional-dependencies"])
    options = [f"--extra={extra}" for extra in sorted(extras - {"dev", "benchmark"})]
    (tmp_path / "airflow.in").write_text(f"apache-airflow=={version}")
    inputs = [PROJECT / "pyproject.toml", tmp_path / "airflow.in", *constraints(shared, version)]
    uv("pip", "compile", *inputs, *options, "--python-version", "3.12", "--output-file", tmp_path / "resolved.txt")
    assert f"apache-airflow=={version}\n" in (tmp_path / "resolved.txt").read_text()


@pytest.fixture(scope="module")
def constrained(shared, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("constrained"), "python3.11")
    others = ["apache-airflow-providers-git", "apache-airflow-providers-sqlite", "adlfs"]
    environment.install(f"apache-airflow=={INSTALLED}", PROJECT, *others, *constraints(shared, INSTALLED))
    yield environment
    shutil.rmtree(environment.venv)


def make_repository(folder, source):
    """A project of the included DAGs, its own suites and one Dataset."""
    shutil.copytree(PROJECT / "dags", folder / "dags")
    shutil.copytree(PROJECT / "include/expectations", folder / "include/expectations")
    (folder / "dags/waiting.py").write_text(WAITING)
    (folder / "include/datasets").mkdir()
    (folder / "include/datasets/plant.yaml").write_text(yaml.safe_dump(PLANT_ROLES | {"source": source, "top_k": 1}))
    author = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
    for command in ["init", "--initial-branch=main"], ["add", "."], [*author, "commit", "--message=Deploy"]:
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)
    return folder


def test_the_dags_of_a_git_bundle_run_and_the_sensor_fetches_its_connection(constrained, tmp_path):
    def add_reading():
        with closing(sqlite3.connect(tmp_path / "plant.db")) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS readings (flow REAL)")
            database.execute("INSERT INTO readings VALUES (1.5)")

    def sensor_state(run_id):
        return airflow.tasks("waiting", run_id)[0]["state"]

    pq.write_table(plant(1000), tmp_path / "plant.parquet")
    repository = make_repository(tmp_path / "repository", str(tmp_path / "plant.parquet"))
    airflow = constrained.airflow_from_git(tmp_path / "airflow", repository)
    airflow.cli("connections", "add", "plant", "--conn-type", "sqlite", "--conn-host", tmp_path / "plant.db")
    add_reading()
    with airflow.running("scheduler", "triggerer"):
        assert airflow.finish("waiting", airflow.trigger("waiting")) == "success"
        waiting = airflow.trigger("waiting")
        wait_for(lambda: sensor_state(waiting) == "deferred", "the sensor to defer")
        add_reading()
        assert airflow.finish("waiting", waiting, 180) == "success"
        check_dags(airflow)
    assert not any("Could not look" in log.read_text() for log in airflow.home.rglob("*.log"))
    suites = yaml.safe_load((airflow.home / "salvage/plant/manifest.json").read_text())["settings"]["guards"]["folder"]
    assert suites.startswith(str(airflow.home / "bundles"))


def test_a_file_is_read_through_an_adlfs_that_quotes_only_some_etags(constrained, tmp_path):
    upload = (
        "import fsspec; fs = fsspec.filesystem('az'); fs.mkdir('lake'); fs.pipe('lake/in/a.csv', b'a,b\\n1,2\\n3,4\\n')"
    )
    with azurite(tmp_path) as secret:
        constrained.run("python", "-c", upload, AZURE_STORAGE_CONNECTION_STRING=secret)
        shown = constrained.run("salvage", "profile", "az://lake/in", AZURE_STORAGE_CONNECTION_STRING=secret)
    assert "2 rows" in shown
    assert "changed" not in shown
