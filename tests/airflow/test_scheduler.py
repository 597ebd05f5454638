"""The watcher and its runs under a real scheduler."""

import os
import re
import shutil
import socket
import time

import pyarrow.parquet as pq
import pytest
import yaml

import salvage
from salvage.core.storage import Connections
from salvage.sample import plant
from salvage.store.manifest import Manifest
from salvage.store.publishing import published_runs
from scripts.local_airflow import PROJECT, LocalAirflow, wait_for

pytestmark = pytest.mark.server
DAY = 288
DAILY = """
from datetime import datetime
from airflow.sdk import DAG
from salvage import IngestOperator, PublishOperator

datasets = {
    "window": {"source": "FOLDER/plant.parquet", "time": "time", "window": "1d"},
    "dated": {"source": "FOLDER/{{ ds }}.csv"},
}
with DAG("daily", schedule="@daily", end_date=datetime(2026, 3, 31), is_paused_upon_creation=False):
    for name, dataset in datasets.items():
        ingest = IngestOperator(task_id=name, dataset=dataset, output_dir=f"FOLDER/{name}-out")
        PublishOperator(task_id=f"publish_{name}", run=ingest.output)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("unattended")


@pytest.fixture(scope="module")
def statsd():
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(30)
        yield receiver


@pytest.fixture(scope="module")
def server(folder, statsd):
    for name in ("datasets", "historian", "live"):
        (folder / name).mkdir()
    common = {"top_k": 1, "settle": "2s"}
    datasets = {
        # The date never comes, so that the test decides when this watcher looks.
        "historian": common | {"time": "Time", "day_first": True, "overlap": "replace", "schedule": "0 0 29 2 *"},
        "live": common | {"time": "time", "schedule": "@continuous"},
    }
    for name, settings in datasets.items():
        places = {"source": str(folder / name), "output": str(folder / f"{name}-out")}
        (folder / f"datasets/{name}.yaml").write_text(yaml.safe_dump(settings | places))
    pq.write_table(plant(4 * DAY), folder / "plant.parquet")
    plant(DAY).to_pandas().to_csv(folder / "2026-03-04.csv", index=False)
    shutil.copytree(PROJECT / "dags", folder / "dags")
    (folder / "dags/daily.py").write_text(DAILY.replace("FOLDER", str(folder)))
    settings = {"core__dags_folder": folder / "dags", "salvage__datasets_folders": folder / "datasets"}
    host, port = statsd.getsockname()
    metrics = {
        "statsd_on": True,
        "statsd_host": host,
        "statsd_port": port,
        "metrics_allow_list": r"^salvage\.live\.rows",
    }
    settings |= {f"metrics__{key}": value for key, value in metrics.items()}
    airflow = LocalAirflow(folder / "airflow", **settings)
    airflow.set_up()
    with airflow.running("scheduler", "triggerer"):
        yield airflow


def prepare_runs(server, name):
    return [run["dag_run_id"] for run in server.runs("salvage_prepare") if run["conf"]["dataset"] == name]


def test_daily_exports_give_the_right_runs_and_rows(server, folder, shared):
    header, *lines = (shared / "data/files/wastewater_historian.txt").read_text().splitlines()
    watcher = "salvage_watch_historian"
    root = Connections().locate(folder / "historian-out")
    server.api("PATCH", f"dags/{watcher}", {"is_paused": False})

    def day(number):
        return lines[number * DAY :][:DAY]

    def drop(name, rows, names=header, cut=None):
        (folder / "historian" / name).write_text("\n".join([names, *rows, ""])[:cut])

    def look():
        """The files that the watcher alerts on, and the number of runs and of published rows once its run has ended."""
        time.sleep(2.5)  # for the files to settle
        wait_for(lambda: all(run["end_date"] for run in server.runs(watcher)), "the watcher to be idle")
        run_id = server.trigger(watcher)
        server.finish(watcher, run_id)
        alerted = set(re.findall(r"day-\d\.txt", "".join(server.errors(watcher, run_id))))
        runs = prepare_runs(server, "historian")
        assert server.finish("salvage_prepare", runs[-1]) == "success", server.errors("salvage_prepare", runs[-1])
        return sorted(alerted), len(runs), Manifest.of_run(root).source.rows

    drop("day-1.txt", day(0))
    drop("day-2.txt", day(1))
    assert look() == ([], 1, 2 * DAY)

    os.utime(folder / "historian/day-1.txt")
    drop("day-2-again.txt", day(1))
    assert look() == ([], 1, 2 * DAY)

    time_, _, *others = day(0)[0].split("\t")
    drop("day-1-corrected.txt", ["\t".join([time_, "123.456", *others]), *day(0)[1:]])
    drop("day-3.txt", day(2), cut=-200)
    drop("day-4.txt", [f"{line}\t{row}" for row, line in enumerate(day(3))], names=f"{header}\tNew_sensor")
    assert look() == ([], 2, 3 * DAY)
    manifest = Manifest.of_run(root)
    assert manifest.source.columns == 50
    assert all(any(name in warning for warning in manifest.warnings) for name in ("day-3.txt", "New_sensor"))
    assert salvage.load(root)["TSS_line3"][0] == 123.456

    alerted, *counts = look()
    assert "day-3.txt" in alerted
    assert counts == [2, 3 * DAY]

    drop("day-3.txt", day(2))
    assert look() == ([], 3, 4 * DAY)

    trainings = [run["dag_run_id"] for run in server.runs("salvage_train") if run["conf"]["dataset"] == "historian"]
    assert [server.finish("salvage_train", run_id) for run_id in trainings] == ["success"] * 3


def test_the_sensor_waits_in_the_triggerer_until_a_file_comes(server, folder, statsd):
    watcher = "salvage_watch_live"
    server.api("PATCH", f"dags/{watcher}", {"is_paused": False})

    def is_deferred():
        tasks = [task for run in server.runs(watcher)[-1:] for task in server.tasks(watcher, run["dag_run_id"])]
        return any(task["state"] == "deferred" for task in tasks)

    wait_for(is_deferred, "the sensor to defer")
    plant(100).to_pandas().to_csv(folder / "live/first.csv", index=False)
    (run_id,) = wait_for(lambda: prepare_runs(server, "live"), "a run")
    assert server.finish("salvage_prepare", run_id) == "success"
    assert statsd.recv(1000) == b"airflow.salvage.live.rows:100.0|g"
    wait_for(is_deferred, "the sensor to defer again")
    assert prepare_runs(server, "live") == [run_id]


def test_a_backfill_publishes_the_past_and_is_not_the_newest_run(server, folder):
    day = "2026-03-04T00:00:00Z"
    server.api("POST", "backfills", {"dag_id": "daily", "from_date": day, "to_date": day})
    (run_id,) = wait_for(lambda: [run["dag_run_id"] for run in server.runs("daily")], "the backfill's run")
    assert server.finish("daily", run_id) == "success", server.errors("daily", run_id)
    window, dated = (published_runs(Connections().locate(folder / f"{name}-out"))[0] for name in ("window", "dated"))
    assert (window.source.rows, window.source.window[1][:16]) == (DAY, "2026-03-04T00:00")
    assert dated.source.rows == DAY
    assert not any((folder / f"{name}-out/manifest.json").exists() for name in ("window", "dated"))
