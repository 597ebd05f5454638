"""An Airflow inside the test process, for `dag.test()`."""

import asyncio
import os
import runpy
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import yaml

PROJECT = Path(__file__).parents[2]


class InProcessAirflow:
    def __init__(self, home):
        self.home = home

    def dag(self, dag_id, source=None):
        """An included DAG, or one from this source text. Airflow runs only what lies in its DAG folder."""
        from airflow.sdk import DAG

        file = self.home / "dags" / f"{dag_id}.py"
        if source:
            file.write_text(textwrap.dedent(source))
        found = [
            each for value in runpy.run_path(str(file)).values() for each in (value if type(value) is list else [value])
        ]
        return next(dag for dag in found if isinstance(dag, DAG) and dag.dag_id == dag_id)

    def add_dataset(self, name, **settings):
        text = yaml.safe_dump(
            {key: str(value) if isinstance(value, Path) else value for key, value in settings.items()}
        )
        (self.home / "include/datasets" / f"{name}.yaml").write_text(text)

    def runs(self, dag_id):
        from airflow.models import DagRun

        return DagRun.find(dag_id=dag_id)

    @staticmethod
    def states(run):
        """By task id, with the index of a mapped task in brackets."""
        return {
            task.task_id + (f"[{task.map_index}]" if task.map_index >= 0 else ""): str(task.state)
            for task in run.get_task_instances()
        }

    @staticmethod
    def started(run):
        """The ids of the tasks that a worker had to run. A scheduler marks an empty one as done by itself."""
        return {task.task_id for task in run.get_task_instances() if task.hostname and task.operator != "EmptyOperator"}

    @staticmethod
    def xcom(run, task_id, key="return_value"):
        return run.get_task_instance(task_id).xcom_pull(task_ids=task_id, key=key)


@pytest.fixture(scope="session")
def airflow_home():
    subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], check=True, capture_output=True)
    yield Path(os.environ["AIRFLOW_HOME"])
    from airflow import settings

    # Airflow's own exit handler cannot close these connections, and would print tracebacks after the tests.
    asyncio.run(settings.async_engine.dispose())


@pytest.fixture
def airflow(airflow_home):
    """With the included DAGs, and no datasets or runs."""
    from airflow.models import DagRun
    from airflow.utils.session import create_session
    from sqlalchemy import delete

    shutil.copytree(PROJECT / "dags", airflow_home / "dags")
    (airflow_home / "include/datasets").mkdir(parents=True)
    yield InProcessAirflow(airflow_home)
    with create_session() as session:
        session.execute(delete(DagRun))
    for folder in ("dags", "include", "salvage"):
        shutil.rmtree(airflow_home / folder, ignore_errors=True)
