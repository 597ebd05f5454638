"""The time to open the overview of 50 datasets with 1,000 runs each, in a real Airflow and a real browser.

One small simulated run is prepared, and its status is copied to every dataset with a full history of summaries.
Airflow's database gets a DAG run, a task and its XCom for every run. The overview reads nothing else.
"""

import json
import subprocess
import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx

from benchmarks.harness import best_time, print_table
from benchmarks.report import seconds_to_open
from deploy.configure import configure
from scripts.local_airflow import LocalAirflow
from tests.cluster.stores import object_store
from tests.report.browsing import chromium

DATASETS = 50
RUNS = 1_000


def attempt_id(time, kind, dataset):
    return f"{time:%Y%m%dT%H%M%S%f}-{kind}-{dataset:012x}"


def fill_database(home, datasets, runs):
    from airflow.models import DagRun, TaskInstance
    from airflow.models.xcom import XComModelV2
    from airflow.utils.session import create_session
    from sqlalchemy import insert

    start = datetime.now(UTC) - timedelta(hours=runs + 1)
    with create_session() as session:
        for dataset in range(datasets):
            rows = {DagRun: [], TaskInstance: [], XComModelV2: []}
            for run in range(runs):
                at = start + timedelta(hours=run)
                ids = {"dag_id": "salvage_prepare", "run_id": f"line-{dataset}__{run}"}
                task = uuid.uuid4()
                handle = {"name": f"line-{dataset}", "output": f"{home}/salvage/line-{dataset}", "output_conn_id": None}
                handle["attempt"] = attempt_id(at, "prepare", dataset)
                rows[DagRun].append(ids | {"state": "success", "run_type": "manual", "run_after": at})
                rows[TaskInstance].append(ids | {"id": task, "task_id": "ingest", "pool": "default_pool"})
                for key in "salvage_attempt", "return_value":
                    rows[XComModelV2].append({"task_instance_id": task, "key": key, "value": handle, "timestamp": at})
            for model, values in rows.items():
                session.execute(insert(model.__table__), values)


def write_statuses(home, datasets):
    import pyarrow.parquet as pq

    import salvage
    from salvage.airflow.connections import AirflowConnections
    from salvage.pipeline.health.records import RUNS_PER_KIND
    from salvage.sample import plant
    from salvage.store.status import Status

    pq.write_table(plant(300), home / "plant.parquet")
    salvage.prepare(home / "plant.parquet", output=home / "first", time="time", top_k=1)
    status = Status.stored(AirflowConnections().locate(home / "first"))
    (summary,) = status.runs
    status.runs = [
        summary.model_copy(update={"kind": kind, "dag_id": f"salvage_{kind}", "run_id": f"run-{run}"})
        for run in range(RUNS_PER_KIND)
        for kind in ("prepare", "train", "score")
    ]
    for dataset in range(datasets):
        status.dataset = f"line-{dataset}"
        for output, conn_id in (home / "salvage", None), ("s3://probe", "s3"):
            status.save(Status.location(AirflowConnections().locate(f"{output}/{status.dataset}", conn_id)))


def measure(datasets=DATASETS, runs=RUNS):
    with tempfile.TemporaryDirectory() as scratch, object_store(Path(scratch), Path(scratch, "s3")) as store:
        home = Path(scratch)
        configure(home, s3=store.url)
        store.start()
        (home / "airflow.cfg").unlink()  # only the store's keys are wanted
        (home / "datasets").mkdir()
        site = LocalAirflow(home, salvage__datasets_folders=home / "datasets")
        site.env["AIRFLOW_CONN_S3"] = json.dumps(json.loads((home / "connections.json").read_text())["s3"])
        site.set_up()
        fill = [sys.executable, "-m", "benchmarks.overview", "fill", home, str(datasets), str(runs)]
        subprocess.run(fill, env=site.env, check=True, stdout=subprocess.DEVNULL)
        with site.running(), chromium() as browser:
            for place in "Local disk", "Object store":
                for dataset in range(datasets):
                    settings = {"source": "plant.parquet"}
                    if place == "Object store":
                        settings |= {"output": f"s3://probe/line-{dataset}", "output_conn_id": "s3"}
                    (home / f"datasets/line-{dataset}.yaml").write_text(json.dumps(settings))
                yield {"Outputs": place, **time_overview(site, browser, datasets)}


def time_overview(site, browser, datasets):
    url = f"{site.url}/salvage/"
    with httpx.Client(headers=site.headers, trust_env=False, timeout=300) as client:
        start = time.perf_counter()
        page = client.get(url).raise_for_status().text
        first = time.perf_counter() - start
        assert page.count("No open problem") == datasets
        answer, _ = best_time(lambda: client.get(url))
    opening = min(seconds_to_open(browser, url, site.headers) for _ in range(3))
    return {"First request (s)": first, "Later request (s)": answer, "Open in the browser (s)": opening}


if __name__ == "__main__":
    if sys.argv[1:2] == ["fill"]:
        fill_database(Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
        write_statuses(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        print_table(f"The overview of {DATASETS} datasets with {RUNS:,} runs each", list(measure()))
