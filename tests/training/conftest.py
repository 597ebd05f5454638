import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from salvage.store.training_records import Decision, ModelCard
from tests.trained import plant, trained, trained_once  # noqa: F401


@pytest.fixture
def learn(plant):  # noqa: F811
    """Train the default learners on a DataFrame whose target is `y`, and return the decision and the card."""

    def learn(frame, **settings):
        roles = {"target": "y", "id": None, "time": "time" if "time" in frame else None}
        defaults = roles | {"training": {}, "imputation": {}, "top_k": 1}
        attempt = plant.train(pa.Table.from_pandas(frame, preserve_index=False), **defaults | settings)
        return attempt.load(Decision), attempt.load(ModelCard)

    return learn


@pytest.fixture
def sensors():
    """Return independent simulated sensors `a`, `b`, ..., with a reading every minute."""

    def sensors(rows, columns=3, seed=0):
        frame = pd.DataFrame(
            np.random.default_rng(seed).standard_normal((rows, columns)), columns=list("abcdefgh"[:columns])
        )
        return frame.assign(time=pd.date_range("2026-01-01", periods=rows, freq="min"))

    return sensors
