import subprocess
import sys
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

from salvage import sample
from salvage.airflow.catalog import listed_dataset
from salvage.core.storage import Connections
from salvage.pipeline import prepare, train
from salvage.store import registry
from salvage.store.attempt import Attempt
from salvage.store.training_records import Decision

QUICK = {"estimator": "LinearDiscriminantAnalysis"}


@pytest.fixture
def publish(airflow, tmp_path):
    def publish(**settings):
        table = sample.plant(600).select(["reactor_temp", "steam_flow", "melt_pressure", "off_spec"])
        pq.write_table(table, tmp_path / "plant.parquet")
        place = {"source": tmp_path / "plant.parquet", "output": tmp_path / "out"}
        airflow.add_dataset("plant", **place, top_k=1, informative=False, **settings)
        attempt = Attempt.start(Connections().locate(tmp_path / "out"), "prepare", listed_dataset("plant"))
        prepare.ingest(attempt, Connections())
        return attempt.root, prepare.publish(attempt).key

    return publish


def test_mapped_tasks_end_in_a_promotion_and_conf_cannot_move_the_output(airflow, publish, tmp_path):
    root, key = publish(target="off_spec", training=QUICK, cells_per_task=1000)
    run = airflow.dag("salvage_train").test(run_conf={"dataset": "plant", "run": key, "output": str(tmp_path / "else")})
    fits = {f"fit[{at}]": "success" for at in range(6)}
    others = {"plan": "success", "compare": "success", "approve": "skipped", "promote": "success", "export": "skipped"}
    assert airflow.states(run) == fits | others
    assert airflow.xcom(run, "promote")["model"] == registry.current(root).id
    assert not (tmp_path / "else").exists()


def test_a_small_table_starts_no_task_that_has_nothing_to_do(airflow, publish):
    root, _ = publish(target="off_spec", training=QUICK)
    dag = airflow.dag("salvage_train")
    promoted = dag.test(run_conf={"dataset": "plant"})
    assert (promoted.state, airflow.started(promoted)) == ("success", {"plan", "compare", "promote"})
    assert airflow.xcom(promoted, "compare")["outcome"] == "proposed"
    assert airflow.xcom(promoted, "promote")["model"] == registry.current(root).id

    publish(target="off_spec", training=QUICK | {"min_score": 0.999})
    refused = dag.test(run_conf={"dataset": "plant"})
    assert (refused.state, airflow.started(refused)) == ("success", {"plan", "compare"})
    assert len(registry.history(root)) == 1


def test_without_a_target_training_is_skipped(airflow, publish):
    publish()
    run = airflow.dag("salvage_train").test(run_conf={"dataset": "plant"})
    assert run.state == "success"
    assert (set(airflow.states(run).values()), airflow.started(run)) == ({"skipped"}, {"plan"})


@pytest.mark.parametrize(
    ("option", "user", "outcome", "words"),
    [
        ("Approve", {"id": "1", "name": "expert"}, "promoted", "it is the first usable model"),
        ("Reject", {"id": "1", "name": "expert"}, "kept", "expert rejected it"),
        ("Reject", None, "kept", "nobody approved it in time"),
    ],
)
def test_the_answer_to_an_approval_request_decides(publish, option, user, outcome, words):
    from salvage.airflow.base import handle_of
    from salvage.airflow.training import ApproveModelOperator

    root, _ = publish(target="off_spec", training=QUICK | {"approval": True})
    train.plan(attempt := train.start(root))
    train.compare(attempt)
    event = {"chosen_options": [option], "params_input": {}, "responded_by_user": user}
    operator = ApproveModelOperator(task_id="approve", run=handle_of(attempt))
    operator.execute_complete({}, event | {"responded_at": datetime.now(UTC)})
    train.promote(attempt)
    assert (attempt.load(Decision).outcome, attempt.load(Decision).reason) == (outcome, words)
    assert [entry.approved_by for entry in registry.history(root)] == ["expert"] * (outcome == "promoted")


def test_loading_the_model_code_in_a_task_warns_of_nothing():
    code = "import airflow.utils.timezone, salvage.training.skops_files"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == ""
