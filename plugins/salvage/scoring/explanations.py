"""The text columns of the scores: why a row is under review, and which sensors moved its prediction."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.rows import Rows
from salvage.core.tables import Flags, Floats
from salvage.scoring.readings import Status, Statuses
from salvage.store.safeguards import Safeguards
from salvage.store.score_log import SEPARATOR
from salvage.training.linear import Linear
from salvage.training.model import Answers, FittedModel
from salvage.training.trees import Trees

_NAMED = 3
"""The most sensors that one cell names."""
_TRIED = 3
"""Each sensor that is tried as a driver costs one more prediction."""
_MIN_SHARE = 0.1
"""A sensor is tried or named only if it counts for this share of what the first does."""
_CELLS_AT_ONCE = 2_000_000
_ROWS_AT_ONCE = 2_000
_THREADS = 4
_REASONS = {
    Status.GAP: " is missing",
    Status.DEAD: " has stopped reporting",
    Status.FAR: " is far outside its training range",
    Status.SHIFTED: " has shifted from its training readings",
    Status.STUCK: " is stuck",
}


def flagged_names(cells: Flags, names: list[str]) -> pa.Array:
    """Return the names of each row's flagged columns, as one text."""
    return _joined(pa.array(names, pa.string()).take(cells.nonzero()[1]), cells.sum(axis=1), SEPARATOR)


def reasons(model: FittedModel, statuses: Statuses, is_untrusted: Flags, review: Flags) -> pa.Array:
    """Name the sensors that each row under review lacks or cannot trust, the most relied on first."""
    rows = np.flatnonzero(is_untrusted)
    below_floor = pc.if_else(review, "its confidence is under scoring.floor", None)
    if not len(rows):
        return below_floor
    statuses = statuses[rows]
    # A fault says more than an ordinary gap of the same weight.
    weights = model.reliance * ((statuses != Status.TRUSTED) + 2 * (statuses >= Status.DEAD))
    sensors, is_named = _largest(weights)
    found = np.take_along_axis(statuses, sensors, axis=1)[is_named]
    phrases = pa.array([_REASONS.get(status, "") for status in Status])
    words = pc.binary_join_element_wise(pa.array(model.features).take(sensors[is_named]), phrases.take(found), "")
    return pc.coalesce(_spread(_joined(words, is_named.sum(axis=1), "; "), rows, len(review)), below_floor)


def drivers(
    model: FittedModel, safeguards: Safeguards, answers: Answers, readings: Floats, predictions: np.ndarray, rows: Rows
) -> pa.Array:
    """For these rows, say how far the answer lies from the one that each sensor's typical reading would give.

    The answer is the quantity, or the probability of the positive class or else of the predicted one.
    """
    typical = np.array([sensor.typical for sensor in safeguards.sensors], float)
    if not len(rows) or np.isnan(typical).all():
        return pa.nulls(len(readings), pa.string())
    deviations = np.array([sensor.deviation for sensor in safeguards.sensors], float)
    offsets = np.abs(readings[rows] - typical)
    # A category has no deviation: it is typical or not.
    distances = np.where(deviations > 0, offsets / np.where(deviations > 0, deviations, 1), offsets > 0)
    promise = np.where(answers.missing[rows], 0, np.nan_to_num(distances)) * model.reliance
    tried = np.argsort(-promise, axis=1, kind="stable")[:, :_TRIED]
    effects = np.zeros(tried.shape)
    promise = np.take_along_axis(promise, tried, axis=1)
    places, turns = np.nonzero(promise > _MIN_SHARE * promise[:, :1])
    step = int(np.clip(_CELLS_AT_ONCE // len(typical), 1, _ROWS_AT_ONCE))

    def measure(start: int) -> None:
        cells = places[start : start + step], turns[start : start + step]
        own = rows[cells[0]]
        changes = answers.values[own] - model.answer_replaced(answers, own, tried[cells], typical[tried[cells]])
        outputs = predictions[own] if model.classes and model.positive is None else model.positive or 0
        effects[cells] = changes[np.arange(len(own)), outputs]

    starts = range(0, len(places), step)
    # A user's estimator may not be safe in threads.
    if len(starts) < 2 or not all(isinstance(one.estimator, Trees | Linear) for one in model.predictor.members):
        list(map(measure, starts))
    else:
        with ThreadPoolExecutor(min(_THREADS, pa.cpu_count())) as pool:
            list(pool.map(measure, starts))

    order, is_named = _largest(np.abs(effects))
    names = pa.array(model.features).take(np.take_along_axis(tried, order, axis=1)[is_named])
    words = pc.binary_join_element_wise(names, _signed(np.take_along_axis(effects, order, axis=1)[is_named]), " ")
    texts = _joined(words, is_named.sum(axis=1), SEPARATOR)
    return _spread(pc.if_else(is_named.any(axis=1), texts, None), rows, len(readings))


def _signed(sizes: Floats) -> pa.Array:
    """Write numbers other than 0 with a sign and two digits. Rounded first, they leave few to format."""
    units = 10 ** (np.floor(np.log10(np.abs(sizes))) - 1)
    distinct, places = np.unique(np.round(sizes / units) * units, return_inverse=True)
    return pa.array([f"{size:+.10g}" for size in distinct.tolist()], pa.string()).take(places)


def _largest(weights: Floats) -> tuple[Rows, Flags]:
    """Return the columns of each row's few largest weights, and whether each is worth naming."""
    order = np.argsort(-weights, axis=1, kind="stable")[:, :_NAMED]
    largest = np.take_along_axis(weights, order, axis=1)
    return order, largest > _MIN_SHARE * largest[:, :1]


def _joined(words: pa.Array, counts: Rows, separator: str) -> pa.Array:
    """Join so many of the words for each row."""
    offsets = np.concatenate([[0], counts.cumsum()]).astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, words), separator)


def _spread(texts: pa.Array, rows: Rows, length: int) -> pa.Array:
    """Return a column that has the texts in these rows, and nulls in the others."""
    places = np.full(length, -1)
    places[rows] = np.arange(len(rows))
    return texts.take(pa.array(places, mask=places < 0))
