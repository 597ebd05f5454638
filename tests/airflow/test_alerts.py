"""The watcher's alert fires once when a problem opens."""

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
