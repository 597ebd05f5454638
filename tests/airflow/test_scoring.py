import pandas as pd
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from salvage import sample
from salvage.cli import app
from salvage.store.score_log import load_scores

COLUMNS = ["time", "reactor_temp", "steam_flow", "melt_pressure"]


@pytest.fixture
def folder(tmp_path):
    table = sample.plant(900)
    pq.write_table(table[:600].select([*COLUMNS, "off_spec"]), tmp_path / "plant.parquet")
    pq.write_table(table[600:].select(COLUMNS), tmp_path / "later.parquet")
    return tmp_path


def test_scoring_waits_for_a_model_and_then_scores_each_row_once(airflow, folder):
    settings = {"source": folder / "plant.parquet", "output": folder / "out", "time": "time", "target": "off_spec"}
    airflow.add_dataset("plant", **settings, scoring={"source": str(folder / "later.parquet")})
    dag, file = airflow.dag("salvage_score"), str(airflow.home / "include/datasets/plant.yaml")
    assert airflow.states(dag.test(run_conf={"dataset": "plant"}))["publish"] == "skipped"

    for command in ["run", file], ["train", file, "--estimator", "LinearDiscriminantAnalysis"]:
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    run = dag.test(run_conf={"dataset": "plant"})
    assert (run.state, airflow.xcom(run, "publish")["scored_rows"]) == ("success", 300)
    assert len(load_scores(folder / "out")) == 300
    assert airflow.started(run) == {"ingest", "publish"}
    again = dag.test(run_conf={"dataset": "plant"})
    assert (set(airflow.states(again).values()), airflow.started(again)) == ({"skipped"}, {"ingest"})

    # A run with no new row still sends what the table lacks.
    export = {"scores": {"url": f"sqlite:///{folder}/warehouse.db", "table": "scores"}}
    airflow.add_dataset("plant", **settings, scoring={"source": str(folder / "later.parquet")}, export=export)
    assert airflow.started(dag.test(run_conf={"dataset": "plant"})) == {"ingest", "export"}
    assert len(pd.read_sql_table("scores", export["scores"]["url"])) == 300


def test_what_follows_the_group_runs_after_a_skip_and_not_after_a_failure(airflow, folder):
    source = f"""
        from airflow.sdk import DAG, task
        from salvage import ScoringTaskGroup

        with DAG("followed") as dag:
            for group, name in ("idle", {{"name": "plant"}}), ("broken", {{}}):
                dataset = dict(source="{folder}/later.parquet", **name)
                ScoringTaskGroup(group, dataset=dataset) >> task(lambda: None, task_id=f"after_{{group}}")()
    """
    run = airflow.dag("followed", source).test()
    assert (run.state, airflow.started(run)) == ("failed", {"idle.ingest", "after_idle", "broken.ingest"})


def test_an_imputer_fitted_by_one_task_fills_the_batch_of_another(airflow, folder):
    source = f"""
        from airflow.sdk import DAG
        from salvage.airflow.scoring import ImputeOperator

        dataset = dict(source="{folder}/plant.parquet", time="time", output="{folder}/out")
        with DAG("fill") as dag:
            fitted = ImputeOperator(task_id="history", dataset=dataset | dict(target="off_spec")).output["imputer"]
            ImputeOperator(task_id="later", dataset=dataset, source="{folder}/later.parquet", imputer=fitted)
    """
    result = airflow.xcom(airflow.dag("fill", source).test(), "later")
    assert result["filled_cells"] == pd.read_parquet(folder / "later.parquet").isna().sum().sum() > 0
    assert not pd.read_parquet(result["file"]).isna().any().any()
