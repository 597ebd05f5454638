"""The services of docker-compose.yaml as processes on 127.0.0.1, set up by the scripts that set up the containers."""

import json
import subprocess
import sys
from contextlib import ExitStack
from urllib.parse import urlsplit

import psycopg
import pytest
import yaml

from deploy.configure import configure
from scripts.local_airflow import PROJECT, LocalAirflow, background, free_port, wait_for
from tests.cluster.stores import object_store, redis
from tests.postgres import postgres_server

WORKERS = ("first", "second")


class Cluster(LocalAirflow):
    def __init__(self, folder, store):
        self.folder = folder
        self.store = store
        self.secrets = store.secrets
        self.datasets = folder / "datasets"
        self.datasets.mkdir()
        super().__init__(
            folder / "airflow",
            core__parallelism=4,
            core__default_task_retry_delay=1,
            celery__worker_concurrency=1,
            salvage__datasets_folders=f"{PROJECT / 'deploy/datasets'},{self.datasets}",
        )
        self.env["AIRFLOW_CONFIG"] = str(self.secrets / "airflow.cfg")
        self.login["password"] = (self.secrets / "admin-password").read_text()

    def set_up(self):
        command = [sys.executable, PROJECT / "deploy/initialize.py", self.secrets]
        with (self.home / "initialize.log").open("ab") as log:
            subprocess.run(command, env=self.env, stdout=log, stderr=log, check=True)

    def worker(self, name):
        """Like a container, it has its own home and temporary folder, and shares only code and settings."""
        home = self.folder / name
        home.mkdir()
        env = self.env | dict.fromkeys(["AIRFLOW_HOME", "HOME", "TMPDIR"], str(home))
        command = ["airflow", "celery", "worker", "--skip-serve-logs", "--celery-hostname", f"celery@{name}"]
        return background(command, home / "worker.log", env, home)

    def add_dataset(self, name, /, **changes):
        """The deployed plant, with these changes."""
        settings = yaml.safe_load((PROJECT / "deploy/datasets/plant.yaml").read_text())
        (self.datasets / f"{name}.yaml").write_text(yaml.safe_dump(settings | changes))

    def succeed(self, dag_id, run_id):
        """Wait for the run, and give its tasks."""
        assert self.finish(dag_id, run_id) == "success", self.errors(dag_id, run_id)
        return self.tasks(dag_id, run_id)

    def errors(self, dag_id, run_id):
        """From the logs that have reached the store."""
        store = self.store.open(use_listings_cache=False)
        logs = [store.cat_file(log) for log in store.find(f"salvage/logs/dag_id={dag_id}/run_id={run_id}")]
        events = [json.loads(line) for log in logs for line in log.splitlines() if line]
        return [detail["exc_value"] for event in events for detail in event.get("error_detail", [])[:1]]


def create_database(url, password):
    """What the PostgreSQL image does at its first start."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(psycopg.sql.SQL("CREATE USER airflow PASSWORD {}").format(password))
        connection.execute("CREATE DATABASE airflow OWNER airflow")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    redis_port = free_port()
    secrets = folder / "secrets"
    secrets.mkdir()
    with ExitStack() as stack:
        database = stack.enter_context(postgres_server())
        store = stack.enter_context(object_store(secrets, folder / "s3"))
        configure(secrets, f"127.0.0.1:{urlsplit(database).port}", f"127.0.0.1:{redis_port}", store.url)
        create_database(database, (secrets / "postgres-password").read_text())
        stack.enter_context(redis(secrets, folder, redis_port))
        store.start()
        cluster = Cluster(folder, store)
        cluster.set_up()
        workers = [stack.enter_context(cluster.worker(name)) for name in WORKERS]
        stack.enter_context(cluster.running("dag-processor", "scheduler", "triggerer")).processes += workers
        wait_for(lambda: cluster.api("GET", "dags")["total_entries"] == 4, "the four DAGs")
        yield cluster
