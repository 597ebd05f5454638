"""Approval and mapped scoring under the real scheduler."""

from urllib.parse import quote

import pyarrow.parquet as pq
import pytest
import yaml

from salvage import sample
from salvage.core.storage import Connections
from salvage.store import registry, score_log
from salvage.store.attempt import Attempt
from salvage.store.training_records import Decision
from scripts.local_airflow import LocalAirflow, wait_for
from tests.prepared import publish

pytestmark = pytest.mark.server


def test_an_approval_promotes_a_time_out_does_not_and_the_model_scores_in_shards(tmp_path):
    table = sample.plant(600).select(["time", "reactor_temp", "steam_flow", "off_spec"])
    for name, timeout in ("answered", "1h"), ("ignored", "1s"):
        (folder := tmp_path / name).mkdir()
        training = {"estimator": "GaussianNB", "approval": True, "approval_timeout": timeout}
        settings = {"time": "time", "target": "off_spec", "top_k": 1, "informative": False, "training": training}
        publish(folder, table, name=name, **settings)
        settings |= {"source": f"{name}/source.parquet", "output": f"{name}/out", "cells_per_task": 600_000}
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(settings | {"scoring": {"source": "later.parquet"}}))
    later = sample.plant(300_000).select(["time", "reactor_temp", "steam_flow"])
    pq.write_table(later, tmp_path / "later.parquet", row_group_size=1 << 18)
    answered, ignored = (Connections().locate(tmp_path / name / "out") for name in ("answered", "ignored"))

    airflow = LocalAirflow(tmp_path / "home", salvage__datasets_folders=tmp_path)
    airflow.set_up()
    with airflow.running("scheduler"):
        runs = [airflow.trigger("salvage_train", dataset=name) for name in ("answered", "ignored")]
        path = f"dags/salvage_train/dagRuns/{quote(runs[0], safe='')}"
        (request,) = wait_for(lambda: airflow.api("GET", f"{path}/hitlDetails")["hitl_details"], "the request")
        assert all(words in request["body"] for words in ("better than guessing", "full report"))
        assert registry.current(answered) is None
        airflow.api("PATCH", f"{path}/taskInstances/approve/-1/hitlDetails", {"chosen_options": ["Approve"]})
        assert [airflow.finish("salvage_train", run) for run in runs] == ["success", "success"]
        assert airflow.finish("salvage_score", airflow.trigger("salvage_score", dataset="answered")) == "success"

    assert [entry.approved_by for entry in registry.history(answered)] == ["admin"]
    assert Attempt.newest_first(ignored, "train")[0].load(Decision).reason == "nobody approved it in time"
    assert registry.current(ignored) is None
    assert [(batch.rows, len(batch.files)) for batch in score_log.published(answered)] == [(300_000, 2)]
