"""Run inside a new Airflow: gives it two users and some DAG runs, all in one process since each start is slow."""

import os
import runpy
import sys
from pathlib import Path

import pyarrow.parquet as pq
import yaml
from airflow.models import DagModel
from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder
from airflow.sdk import DAG
from airflow.utils.session import create_session
from sqlalchemy import update

import salvage
from salvage.sample import plant

HOME = Path(os.environ["AIRFLOW_HOME"])
DATASETS = HOME / "include/datasets"
QUICK = {"top_k": 1, "informative": False, "settle": "0s", "time": "time"}
REGRESSION = ["time", "feed_flow", "steam_flow", "steam_pressure", "infrared_conversion", "reactor_temp"]


def add_users(password):
    """`admin` may read all, and `guest` only the runs of the DAG `lines`."""
    with get_application_builder() as builder:
        security = builder.sm
        security.sync_roles()
        role = security.add_role("Lines")
        for resource in "Website", "DAG Runs", "DAG:lines":
            security.add_permission_to_role(role, security.create_permission("can_read", resource))
        for name, own_role in {"admin": security.find_role("Admin"), "guest": role}.items():
            security.add_user(name, name, name, f"{name}@example.com", own_role, password)


def run(dag_id, expected="success", **conf):
    values = runpy.run_path(str(HOME / "dags" / f"{dag_id}.py")).values()
    found = [each for value in values for each in (value if type(value) is list else [value])]
    state = next(each for each in found if isinstance(each, DAG)).test(run_conf=conf).state
    assert state == expected, f"{dag_id} ended as {state}"


def add_dataset(name, **settings):
    (DATASETS / f"{name}.yaml").write_text(yaml.safe_dump(QUICK | settings))


def add_runs():
    DATASETS.mkdir(parents=True)
    table = plant(900)
    source = HOME / "plant.parquet"
    in_store = {"output": "s3://probe/plant", "output_conn_id": "s3"}
    add_dataset("plant", source=str(source), id="batch", group="line", target="off_spec", **in_store)
    for rows in 600, 900:
        pq.write_table(table[:rows], source)
        run("prepare")
    run("salvage_train", dataset="plant")
    run("salvage_score", dataset="plant")
    run("lines", expected="failed")
    run("unrelated")

    pq.write_table(table.select(REGRESSION), HOME / "small.parquet")
    for name, timeout in ("waits", "1h"), ("expires", "1s"):
        training = {"approval": True, "approval_timeout": timeout}
        add_dataset(name, source=str(HOME / "small.parquet"), target="reactor_temp", training=training)
        salvage.prepare(DATASETS / f"{name}.yaml", output=HOME / "salvage" / name)

    add_dataset("removed", source=str(HOME / "absent.csv"))
    run("salvage_prepare", expected="failed", dataset="removed")
    (DATASETS / "removed.yaml").unlink()
    run("salvage_prepare", expected="failed", dataset="plnat")
    add_dataset("typo", sorce="plant.csv")
    add_dataset("astray", source=str(HOME / "wrong folder/*.csv"))
    run("salvage_watch", expected="failed")
    with create_session() as session:  # the scheduler is to run only what the tests trigger
        session.execute(update(DagModel).values(is_paused=DagModel.dag_id.not_in(["approval", "killed"])))


if __name__ == "__main__":
    add_runs()
    add_users(sys.argv[1])
