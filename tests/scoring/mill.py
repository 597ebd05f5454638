"""A simulated mill with hourly rows, whose failures follow mostly one sensor. Its rows arrive as weekly CSV files."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from salvage import Dataset, load_model, load_scores
from salvage.core.storage import Connections
from salvage.guard.results import GuardResult
from salvage.pipeline import prepare, score, train
from salvage.pipeline.health import scoring as scoring_health
from salvage.pipeline.health.records import Records
from salvage.store.attempt import Attempt

WEEK = 168
TRAINING_WEEKS = 10
FIRST_DAY = pd.Timestamp("2026-01-05")


def simulate(week, weeks=1):
    random = np.random.default_rng(week)
    rows = weeks * WEEK
    temp, pressure, flow, humidity, spare = lfilter([0.8], [1, -0.6], random.standard_normal((5, rows)))
    stress = temp + 0.45 * pressure + random.normal(0, 0.2, rows)
    return pd.DataFrame(
        {
            "time": FIRST_DAY + pd.to_timedelta(week * WEEK + np.arange(rows), "h"),
            "temp": (70 + 4 * temp).round(2),
            "pressure": (3 + 0.2 * pressure).round(3),
            "flow": (120 + 10 * flow).round(1),
            "humidity": np.where(random.random(rows) < 0.2, np.nan, (40 + 5 * humidity).round(1)),
            "spare": np.where(random.random(rows) < 0.2, np.nan, spare.round(3)),
            "fail": (stress > 0.9).astype(int),
            "strength": (50 - 5 * stress).round(2),
        }
    )


def week(number):
    """The rows of a week after the training, counted from 0, without their labels."""
    return simulate(TRAINING_WEEKS + number).drop(columns=["fail", "strength"])


def failures(number):
    return simulate(TRAINING_WEEKS + number)["fail"]


class Mill:
    def __init__(self, folder):
        self.folder = folder
        self.root = Connections().locate(folder / "out")

    def dataset(self, **settings):
        defaults = {"name": "mill", "source": self.folder / "history", "output": self.root.path, "top_k": 1}
        roles = {"time": "time", "target": "fail", "scoring": {"source": str(self.folder / "live")}}
        return Dataset.parse(defaults | roles | {"informative": False} | settings)

    def write(self, name, rows):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        rows.to_csv(file, index=False)

    def prepare(self, **settings):
        attempt = Attempt.start(self.root, "prepare", self.dataset(**settings))
        prepare.ingest(attempt, Connections())
        return prepare.publish(attempt)

    def train(self, **settings):
        attempt = train.start(self.root, self.prepare(**settings).key, force=True)
        train.plan(attempt)
        train.compare(attempt)
        train.promote(attempt)

    def score(self, name=None, rows=None, **settings):
        """Write the rows under `live`, if any are given, and score what is new."""
        if name:
            self.write(f"live/{name}", rows)
        self.attempt = Attempt.start(self.root, "score", self.dataset(**settings))
        score.plan(self.attempt, Connections())
        return score.publish(self.attempt)

    def scores(self, after=0, **options):
        return load_scores(self.root, after, **options)

    def warnings(self):
        return {check.name: check.observed for check in self.attempt.load(GuardResult, "scores").warnings}

    def problems(self):
        records = Records(self.dataset(), self.root, pd.Timestamp.now("UTC").to_pydatetime())
        return {problem.key: problem for problem in scoring_health.problems(records)}


@pytest.fixture(scope="session")
def mill_once(tmp_path_factory):
    mill = Mill(tmp_path_factory.mktemp("mill"))
    mill.write("history/first.csv", simulate(0, TRAINING_WEEKS).drop(columns="strength"))
    mill.train()
    return mill


@pytest.fixture
def mill(mill_once, tmp_path):
    """A copy of a mill that has a model of its failures in service."""
    return Mill(shutil.copytree(mill_once.folder, tmp_path / "mill"))


@pytest.fixture(scope="session")
def strength_model(tmp_path_factory):
    mill = Mill(tmp_path_factory.mktemp("strength"))
    mill.write("history/first.csv", simulate(0, TRAINING_WEEKS).drop(columns="fail"))
    mill.train(target="strength")
    return load_model(mill.root)
