"""A small simulated table from a new file to published scores, through the included DAGs under a real scheduler."""

import shutil
import sys
from datetime import datetime

import pyarrow.csv
import yaml

from benchmarks.harness import SCRATCH, print_table
from salvage.sample import plant
from scripts.local_airflow import LocalAirflow

FOLDER = SCRATCH / "scheduler"
ROWS = 3000
DATASETS = {"first": "The first after Airflow starts", "second": "A later one"}


def add_dataset(name, seed):
    source = FOLDER / f"{name}.csv"
    pyarrow.csv.write_csv(plant(ROWS, seed), source)
    settings = {"source": str(source), "time": "time", "target": "off_spec"}
    (FOLDER / f"{name}.yaml").write_text(yaml.safe_dump(settings))


def finished(airflow, dag_id, run_id):
    """The run, once it has succeeded, with the tasks for which a process was started."""
    if airflow.finish(dag_id, run_id) != "success":
        sys.exit(f"{dag_id} failed: {airflow.errors(dag_id, run_id)}")
    started = [task for task in airflow.tasks(dag_id, run_id) if task["try_number"]]
    return airflow.runs(dag_id)[-1] | {"tasks": sorted(started, key=lambda task: task["start_date"])}


def life_cycle(airflow, name):
    """The runs that prepare, train and score. Preparing starts the training itself."""
    prepared = finished(airflow, "salvage_prepare", airflow.trigger("salvage_prepare", dataset=name))
    trained = finished(airflow, "salvage_train", airflow.runs("salvage_train")[-1]["dag_run_id"])
    scored = finished(airflow, "salvage_score", airflow.trigger("salvage_score", dataset=name))
    if airflow.xcom("salvage_score", scored["dag_run_id"], "publish")["scored_rows"] != ROWS:
        sys.exit("not every row was scored")
    return [prepared, trained, scored]


def totals(title, runs):
    seconds = {f"{run['dag_id']}, s": run["duration"] for run in runs}
    tasks = sum(len(run["tasks"]) for run in runs)
    return {"Dataset": title} | seconds | {"All, s": sum(seconds.values()), "Tasks started": tasks}


def task_rows(runs):
    for run in runs:
        for task in run["tasks"]:
            waited = datetime.fromisoformat(task["start_date"]) - datetime.fromisoformat(run["start_date"])
            name = f"{run['dag_id']}: {task['task_id']}"
            yield {"Task": name, "Starts at, s": waited.total_seconds(), "Takes, s": task["duration"]}


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    for seed, name in enumerate(DATASETS, 11):
        add_dataset(name, seed)
    airflow = LocalAirflow(FOLDER / "airflow", salvage__datasets_folders=FOLDER)
    airflow.set_up()
    with airflow.running("scheduler"):
        cycles = {title: life_cycle(airflow, name) for name, title in DATASETS.items()}
    print_table(f"The included DAGs on a CSV file of {ROWS:,} × 34", [totals(*cycle) for cycle in cycles.items()])
    print_table("The tasks of the first dataset", list(task_rows(cycles[DATASETS["first"]])))
    shutil.rmtree(FOLDER)
