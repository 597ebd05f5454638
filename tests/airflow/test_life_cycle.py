"""A user's own DAG that prepares, trains, scores and exports, with OpenLineage switched on."""

import json
import sqlite3
from contextlib import closing

import pyarrow.parquet as pq
import pytest

import salvage
from salvage.sample import plant
from scripts.local_airflow import LocalAirflow, wait_for

pytestmark = pytest.mark.server
COLUMNS = ["time", "reactor_temp", "steam_flow", "melt_pressure", "off_spec"]
ROWS = 600
LEARNER = """
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

class Learner(LinearDiscriminantAnalysis):
    pass
"""
DAG = """
from airflow.sdk import DAG
from salvage import Dataset, SalvageTaskGroup, ScoringTaskGroup, TrainingTaskGroup

mill = Dataset(
    name="mill", source="FOLDER/plant.parquet", output="FOLDER/out", time="time", target="off_spec",
    top_k=1, informative=False, training={"estimator": "own_models.Learner"},
    export={"scores": {"conn_id": "warehouse", "table": "mill_scores"}},
)
with DAG("mill", is_paused_upon_creation=False):
    prepared = SalvageTaskGroup(dataset=mill, fan_out=False)
    TrainingTaskGroup(after=prepared) >> ScoringTaskGroup(dataset=mill)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("life-cycle")


@pytest.fixture(scope="module")
def runs(folder):
    """The states of the tasks of two runs on the same data."""
    pq.write_table(plant(ROWS).select(COLUMNS), folder / "plant.parquet")
    (folder / "dags").mkdir()
    (folder / "dags/mill.py").write_text(DAG.replace("FOLDER", str(folder)))
    (folder / "dags/own_models.py").write_text(LEARNER)
    transport = {"type": "file", "log_file_path": str(folder / "lineage.jsonl"), "append": True}
    airflow = LocalAirflow(
        folder / "airflow",
        core__dags_folder=folder / "dags",
        openlineage__transport=json.dumps(transport),
        openlineage__execution_timeout=120,
    )
    airflow.set_up()
    airflow.cli("connections", "add", "warehouse", "--conn-type", "sqlite", "--conn-host", folder / "warehouse.db")
    states = []
    with airflow.running("scheduler"):
        for _ in range(2):
            run_id = airflow.trigger("mill")
            assert airflow.finish("mill", run_id) == "success", airflow.errors("mill", run_id)
            states.append({task["task_id"]: task["state"] for task in airflow.tasks("mill", run_id)})
        wait_for(lambda: len(completed(folder, "scoring.export")) == 2, "the last event", 60)
    return states


def completed(folder, task):
    events = map(json.loads, (folder / "lineage.jsonl").read_text().splitlines())
    return [event for event in events if (event["job"]["name"], event["eventType"]) == (f"mill.{task}", "COMPLETE")]


def test_a_run_is_trained_on_once_and_its_rows_reach_the_table_once(runs, folder):
    steps = ["training.promote", "scoring.ingest", "scoring.publish", "scoring.export"]
    assert [runs[0][step] for step in steps] == ["success"] * 4
    assert [runs[1][step] for step in ["training.plan", *steps[2:]]] == ["skipped", "skipped", "success"]
    assert [runs[0][step] for step in ("salvage.maximize", "training.fit", "training.approve")] == ["skipped"] * 3
    with closing(sqlite3.connect(folder / "warehouse.db")) as database:
        keys = [key for (key,) in database.execute("SELECT _key FROM mill_scores")]
    assert sorted(keys) == sorted(salvage.load_scores(folder / "out")["_key"])
    assert len(keys) == ROWS


def test_lineage_leads_from_the_source_to_the_table(runs, folder):
    tasks = ["salvage.ingest", "salvage.publish", "training.promote", "scoring.publish", "scoring.export"]
    events = [completed(folder, task)[0] for task in tasks]

    def names(datasets):
        return [dataset["name"].removeprefix(f"{folder}/") for dataset in datasets]

    assert [(names(event["inputs"]), names(event["outputs"])) for event in events] == [
        (["plant.parquet"], ["out/parts"]),
        (["out/parts"], ["out/subsets/1"]),
        (["out/subsets/1", "out/parts"], ["out/models"]),
        (["plant.parquet", "out/models"], ["out/scores"]),
        (["out/scores"], ["main.mill_scores"]),
    ]
    table, subset, _, scores, exported = (event["outputs"][0] for event in events)
    rows = [output["outputFacets"]["outputStatistics"]["rowCount"] for output in (table, subset, scores, exported)]
    assert rows == [ROWS, len(salvage.load(folder / "out")), ROWS, ROWS]
    assert [field["name"] for field in table["facets"]["schema"]["fields"]] == COLUMNS
    assert "prediction" in [field["name"] for field in exported["facets"]["schema"]["fields"]]
