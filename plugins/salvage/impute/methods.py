"""Fitting each method on a matrix of features, and filling a matrix with them."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from salvage.core.tables import Array, Flags
from salvage.impute.blocks import Block, fit_blocks, predict
from salvage.impute.cells import Features
from salvage.impute.series import MaxGap, Neighbours, RowTimes
from salvage.impute.terms import Terms, plan_blocks

TIME_METHODS = ("previous", "interpolate")
"""The methods that use only a column's own readings before and after a gap."""

_CYCLES = {"regression": 1, "mice": 10}
# Rows are neighbours up to 1.5 times a long but ordinary step apart. That allows jitter, but not a skipped row.
_LONG_STEP_QUANTILE = 0.95
_STEP_SLACK = 1.5


class Model(TypedDict):
    """All that fitting learns, as plain values. Stored imputers depend on these keys."""

    features: Features
    methods: list[str]
    blocks: list[Block]
    reach: float
    """The longest time between two rows that still makes them neighbours for `mice`. Negative without times."""
    tried_gaps: Array | None
    """With `auto`, for each feature, the longest run of gaps that its method was validated on: with a next reading,
    and without one. Longer runs go to `mice`."""


def fit_model(
    values: Array,
    times: RowTimes,
    features: Features,
    method: str,
    *,
    has_time: bool,
    random: np.random.Generator,
    block_terms: list[Terms] | None = None,
) -> Model:
    steps = times.steps()
    reach = -1.0
    if method == "mice" and has_time and np.isfinite(steps).any():
        reach = _STEP_SLACK * float(np.quantile(steps[np.isfinite(steps)], _LONG_STEP_QUANTILE))
    blocks = []
    if method in _CYCLES:
        if block_terms is None:
            block_terms = plan_blocks(values, features, random)
        blocks = fit_blocks(values, steps <= reach, block_terms, _CYCLES[method], random)
    return Model(features=features, methods=[method] * values.shape[1], blocks=blocks, reach=reach, tried_gaps=None)


def uses_neighbours(model: Model) -> bool:
    """Return whether a row's fills depend on other rows."""
    has_autoregression = any(block["chain"] for block in model["blocks"])
    return has_autoregression or any(method in TIME_METHODS for method in model["methods"])


@dataclass(frozen=True)
class Filler:
    """Fills the gaps of one matrix. In every result, the cells that were observed mean nothing."""

    values: Array
    times: RowTimes
    model: Model
    max_gap: MaxGap
    causal: bool
    """Whether a fill may use only its own row and earlier ones."""

    def fill(self) -> Array:
        """Return a value for every gap, by its feature's method."""
        return self.apply_methods(self.regress(), self.model["methods"])

    def regress(self, random: np.random.Generator | None = None) -> Array:
        """Return the predictions of `mice`, or one draw if `random` is given. They are not yet within bounds."""
        return predict(self.values, self._linked(), self.model["blocks"], causal=self.causal, random=random)

    def apply_methods(self, filled: Array, methods: list[str]) -> Array:
        """Replace, in place, the predictions of `mice` in the features that have another method, and finish them."""
        method_of = np.array(methods)
        linked = self._linked()
        by_own_row = method_of == "regression"
        if linked.any() and by_own_row.any():
            predicted = predict(self.values, np.zeros_like(linked), self.model["blocks"], causal=self.causal)
            filled[:, by_own_row] = predicted[:, by_own_row]
        filled[:, method_of == "mean"] = np.nan
        has_gaps = np.isnan(self.values).any(axis=0)
        for feature in np.flatnonzero(np.isin(method_of, TIME_METHODS) & has_gaps).tolist():
            self._fill_along_time(filled[:, feature], feature, methods[feature])
        return self.finish(filled)

    def finish(self, filled: Array) -> Array:
        """Put, in place, the mean or mode where a method had no answer, and bring every fill within bounds.

        A sensor that has drifted out of its fitted range should not be pulled back at every gap. So a model that uses
        neighbours widens that range to the table's readings, or if `causal` to the last reading before each gap.
        """
        features = self.model["features"]
        np.copyto(filled, features["center"], where=np.isnan(filled))
        low = features["low"]
        high = features["high"]
        if not (uses_neighbours(self.model) and len(self.values)):
            return filled.clip(low, high, out=filled)
        widest_low = np.where(features["has_bounds"], low, np.fmin(low, np.fmin.reduce(self.values)))
        widest_high = np.where(features["has_bounds"], high, np.fmax(high, np.fmax.reduce(self.values)))
        filled.clip(widest_low, widest_high, out=filled)
        if self.causal:
            # Only a fill outside the fitted range can move.
            is_outside = np.isnan(self.values) & ((filled < low) | (filled > high))
            for feature in np.flatnonzero(is_outside.any(axis=0)):
                near = Neighbours(self.values[:, feature], self.times, causal=True)
                last = near.previous_values()
                fills = filled[near.gaps, feature]
                filled[near.gaps, feature] = fills.clip(np.fmin(low[feature], last), np.fmax(high[feature], last))
        return filled

    def _linked(self) -> Flags:
        return self.times.steps() <= self.model["reach"]

    def _fill_along_time(self, filled: Array, feature: int, method: str) -> None:
        near = Neighbours(self.values[:, feature], self.times, causal=self.causal)
        usable = near.within(self.max_gap)
        if self.model["tried_gaps"] is not None:
            with_next, without_next = self.model["tried_gaps"][feature]
            usable &= near.has_previous & (near.run_length <= np.where(near.has_next, with_next, without_next))
        is_category = bool(self.model["features"]["levels"][feature])
        fills = near.previous_values() if method == "previous" else near.interpolate(nearest=is_category)
        filled[near.gaps[usable]] = fills[usable]
