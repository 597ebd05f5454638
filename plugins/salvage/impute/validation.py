"""Hiding known cells and filling them: to report each column's error, and to choose its method."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from salvage.core.tables import Flags
from salvage.impute.blocks import lay_out
from salvage.impute.cells import Cells, Features
from salvage.impute.methods import ALONG_TIME, Model, fill, learn, overrule, uses_neighbours
from salvage.impute.patterns import Matrix
from salvage.impute.timeline import MaxGap, Neighbours, Timeline

_HIDDEN_SHARE = 0.1
_HIDDEN_CELLS = 1_000  # of one column: more would sharpen its error little, and give each row a system of its own
_ENOUGH_ROWS = 2_000  # shorter tables are hidden and filled several times over
_LIVE_HISTORY = 32
_LIVE_CELLS = 4_000_000
_FEWEST_CELLS = 10
_PAIRS = 50


def scattered(missing: Flags, random: np.random.Generator) -> Flags:
    readings = np.maximum(len(missing) - np.count_nonzero(missing, axis=0), 1)
    return ~missing & (random.random(missing.shape, np.float32) < np.minimum(_HIDDEN_SHARE, _HIDDEN_CELLS / readings))


def shaped_like_gaps(missing: Flags, random: np.random.Generator) -> Flags:
    """The table's own gaps, moved onto a quarter of its rows. They keep their lengths and their company."""
    rows, hidden = len(missing), np.zeros_like(missing)
    for stretch in np.array_split(np.arange(rows), 32)[random.integers(4) :: 4]:
        hidden[stretch] = missing[(stretch + random.integers(rows)) % rows]
    return hidden & ~missing


def choose(cells: Cells, features: Features, timed: bool, max_gap: MaxGap, random: np.random.Generator) -> Model:
    """Fit `mice`, and give a feature another method only where that fills hidden cells clearly better."""
    values, timeline, missing = cells.values, cells.timeline, np.isnan(cells.values)
    hidden = shaped_like_gaps(missing, random) | scattered(missing, random)
    shown, width = np.where(hidden, np.nan, values), values.shape[1]
    layout = lay_out(values, features, random)
    trial = learn(shown, timeline, features, "mice", timed, random, layout)
    longest = np.array([_longest_tried(shown[:, at], hidden[:, at], timeline) for at in range(width)])
    trial["tried_gaps"] = np.column_stack([longest, longest])
    by_mice = fill(shown, timeline, trial, max_gap)

    def losses(method: str) -> list[Matrix]:
        trial["methods"] = [method] * width
        filled = overrule(by_mice.copy(), shown, timeline, trial, max_gap)
        return [_loss(values[rows, at], filled[rows, at], at in cells.labels) for at, rows in enumerate(hidden.T)]

    baseline, gains = losses("mice"), {"mice": np.zeros(width)}
    for method in ["mean", *(["regression"] if uses_neighbours(trial) else []), *(ALONG_TIME if timed else ())]:
        gains[method] = np.array([*map(_clear_gain, baseline, losses(method))])
    model = learn(values, timeline, features, "mice", timed, random, layout)
    model["methods"] = [max(gains, key=lambda method: gains[method][at]) for at in range(width)]
    # Without a next reading, interpolating is holding the previous one.
    model["tried_gaps"] = np.column_stack([longest, longest * (gains.get("previous", 0) > 0)])
    return model


def _clear_gain(baseline: Matrix, loss: Matrix) -> float:
    """The share of the baseline's loss that another method saves, or 0 where chance could explain it."""
    if len(loss) < _FEWEST_CELLS or loss.sum() >= baseline.sum():
        return 0
    saved = (baseline - loss) / baseline.mean()
    # Errors within one outage are alike, so the standard error is too small: ask for three of them.
    return saved.mean() if saved.mean() > 3 * saved.std() / np.sqrt(len(saved)) else 0


def _longest_tried(shown: Matrix, hidden: Flags, timeline: Timeline) -> int:
    near = Neighbours(shown, timeline)
    return int(near.lengths[hidden[near.gaps] & near.has_previous].max(initial=0))


def _loss(true: Matrix, filled: Matrix | float, is_category: bool) -> Matrix:
    return (true != filled).astype(float) if is_category else (true - filled) ** 2


def report(cells: Cells, model: Model, max_gap: MaxGap, random: np.random.Generator) -> list[dict[str, Any]]:
    """Each feature's error in every scenario. Its headline is the scenario most like live scoring."""
    pairs: dict[str, list[list[Matrix]]] = {}
    for scenario, true, filled, hidden in _trials(cells, model, max_gap, random):
        found = pairs.setdefault(scenario, [[] for _ in model["methods"]])
        for at, rows in enumerate(hidden.T):
            found[at].append(np.stack([true[rows, at], filled[rows, at]]))
    features, columns = model["features"], []
    for at, name in enumerate(features["names"]):
        labels = cells.labels.get(at)
        tried = {scenario: np.hstack(found[at]) for scenario, found in pairs.items()}
        scores = {
            scenario: _score(both, features["center"][at], labels is not None) for scenario, both in tried.items()
        }
        preferred = [scenario for scenario in ("gaps_live", "scattered_live", "gaps", "scattered") if scenario in tried]
        headline = max(preferred, key=lambda scenario: min(scores[scenario]["cells"], _FEWEST_CELLS))
        sample = random.permutation(tried[headline], axis=1)[:, :_PAIRS]
        shown = [side.tolist() if labels is None else labels.take(side.astype(int)).to_pylist() for side in sample]
        columns.append(
            {
                "name": name if isinstance(name, str | int) else str(name),
                "kind": "number" if labels is None else "category",
                "method": model["methods"][at],
                "scenario": headline,
                **scores[headline],
                "scenarios": scores,
                "true": shown[0],
                "filled": shown[1],
            }
        )
    return columns


def _trials(
    cells: Cells, model: Model, max_gap: MaxGap, random: np.random.Generator
) -> Iterator[tuple[str, Matrix, Matrix, Flags]]:
    values, timeline, missing = cells.values, cells.timeline, np.isnan(cells.values)
    for _ in range(np.clip(_ENOUGH_ROWS // len(values), 1, 10)):
        for scenario, hide in ("scattered", scattered), ("gaps", shaped_like_gaps):
            hidden = hide(missing, random)
            shown = np.where(hidden, np.nan, values)
            yield scenario, values, fill(shown, timeline, model, max_gap), hidden
            if uses_neighbours(model):
                most = np.clip(_LIVE_CELLS // (_LIVE_HISTORY * values.shape[1]), 50, _ENOUGH_ROWS)
                newest = random.permutation(np.flatnonzero(hidden.any(axis=1)))[:most]
                filled = _fill_live(shown, timeline, newest, model, max_gap)
                yield f"{scenario}_live", values[newest], filled, hidden[newest]


def _fill_live(values: Matrix, timeline: Timeline, newest: Matrix, model: Model, max_gap: MaxGap) -> Matrix:
    """Fill each of these rows as if it had just arrived: as the end of a series of its own."""
    windows = newest[:, None] + np.arange(1 - _LIVE_HISTORY, 1)
    inside = windows >= np.searchsorted(timeline.series, timeline.series[newest])[:, None]
    rows = windows[inside]
    filled = fill(values[rows], Timeline(timeline.time[rows], inside.nonzero()[0]), model, max_gap)
    return filled[inside.sum(axis=1).cumsum() - 1]


def _score(pairs: Matrix, center: float, is_category: bool) -> dict[str, Any]:
    true, filled = pairs
    if not len(true):
        return {"cells": 0, "error": None, "badness": 1.0}
    power = 1 if is_category else 0.5
    error, naive = (float(_loss(true, guess, is_category).mean()) ** power for guess in (filled, center))
    return {"cells": len(true), "error": error, "badness": min(1.0, error / naive) if naive else float(error > 0)}
