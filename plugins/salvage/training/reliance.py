"""How much a model's answers depend on each sensor."""

import numpy as np

from salvage.core.rows import Rows
from salvage.training.data import TrainingData
from salvage.training.features import Matrix
from salvage.training.predictor import Predictor

_MOST_ROWS = 100
_FEWEST_ROWS = 8
_CELLS = 2_000_000
_GROUPS = 500


def measure_reliance(data: TrainingData, predictor: Predictor) -> Matrix:
    """Return each sensor's share of how far the answers move when it takes its readings from other rows.

    A sensor moves together with the columns derived from it. Very many sensors move in groups.
    """
    used = np.unique(np.concatenate([member.columns for member in predictor.members]))
    sensors = np.setdiff1d(data.sensor_of[used], [-1])
    reliance = np.zeros(len(data.encoder.names))
    if not len(sensors):
        return reliance
    groups = np.array_split(sensors, min(len(sensors), _GROUPS))
    length = int(np.clip(_CELLS // (len(groups) * len(data.sensor_of)), _FEWEST_ROWS, _MOST_ROWS))
    random = np.random.default_rng(0)
    rows = _draw(data, length, random)
    donors = _draw(data, length, random)
    # The last trial moves nothing.
    is_moved = np.array([np.isin(data.sensor_of, group) for group in [*groups, sensors[:0]]])[:, None]

    def trials(filled: bool) -> Matrix:
        values = np.where(is_moved, data.as_judged(donors, filled=filled), data.as_judged(rows, filled=filled))
        return values.reshape(-1, values.shape[2])

    inputs = trials(filled=False)
    filled = inputs if all(member.takes_gaps for member in predictor.members) else trials(filled=True)
    answers = predictor.answer(inputs, filled, predictor.weights(np.isnan(inputs))).reshape(len(is_moved), length, -1)
    # Squared, as shares of variance are. Otherwise hundreds of idle sensors would outweigh the one that matters.
    for moved, group in zip(((answers - answers[-1]) ** 2).mean(axis=(1, 2)), groups, strict=False):
        reliance[group] = moved / len(group)
    if not reliance.any():
        reliance[sensors] = 1
    return reliance / reliance.sum()


def _draw(data: TrainingData, count: int, random: np.random.Generator) -> Rows:
    """Draw each class equally often, or a rare defect would have no say."""
    chances = np.ones(len(data.target))
    if data.classes:
        labels = data.target.astype(int)
        chances /= np.bincount(labels)[labels]
    return random.choice(len(chances), count, p=chances / chances.sum())
