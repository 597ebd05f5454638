"""Trainings and promotions against a real MLflow server."""

import subprocess
import sys

import pandas as pd
import pytest

import salvage
from scripts.local_airflow import free_port
from tests.servers import mlflow_server

pytestmark = pytest.mark.server
PREDICT = """
import sys, mlflow, pandas as pd
mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model("models:/salvage-mill@champion")
model.predict(pd.read_parquet("plant.parquet")).to_parquet("answers.parquet")
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as address:
        yield address


def champion(server, name):
    from mlflow import MlflowClient

    return MlflowClient(server, server).get_model_version_by_alias(f"salvage-{name}", "champion").tags["salvage_id"]


def published(plant, name, address):
    settings = {"name": name, "export": {"mlflow": {"tracking_uri": address}}}
    plant.publish(plant.simulate(), **settings)
    return plant.dataset(**settings)


def test_each_training_is_a_run_and_the_alias_follows_promotions_and_rollbacks(server, plant):
    from mlflow import MlflowClient

    client = MlflowClient(server, server)
    dataset = published(plant, "mill", server)
    first = salvage.train(dataset).model
    assert champion(server, "mill") == first
    assert salvage.train(dataset.updated(training={"approval": True})).outcome == "kept"
    second = salvage.train(dataset.output, force=True).model
    assert champion(server, "mill") == second != first
    salvage.rollback(dataset.output)
    assert champion(server, "mill") == first

    salvage.export(dataset)  # which must add nothing
    runs = client.search_runs([client.get_experiment_by_name("salvage-mill").experiment_id])
    assert [run.data.tags["outcome"] for run in runs] == ["promoted", "kept", "promoted"]
    assert len(client.search_model_versions("name = 'salvage-mill'")) == 2
    files = {file.path for file in client.list_artifacts(runs[0].info.run_id)}
    assert files == {"settings.json", "leaderboard.json", "report.html", "model"}
    assert runs[0].data.params["target"] == "bad"
    assert len(runs[0].data.metrics) > 1

    expected = salvage.load_model(dataset.output).score(pd.read_parquet(dataset.source))
    plant.root.remove()
    subprocess.run([sys.executable, "-c", PREDICT, server], cwd=plant.folder, check=True)
    answers = pd.read_parquet(plant.folder / "answers.parquet")
    columns = ["prediction", "probability_1", "confidence", "model"]
    pd.testing.assert_frame_equal(answers[columns], expected[columns])


def test_a_promotion_stands_while_mlflow_is_down_and_is_sent_by_the_next_run(server, plant, monkeypatch):
    dataset = published(plant, "kiln", None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(OSError, match="MLflow is not up to date"):
        salvage.train(dataset)
    promoted = salvage.load_model(dataset.output).id
    (plant.root / f"attempts/{promoted}").remove()  # as retention does, after a long outage
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    salvage.score(dataset)
    assert champion(server, "kiln") == promoted
