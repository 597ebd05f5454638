import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import salvage
from salvage.sample import plant


@pytest.fixture
def drop(tmp_path):
    (tmp_path / "drop").mkdir()
    for day in range(2):
        pq.write_table(plant(576)[day * 288 :][:288], tmp_path / f"drop/{day}.parquet")
    return tmp_path / "drop"


def own_dag(airflow, folder, arguments="fan_out=False"):
    source = f"""
        from airflow.sdk import DAG, task
        from salvage import Dataset, SalvageTaskGroup

        dataset = Dataset(name="mill", source="{folder}/{{{{ params.file }}}}.parquet", output="{folder}/out")
        with DAG("own", params={{"file": "plant"}}) as own:
            SalvageTaskGroup(dataset=dataset, train_dag_id="trainer", {arguments})
        with DAG("trainer") as trainer:
            task(lambda: None, task_id="fit")()
    """
    return airflow.dag("own", source)


def asset_events():
    from airflow.models.asset import AssetEvent
    from airflow.utils.session import create_session

    with create_session() as session:
        return [(event.asset.name, event.extra) for event in session.query(AssetEvent)]


def test_a_run_is_published_announced_and_trained_on_exactly_once(airflow, tmp_path, plant_file):
    dag, before = own_dag(airflow, tmp_path, "fan_out=False, top_k=1, require=['pump_vibration']"), len(asset_events())
    runs = [dag.test(), dag.test()]
    assert [run.state for run in runs] == ["success", "success"]
    (training,) = airflow.runs("trainer")
    manifest = json.loads(Path(training.conf["manifest"]).read_text())
    assert ["pump_vibration" in subset["columns"] for subset in manifest["subsets"]] == [True]
    ((asset, figures),) = asset_events()[before:]
    assert (asset, figures["salvaged_cells"]) == ("salvage/mill", manifest["subsets"][0]["cells"])
    assert len(salvage.load(figures["output"], run=figures["key"])) == manifest["subsets"][0]["rows"]


def test_a_large_input_fans_out_and_a_small_or_published_one_starts_three_tasks(airflow, tmp_path, drop):
    airflow.add_dataset("small", source=drop, output=tmp_path / "small")
    airflow.add_dataset("large", source=drop, output=tmp_path / "large", cells_per_task=9000)
    dag = airflow.dag("salvage_prepare")
    runs = [dag.test(run_conf={"dataset": name}) for name in ("small", "large", "large")]
    few = {"salvage.ingest", "salvage.publish", "salvage.trigger_training"}
    assert [(run.state, airflow.started(run)) for run in runs[::2]] == [("success", few)] * 2
    large = airflow.states(runs[1])
    mapped = [f"salvage.{job}" for job in ("parse", "scan", "write", "read_back")]
    assert set(large.values()) == {"success"}
    assert {task for task in large if "[" in task} == {f"{task}[{index}]" for task in mapped for index in (0, 1)}
    assert salvage.load(tmp_path / "large").equals(salvage.load(tmp_path / "small"))


@pytest.mark.parametrize(("cells_per_task", "failed"), [(10**9, "publish"), (9000, "guard_source")])
def test_a_failed_guard_fails_the_run_whichever_task_runs_it(airflow, drop, cells_per_task, failed):
    settings = {"source": str(drop), "cells_per_task": cells_per_task, "guards": {"min_rows": 5000}}
    source = f"""
        from airflow.sdk import DAG
        from salvage import SalvageTaskGroup

        with DAG("guarded") as dag:
            SalvageTaskGroup(dataset={settings}, fan_out=False)
    """
    run = airflow.dag("guarded", source).test()
    assert (run.state, airflow.states(run)[f"salvage.{failed}"]) == ("failed", "failed")
    assert not list(airflow.home.rglob("manifest.json"))


def test_a_failed_guard_stops_all_at_once_and_reaches_the_notifier(airflow, tmp_path, plant_file):
    source = f"""
        from pathlib import Path
        from airflow.sdk import DAG
        from salvage import *

        def notify(context):
            Path("{tmp_path}/notice").write_text(str(context["exception"]))

        settings = {{"source": "{plant_file}", "output": "{tmp_path}/out", "guards": {{"min_rows": 5000}}}}
        with DAG("by_hand", default_args={{"on_failure_callback": notify}}) as dag:
            ingest = IngestOperator(task_id="ingest", dataset=settings)
            publish = PublishOperator(task_id="publish", run=ingest.output)
            TriggerTrainingOperator(task_id="train", run=publish.output)
    """
    run = airflow.dag("by_hand", source).test()
    assert airflow.states(run) == {"ingest": "success", "publish": "failed", "train": "upstream_failed"}
    assert run.get_task_instance("publish").try_number == 1
    assert "expected enough rows (min_rows: 5,000); observed 1,000" in (tmp_path / "notice").read_text()
    assert not airflow.runs("salvage_train")


@pytest.mark.parametrize(
    ("settings", "conf", "message"),
    [
        ({"source": "s3://bucket/x.csv", "conn_id": "nowhere"}, {}, "no Airflow connection 'nowhere'"),
        ({"source": "/drop"}, {"source": "../secret.csv"}, "not within"),
        ({"source": "/drop"}, {"dataset": "../mill"}, "no dataset file"),
    ],
)
def test_bad_settings_fail_the_first_task(airflow, capfd, settings, conf, message):
    airflow.add_dataset("mill", **settings)
    run = airflow.dag("salvage_prepare").test(run_conf=conf)
    assert (run.state, airflow.states(run)["salvage.ingest"]) == ("failed", "failed")
    assert message in "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("source", "wanted", "result"),
    [
        ("/drop", "may/a.csv", "/drop/may/a.csv"),
        ("/drop", "/drop/*.csv", "/drop/*.csv"),
        ("s3://b/in/a-*.csv", "a-1.csv", "s3://b/in/a-1.csv"),
        ("/drop/a.csv", "a.csv", "/drop/a.csv"),
        ("/drop/a-*.csv", "b.csv", None),
        ("/drop/a-*.csv", "other/a-1.csv", None),
        ("/drop", "/dropped/a.csv", None),
        ("/drop", "/drop/../a.csv", None),
    ],
)
def test_the_form_can_only_narrow_the_source(source, wanted, result):
    from salvage.airflow.form import apply_form

    if result:
        assert apply_form(salvage.Dataset(source=source), {"source": wanted}).source == result
    else:
        with pytest.raises(salvage.InputError, match="not within"):
            apply_form(salvage.Dataset(source=source), {"source": wanted})


def test_the_watcher_starts_one_run_for_a_state_and_alerts_on_a_broken_dataset(airflow, plant_file):
    airflow.add_dataset("mill", source=plant_file, settle="0s")
    dag = airflow.dag("salvage_watch")
    runs = [dag.test(), dag.test()]
    assert [(run.state, airflow.started(run)) for run in runs] == [
        ("success", {"look", "start"}),
        ("success", {"look"}),
    ]
    assert [run.conf["dataset"] for run in airflow.runs("salvage_prepare")] == ["mill"]
    airflow.add_dataset("broken", sauce="x")
    pq.write_table(plant(50), plant_file)
    run = airflow.dag("salvage_watch").test()
    assert (run.state, len(airflow.runs("salvage_prepare"))) == ("failed", 2)
    assert "nearest is 'source'" in airflow.xcom(run, "look", "alerts")[0]


def test_the_watcher_goes_before_the_runs_that_it_starts(airflow):
    # By default a task weighs as much as itself and all that follow it.
    longest = max(len(airflow.dag(f"salvage_{name}").tasks) for name in ("prepare", "train", "score"))
    assert min(task.priority_weight for task in airflow.dag("salvage_watch").tasks) > longest


def test_parsing_loads_no_data_library_and_opens_no_data(airflow):
    airflow.add_dataset("mill", source="/not/there/yet.csv")
    code = f"""
import pathlib, runpy, sys
import airflow.sdk
before = set(sys.modules)
for file in pathlib.Path("{airflow.home}/dags").glob("*.py"):
    runpy.run_path(str(file))
heavy = {{"pandas", "numba", "sklearn", "great_expectations", "pyarrow", "numpy"}}
print("loaded:", sorted(heavy & set(sys.modules) - before))
"""
    assert "loaded: []" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
