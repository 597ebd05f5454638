import numpy as np
import pyarrow as pa
import pytest

from salvage import Dataset, load_model, load_scores
from salvage.scoring.declared_gaps import GapRule


def test_rows_in_memory_get_the_scores_that_their_file_gets(plant):
    rules = {"missing": [0.5, "unknown"], "columns": {"b": {"range": [-1.5, None]}}}
    plant.train(plant.simulate(), **rules)
    new = plant.simulate(60, seed=5, start=400).drop(["bad"]).to_pandas()
    new.loc[3, "a"] = 0.5
    new.loc[4, "b"] = -1.6
    new.loc[5, "valve"] = "unknown"
    plant.score(pa.table(new), **rules)
    stored = load_scores(plant.root)
    scores = load_model(plant.root).score(new)
    assert [name in scores["missing"][row] for row, name in [(3, "a"), (4, "b"), (5, "valve")]] == [True] * 3
    assert scores["missing"].tolist() == stored["missing"].tolist()
    assert scores["probability_1"].tolist() == pytest.approx(stored["probability_1"].tolist())


GRID = {"time": "time", "grid": "1h"}
OVEN = {"name": "oven", "source": "oven.csv"}


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("a", {}, [None, 5, None, None]),
        ("a", {"columns": {"a": {"keep": [0]}}}, [0, 5, None, None]),
        ("a", {"empty": 0}, [0, 5, None, None]),
        ("a", {"columns": {"a": {"range": [None, None], "missing": [-999.9]}}}, [None, 5, 50, None]),
        ("a", GRID | {"aggregate": "mean"}, [0, 5, None, None]),
        ("a", GRID | {"aggregate": "sum"}, [0, 5, 50, -999.9]),
        ("a.sum", GRID | {"aggregate": "last", "columns": {"a": {"aggregate": ["sum", "max"]}}}, [0, 5, 50, -999.9]),
        ("oven.a", {"join": [OVEN]}, [None, 5, 50, -999.9]),
        ("oven.a", {"join": [OVEN | {"unmatched": 0, "range": [1, 10]}]}, [0, 5, None, None]),
        ("oven.a", {"join": [OVEN | {"aggregate": "count", "range": [1, 10]}]}, [0, 5, 50, -999.9]),
    ],
)
def test_a_rule_takes_only_what_ingest_could_not_have_given(name, settings, expected):
    dataset = Dataset.parse({"source": "a.csv", "id": "part", "missing": [0], "range": [0, 10]} | settings)
    cells = pa.array(np.array([0, 5, 50, -999.9], np.float32))
    assert GapRule.of(dataset, name, True).apply(cells).to_pylist() == pytest.approx(expected)
