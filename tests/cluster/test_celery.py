"""Prepare, train and score on two Celery workers that meet only in the object store. The tests share one cluster."""

import os
import signal
import subprocess
from collections import Counter
from urllib.parse import quote

import psutil
import pytest

from salvage.core.storage import Connections, Location
from salvage.dataset import Dataset
from salvage.pipeline import prepare
from salvage.pipeline.verifying import verify_output
from salvage.store import registry, score_log
from salvage.store.attempt import Attempt
from salvage.store.manifest import Manifest
from salvage.store.publishing import published_runs
from salvage.store.subsets import read_files
from scripts.local_airflow import wait_for
from tests.cluster.conftest import WORKERS
from tests.cluster.pages import report_page
from tests.packaging.test_compose import compose_services, secrets_in

pytestmark = pytest.mark.cluster
PREPARE = "salvage_prepare"
TRAIN = "salvage_train"
SCORE = "salvage_score"
# Four files of 2,016 rows by 34 columns. A shard of 3,000 rows ends between the row groups of a file.
CELLS_PER_TASK = 34 * 3000


@pytest.fixture(scope="module")
def root(cluster):
    return Location(cluster.store.open(use_listings_cache=False), "salvage/output/plant")


@pytest.fixture(scope="module")
def prepared(cluster, root):
    """The id and the tasks of a fanned-out run, in which one task was killed."""
    training = {"estimator": "LinearDiscriminantAnalysis"}
    cluster.add_dataset("plant", cells_per_task=CELLS_PER_TASK, top_k=2, informative=False, training=training)
    run_id = cluster.trigger(PREPARE, dataset="plant")

    def kill_a_writer():
        tasks = cluster.tasks(PREPARE, run_id)
        own = {child.pid for worker in cluster.processes for child in psutil.Process(worker.pid).children(True)}
        for task in tasks:
            if task["task_id"] == "salvage.write" and task["state"] == "running" and task["pid"] in own:
                os.kill(task["pid"], signal.SIGKILL)
                return True
        return False

    wait_for(kill_a_writer, "a writer to run", every=0.1)  # often, so that it dies well before its end
    return run_id, cluster.succeed(PREPARE, run_id)


@pytest.fixture(scope="module")
def trained(cluster, prepared):
    (run,) = cluster.runs(TRAIN)
    cluster.succeed(TRAIN, run["dag_run_id"])


@pytest.fixture(scope="module")
def scored(cluster, trained):
    """The history is scored, being the larger of the two sources."""
    output = {"output": "s3://salvage/output/plant", "output_conn_id": "s3"}
    cluster.add_dataset("plant_history", name="plant", scoring={}, cells_per_task=CELLS_PER_TASK, **output)
    return cluster.succeed(SCORE, cluster.trigger(SCORE, dataset="plant_history"))


def test_prepare_fans_out_over_both_workers_and_survives_a_kill(cluster, prepared):
    run_id, tasks = prepared
    mapped = Counter(task["task_id"] for task in tasks if task["state"] == "success" and task["map_index"] >= 0)
    assert set(mapped) == {f"salvage.{name}" for name in ("parse", "scan", "write", "read_back")}
    assert min(mapped.values()) > 1
    assert [task["task_id"] for task in tasks if task["try_number"] > 1] == ["salvage.write"]
    for worker in WORKERS:
        assert list((cluster.folder / worker).glob(f"logs/*/run_id={run_id}/*/map_index=*"))
        assert not [file for file in (cluster.folder / worker).rglob("*") if file.suffix in (".parquet", ".arrow")]


def test_the_result_is_that_of_a_single_task(cluster, root, prepared, tmp_path):
    fanned = Manifest.of_run(root)
    root.fs.get("salvage/plant/history", str(tmp_path / "source"), recursive=True)
    local = {"source": tmp_path / "source", "conn_id": None, "cells_per_task": 10**9}
    attempt = Attempt.start(Connections().locate(tmp_path / "out"), "prepare", Dataset.parse(fanned.settings | local))
    single = prepare.publish(prepare.ingest(attempt, Connections()).attempt)
    assert single.source.missing_cells == fanned.source.missing_cells
    for one, many in zip(single.subsets, fanned.subsets, strict=True):
        assert len(one.files) == 1 < len(many.files)
        assert one.model_dump(exclude={"path", "files"}) == many.model_dump(exclude={"path", "files"})
        assert read_files(attempt.root, one.files) == read_files(root, many.files)


def test_a_model_is_promoted_and_rows_are_scored(root, scored):
    assert registry.current(root).run == Manifest.of_run(root).key
    assert score_log.load_scores(root)["_row"].tolist() == list(range(4 * 2016))
    assert verify_output(root)[1] == []


def test_training_starts_once_however_often_prepare_runs(cluster, root, prepared, trained):
    before, (run_id, _) = published_runs(root), prepared
    cleared = {"dag_run_id": run_id, "task_ids": ["salvage.publish"], "include_downstream": True}
    cluster.api("POST", f"dags/{PREPARE}/clearTaskInstances", cleared | {"dry_run": False, "only_failed": False})
    for again in run_id, cluster.trigger(PREPARE, dataset="plant"):
        tasks = {task["task_id"]: task for task in cluster.succeed(PREPARE, again)}
        assert tasks["salvage.trigger_training"]["try_number"] == (2 if again == run_id else 1)
    assert published_runs(root) == before
    assert len(cluster.runs(TRAIN)) == len(registry.history(root)) == 1


@pytest.mark.parametrize("setting", ["conn_id", "output_conn_id"])
def test_an_unknown_connection_is_retried_and_never_replaced_by_other_credentials(cluster, setting):
    cluster.add_dataset(setting, **{"output": "s3://salvage/unused", "output_conn_id": "s3", setting: "absent"})
    run_id = cluster.trigger(PREPARE, dataset=setting)
    assert cluster.finish(PREPARE, run_id) == "failed"
    wait_for(lambda: len(cluster.errors(PREPARE, run_id)) == 3, "the log of each try", 60)
    assert all(error.startswith("found no Airflow connection 'absent'") for error in cluster.errors(PREPARE, run_id))


def test_the_health_checks_pass(cluster, prepared):
    services = compose_services()
    for name in "scheduler", "dag-processor", "triggerer", "worker":
        _, command = services[name]["healthcheck"]["test"]
        subprocess.run(command.replace("$$", "$"), shell=True, env=cluster.env | {"HOSTNAME": WORKERS[0]}, check=True)


def test_the_ui_shows_logs_and_reports_from_the_store(cluster, prepared):
    run = f"dags/{PREPARE}/runs/{quote(prepared[0], safe='')}"
    log = cluster.api("GET", f"{run.replace('/runs/', '/dagRuns/')}/taskInstances/salvage.assemble/logs/1")
    assert "Read 8,064 rows" in str(log)
    assert "pump_vibration" in report_page(cluster, PREPARE, prepared[0])


def test_no_secret_is_in_a_log_a_stored_file_or_a_report(cluster, root, prepared, scored):
    wait_for(lambda: root.fs.find(f"salvage/logs/dag_id={SCORE}"), "the logs in the store", 60)
    texts = root.fs.cat(root.fs.find("salvage")) | {"report": report_page(cluster, PREPARE, prepared[0]).encode()}
    for home in cluster.home, *(cluster.folder / worker for worker in WORKERS):
        texts |= {str(file): file.read_bytes() for file in home.rglob("*.log")}
    assert any(name.endswith("manifest.json") for name in texts)
    leaks = [
        (name, place)
        for name, secret in secrets_in(cluster.secrets).items()
        for place, text in texts.items()
        if secret.encode() in text
    ]
    assert leaks == []
