import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from salvage.core.storage import Connections
from salvage.dataset import Dataset
from salvage.pipeline import prepare, score, train
from salvage.store.attempt import Attempt


def simulate(rows=400, seed=0, start=0, sign=1):
    """`bad` follows `a` and `b`. `twin` repeats `b`, and `noise` says nothing."""
    rng, row = np.random.default_rng(seed), np.arange(start, start + rows)
    a, b, noise = rng.standard_normal((3, rows))
    return pa.table(
        {
            "time": np.datetime64("2026-01-01", "us") + row * np.timedelta64(1, "m"),
            "part": [f"P{number}" for number in row],
            "a": a,
            "b": pa.array(b, mask=rng.random(rows) < 0.3),
            "twin": pa.array(b + rng.normal(0, 0.5, rows), mask=rng.random(rows) < 0.2),
            "noise": pa.array(noise, mask=rng.random(rows) < 0.2),
            "valve": pa.array(rng.choice(["open", "shut"], rows), mask=rng.random(rows) < 0.1),
            "bad": (sign * (a + 2 * b) + rng.normal(0, 0.3, rows) > 1).astype(int),
        }
    )


class Plant:
    """A source and its output folder, driven through the real stages. The estimator is a quick one."""

    simulate = staticmethod(simulate)

    def __init__(self, folder):
        self.folder, self.root = folder, Connections().locate(folder / "out")

    def dataset(self, **settings):
        defaults = {"name": "plant", "source": self.folder / "plant.parquet", "output": self.root.path}
        defaults |= {"informative": False, "top_k": 2}
        roles = {"time": "time", "id": "part", "target": "bad", "imputation": {"method": "mice"}}
        return Dataset.parse(defaults | roles | {"training": {"estimator": "LinearDiscriminantAnalysis"}} | settings)

    def publish(self, table, **settings):
        pq.write_table(table, self.folder / "plant.parquet")
        attempt = Attempt.start(self.root, "prepare", self.dataset(**settings))
        prepare.ingest(attempt, Connections())
        return prepare.publish(attempt)

    def propose(self, run=None, force=False, **training):
        attempt = train.start(self.root, run, force, **training)
        train.plan(attempt)
        train.compare(attempt)
        return attempt

    def train(self, table=None, **settings):
        attempt = self.propose(None if table is None else self.publish(table, **settings).key)
        train.promote(attempt)
        return attempt

    def plan_scoring(self, table, scoring=None, **settings):
        pq.write_table(table, self.folder / "new.parquet", row_group_size=500)
        scoring = {"source": str(self.folder / "new.parquet")} | (scoring or {})
        attempt = Attempt.start(self.root, "score", self.dataset(scoring=scoring, **settings))
        score.plan(attempt, Connections())
        return attempt

    def score(self, table, scoring=None, **settings):
        return score.publish(self.plan_scoring(table, scoring, **settings))


@pytest.fixture
def plant(tmp_path):
    return Plant(tmp_path)


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory):
    plant = Plant(tmp_path_factory.mktemp("trained"))
    plant.attempt = plant.train(simulate())
    return plant


@pytest.fixture
def trained(trained_once, plant):
    """A copy of an output folder that has one model in service."""
    plant.root.fs.copy(trained_once.root.path, plant.root.path, recursive=True)
    plant.attempt = Attempt(plant.root, trained_once.attempt.id)
    return plant
