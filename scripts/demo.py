"""`make demo` and `make ui`: run the included DAGs under a real scheduler, or serve what they left."""

import os
import re
import signal
import sys
from pathlib import Path

import pyarrow.parquet as pq
import yaml

from salvage import compile_kernels
from salvage.core.storage import Connections
from salvage.dataset import Dataset
from salvage.errors import SalvageError
from salvage.pipeline import describe, describe_scoring, describe_training
from salvage.sample import plant
from salvage.store import registry, score_log
from salvage.store.manifest import Manifest
from scripts.local_airflow import PROJECT, LocalAirflow

HOME = Path(os.environ.get("STATE", PROJECT / ".state")) / "airflow"
OWN_DATASETS = HOME / "datasets"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def local_airflow(port: int | None = None) -> LocalAirflow:
    print(f"Setting up Airflow in {os.path.relpath(HOME)}", flush=True)
    airflow = LocalAirflow(HOME, port, salvage__datasets_folders=f"{PROJECT / 'include/datasets'},{OWN_DATASETS}")
    airflow.set_up()
    return airflow


def simulate_plant() -> Dataset:
    """Thirty days of history in daily files, and two later days, without labels, to score."""
    dataset = Dataset.from_yaml(PROJECT / "include/datasets/plant.yaml")
    day = 288
    table = plant(32 * day)
    for number in range(32):
        folder = Path(dataset.source if number < 30 else dataset.scoring.source)
        folder.mkdir(parents=True, exist_ok=True)
        rows = table.slice(number * day, day)
        pq.write_table(rows if number < 30 else rows.drop(["off_spec"]), folder / f"day-{number + 1:02}.parquet")
    return dataset


def describe_file(data: str, target: str | None) -> Dataset:
    dataset = Dataset.of(data).rooted(Path.cwd())
    name = re.sub(r"[^A-Za-z0-9]+", "_", f"my {Path(data).name.split('.')[0]}")[:60]
    dataset = dataset.updated(name=name, target=target or dataset.target)
    OWN_DATASETS.mkdir(parents=True, exist_ok=True)
    (OWN_DATASETS / f"{name}.yaml").write_text(yaml.safe_dump(dataset.model_dump(mode="json", exclude_defaults=True)))
    return dataset


def follow(airflow: LocalAirflow, dag_id: str, run_id: str) -> None:
    """Print each task as it ends, and exit if the run fails."""
    print(f"\n{dag_id}", flush=True)
    printed = set()

    def print_ended():
        for task in sorted(airflow.tasks(dag_id, run_id), key=lambda task: task["end_date"] or ""):
            if task["state"] in ("success", "failed", "up_for_retry") and task["id"] not in printed:
                printed.add(task["id"])
                name = " ".join(filter(None, [task["task_id"], task["rendered_map_index"]]))
                print(f"  {task['state']:8} {task['duration'] or 0:5.1f} s  {name}", flush=True)
            if task["state"] == "up_for_retry":  # the retry is minutes away
                sys.exit("\n".join(["A task failed:", *airflow.errors(dag_id, run_id)]))

    if airflow.finish(dag_id, run_id, 6 * 3600, print_ended) != "success":
        sys.exit("\n".join([f"{dag_id} failed:", *airflow.errors(dag_id, run_id)]))


def demo(data: str | None, target: str | None) -> None:
    dataset = describe_file(data, target) if data else simulate_plant()
    print("Compiling the search and the models, which only a first run waits for", flush=True)
    compile_kernels()
    with local_airflow().running("scheduler", *["triggerer"] * dataset.training.approval) as airflow:
        run_id = airflow.trigger("salvage_prepare", dataset=dataset.name)
        follow(airflow, "salvage_prepare", run_id)
        published = airflow.xcom("salvage_prepare", run_id, "salvage.publish")
        for run in airflow.runs("salvage_train"):
            if run["conf"].get("run") == published["key"]:
                follow(airflow, "salvage_train", run["dag_run_id"])
        if dataset.target:
            follow(airflow, "salvage_score", airflow.trigger("salvage_score", dataset=dataset.name))
    summarize(dataset, published)


def summarize(dataset: Dataset, published: dict) -> None:
    root = Connections().locate(published["output"])
    manifest = Manifest.of_run(root, published["key"])
    print(f"\nPublished in {os.path.relpath(root.path)}, as columns × rows")
    print(*map(describe.subset, manifest.subsets), sep="\n")
    if card := dataset.target and registry.current(root):
        print(
            *describe_training.leaderboard(card.leaderboard),
            describe_training.promotion(registry.history(root)[-1]),
            sep="\n",
        )
        print(*(line for batch in score_log.published(root)[-1:] for line in describe_scoring.scored(batch)), sep="\n")
    elif dataset.target:
        print("No model was promoted; the report of salvage_train says why.")
    else:
        print("Training was skipped, since there is no target. Name one with TARGET=column.")
    print("Run `make ui` to see the runs and their reports.")


def serve(port: int) -> None:
    with local_airflow(port).running("scheduler", "dag-processor", "triggerer") as airflow:
        print("Airflow is at {} (user {username}, password {password})".format(airflow.url, **airflow.login))
        print("Stop it with Ctrl-C.", flush=True)
        airflow.processes[0].wait()


def stop(*_: object) -> None:
    """Make passes a signal on a second time, which must not cut short the stopping of the servers."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    sys.exit(130)


if __name__ == "__main__":
    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    try:
        # Make passes its variables in the environment, where no shell reads them.
        if sys.argv[1:] == ["ui"]:
            serve(int(os.environ.get("PORT", 8080)))
        else:
            demo(os.environ.get("DATA"), os.environ.get("TARGET"))
    except (SalvageError, RuntimeError) as error:
        sys.exit(f"Error: {error}")
