"""Reporting each feature's imputation error, by hiding known cells and filling them."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from salvage.core.tables import Array, Flags
from salvage.impute.cells import Cells
from salvage.impute.hiding import cell_losses, hide_like_gaps, hide_scattered
from salvage.impute.methods import Filler, Model, uses_neighbours
from salvage.impute.series import MaxGap

_ENOUGH_ROWS = 2_000  # a shorter table is hidden and filled several times over
_MAX_REPEATS = 10
_MIN_HEADLINE_CELLS = 10
_HEADLINE_ORDER = ("gaps_live", "scattered_live", "gaps", "scattered")  # the most like live scoring first
_PLOTTED_PAIRS = 50


def validate(
    cells: Cells, model: Model, *, max_gap: MaxGap, causal: bool, random: np.random.Generator
) -> list[dict[str, Any]]:
    """Return each feature's error in every scenario, as JSON values."""
    features = model["features"]
    # For each feature and scenario: arrays with the true values in their first row and the fills in their second.
    pairs: list[dict[str, list[Array]]] = [defaultdict(list) for _ in features["names"]]
    for scenario, filled, hidden in _trials(cells, model, max_gap, causal, random):
        both = np.stack([cells.values.T[hidden.T], filled.T[hidden.T]])
        for of_feature, (start, stop) in zip(pairs, pairwise([0, *hidden.sum(axis=0).cumsum().tolist()]), strict=True):
            of_feature[scenario].append(both[:, start:stop])

    report = []
    for feature, name in enumerate(features["names"]):
        labels = cells.labels.get(feature)
        tried = {scenario: np.hstack(repeats) for scenario, repeats in pairs[feature].items()}
        scores = {
            scenario: _score(true, filled, features["center"][feature], is_category=labels is not None)
            for scenario, (true, filled) in tried.items()
        }
        scenarios = [scenario for scenario in _HEADLINE_ORDER if scenario in tried]
        headline = max(scenarios, key=lambda scenario: min(scores[scenario]["cells"], _MIN_HEADLINE_CELLS))
        plotted = random.permutation(tried[headline], axis=1)[:, :_PLOTTED_PAIRS]
        true_values, filled_values = (
            side.tolist() if labels is None else labels.take(side.astype(int)).to_pylist() for side in plotted
        )
        report.append(
            {
                "name": name if isinstance(name, str | int) else str(name),
                "kind": "number" if labels is None else "category",
                "method": model["methods"][feature],
                "scenario": headline,
                **scores[headline],
                "scenarios": scores,
                "true": true_values,
                "filled": filled_values,
            }
        )
    return report


def _trials(
    cells: Cells, model: Model, max_gap: MaxGap, causal: bool, random: np.random.Generator
) -> Iterator[tuple[str, Array, Flags]]:
    """Yield each scenario's name, its fills and the cells that it hid."""
    missing = np.isnan(cells.values)
    for _ in range(np.clip(_ENOUGH_ROWS // len(missing), 1, _MAX_REPEATS)):
        for scenario, hide in ("scattered", hide_scattered), ("gaps", hide_like_gaps):
            hidden = hide(missing, random)
            shown = np.where(hidden, np.nan, cells.values)
            filled = Filler(shown, cells.times, model, max_gap, causal).fill()
            yield scenario, filled, hidden
            if uses_neighbours(model):
                live = filled if causal else Filler(shown, cells.times, model, max_gap, causal=True).fill()
                yield f"{scenario}_live", live, hidden


def _score(true: Array, filled: Array, center: float, *, is_category: bool) -> dict[str, Any]:
    def error_of(guess: Array | float) -> float:
        mean_loss = float(cell_losses(true, guess, is_category=is_category).mean())
        return mean_loss if is_category else mean_loss**0.5

    # The relative imputation error is documented and stored under the key "badness".
    if not len(true):
        return {"cells": 0, "error": None, "badness": 1.0}
    error = error_of(filled)
    error_of_center = error_of(center)
    imputation_error = min(1.0, error / error_of_center) if error_of_center else float(error > 0)
    return {"cells": len(true), "error": error, "badness": imputation_error}
