"""The watcher's alert, and the health of datasets that users' own DAGs run."""

import pyarrow.parquet as pq

import salvage
from salvage.sample import plant


def test_each_problem_alerts_once_and_again_if_it_returns(airflow, tmp_path):
    def look():
        run = airflow.dag("salvage_watch").test()
        alerts = airflow.xcom(run, "look", "alerts")
        assert run.state == ("failed" if alerts else "success")
        return "\n".join(alerts)

    drop = tmp_path / "drop"
    drop.mkdir()
    settings = {"source": drop, "output": tmp_path / "out", "settle": "0s", "top_k": 1}
    airflow.add_dataset("kiln", **settings)
    assert "kiln: There is no file" in look()
    assert look() == ""

    pq.write_table(plant(50).select(["feed_flow", "steam_flow"]), drop / "a.parquet")
    (drop / "b.parquet").write_bytes(b"PAR1 cut short")
    salvage.prepare(airflow.home / "include/datasets/kiln.yaml")
    assert "b.parquet" in look()

    # A typo hides the skipped file for a while, which does not make it new.
    airflow.add_dataset("kiln", **settings, tiem="time")
    assert "nearest is 'time'" in look()
    airflow.add_dataset("kiln", **settings)
    assert look() == ""

    for file in drop.iterdir():
        file.unlink()
    assert "There is no file" in look()


def test_a_stopped_run_stays_a_problem_when_it_is_cleared(airflow, plant_file, monkeypatch):
    from airflow.models.taskinstance import clear_task_instances
    from airflow.utils.session import create_session

    from salvage.airflow import known_datasets, run_queries

    def causes():
        (known,) = known_datasets.known_datasets(lambda dag_id: True)
        return [problem.cause for problem in known_datasets.status_of(known).problems]

    monkeypatch.setattr(run_queries, "_last_search", run_queries._Search())  # other tests have deleted their runs
    source = f"""
        from airflow.sdk import DAG, task
        from salvage import IngestOperator

        with DAG("stopped") as dag:
            ingest = IngestOperator(task_id="ingest", dataset={str(plant_file)!r})
            ingest >> task(lambda: 1 / 0, task_id="beside")()
    """
    run = airflow.dag("stopped", source).test()
    (cause,) = causes()
    assert "a task beside it failed" in cause
    with create_session() as session:
        clear_task_instances(run.get_task_instances(session=session), session=session)
    assert airflow.runs("stopped")[0].state == "queued"
    assert causes() == [cause]
