"""A fresh Python environment outside the checkout, and an Airflow in it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import yaml

from salvage.sample import plant
from salvage.store.score_log import load_scores
from scripts.local_airflow import PROJECT, LocalAirflow
from tests.cluster.pages import report_page
from tests.cluster.stores import program
from tests.prepared import PLANT_ROLES
from tests.servers import connection_variable


def uv(*arguments):
    subprocess.run([Path(sys.executable).with_name("uv"), "--quiet", *arguments], check=True)


class Environment:
    def __init__(self, folder, python):
        self.folder = folder
        self.venv = folder / "venv"
        uv("venv", "--python", program(python), self.venv)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "AIRFLOW"))}
        self.env["PATH"] = f"{self.venv / 'bin'}{os.pathsep}{os.environ['PATH']}"

    def install(self, *arguments):
        uv("pip", "install", "--python", self.venv, *arguments)

    def run(self, *command, **env):
        done = subprocess.run(command, env=self.env | env, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr[-5000:]
        return done.stdout + done.stderr

    def airflow(self, folder, mounted):
        """With copies of the DAGs and, if `mounted`, of the plugins folder."""
        for name in ["dags", "plugins"] if mounted else ["dags"]:
            shutil.copytree(PROJECT / name, folder / name)
        datasets = folder / "include/datasets"
        datasets.mkdir(parents=True)
        pq.write_table(plant(1000), datasets / "plant.parquet")
        (datasets / "plant.yaml").write_text(yaml.safe_dump(PLANT_ROLES | {"source": "plant.parquet", "top_k": 2}))
        return self._set_up(folder)

    def airflow_from_git(self, folder, repository):
        """With no DAG folder of its own, but a Git bundle of the repository's."""
        arguments = {"tracking_ref": "main", "subdir": "dags", "git_conn_id": "repository"}
        self.env |= dict([connection_variable("repository", conn_type="git", host=str(repository))])
        bundle = {"name": "plant", "classpath": "airflow.providers.git.bundles.git.GitDagBundle", "kwargs": arguments}
        return self._set_up(
            folder,
            dag_processor__dag_bundle_config_list=json.dumps([bundle]),
            dag_processor__dag_bundle_storage_path=folder / "bundles",
        )

    def _set_up(self, folder, **settings):
        folders = {"core__dags_folder": folder / "dags", "core__plugins_folder": folder / "plugins"}
        airflow = LocalAirflow(folder, **folders, **settings)
        airflow.env = self.env | {name: value for name, value in airflow.env.items() if name.startswith("AIRFLOW")}
        airflow.set_up()
        return airflow


def check_dags(airflow):
    """Prepare, train and score under a real scheduler, and open the report."""

    def succeed(dag_id, run_id):
        def no_retry():
            errors = airflow.errors(dag_id, run_id)
            assert not errors, errors

        assert airflow.finish(dag_id, run_id, 1800, no_retry) == "success"
        return run_id

    run_id = succeed("salvage_prepare", airflow.trigger("salvage_prepare", dataset="plant"))
    (training,) = airflow.runs("salvage_train")
    succeed("salvage_train", training["dag_run_id"])
    succeed("salvage_score", airflow.trigger("salvage_score", dataset="plant"))
    assert len(load_scores(airflow.home / "salvage/plant")) == 1000
    assert "pump_vibration" in report_page(airflow, "salvage_prepare", run_id)
