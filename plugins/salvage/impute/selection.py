"""The method `auto`: choosing each feature's method by how well it fills hidden cells."""

import numpy as np

from salvage.core.tables import Array, Flags
from salvage.impute.cells import Cells, Features
from salvage.impute.hiding import cell_losses, hide_like_gaps, hide_scattered, slow_sensors, thin_slow_sensors
from salvage.impute.methods import TIME_METHODS, Filler, Model, fit_model, uses_neighbours
from salvage.impute.series import MaxGap, Neighbours, RowTimes
from salvage.impute.terms import plan_blocks

_MIN_HIDDEN_CELLS = 10  # fewer cannot show a clear gain
_STANDARD_ERRORS = 3  # errors within one outage are alike, so the standard error is too small for the usual 2


def fit_auto(
    cells: Cells, features: Features, *, has_time: bool, max_gap: MaxGap, causal: bool, random: np.random.Generator
) -> Model:
    """Fit `mice`, and give a feature another method only where that fills hidden cells better."""
    values = cells.values
    width = values.shape[1]
    missing = np.isnan(values)
    hidden = thin_slow_sensors(hide_like_gaps(missing, random) | hide_scattered(missing, random), missing)
    shown = np.where(hidden, np.nan, values)

    block_terms = plan_blocks(values, features, random)
    trial = fit_model(shown, cells.times, features, "mice", has_time=has_time, random=random, block_terms=block_terms)
    longest = np.array([_longest_hidden_run(shown[:, i], hidden[:, i], cells.times) for i in range(width)])
    trial["tried_gaps"] = np.column_stack([longest, longest])
    filler = Filler(shown, cells.times, trial, max_gap, causal)
    by_mice = filler.fill()

    def losses(method: str) -> list[Array]:
        trial["methods"] = [method] * width
        filled = filler.apply_methods(by_mice.copy(), trial["methods"])
        return [
            cell_losses(values[rows, feature], filled[rows, feature], is_category=feature in cells.labels)
            for feature, rows in enumerate(hidden.T)
        ]

    candidates = ["mean"]
    if uses_neighbours(trial):
        candidates.append("regression")
    if has_time:
        candidates += ["previous"] if causal else TIME_METHODS
    mice_losses = losses("mice")
    slow = np.flatnonzero(slow_sensors(missing))
    gains = {"mice": np.zeros(width)}
    for method in candidates:
        method_losses = losses(method)
        gains[method] = np.array(list(map(_clear_gain, mice_losses, method_losses)), float)
        if method in TIME_METHODS:
            for feature in slow:
                # The readings are too few to show a clear gain, and holding is what a slow sensor stands for.
                loss = method_losses[feature].sum() * _real_age_factor(values[:, feature], feature in cells.labels)
                mice_loss = mice_losses[feature].sum()
                gains[method][feature] = 1 - loss / mice_loss if loss < mice_loss else 0

    model = fit_model(values, cells.times, features, "mice", has_time=has_time, random=random, block_terms=block_terms)
    model["methods"] = [max(gains, key=lambda method: gains[method][feature]) for feature in range(width)]
    # Without a next reading, interpolating is holding the previous one, so that must have done well too.
    holds_well = gains.get("previous", np.zeros(width)) > 0
    model["tried_gaps"] = np.column_stack([longest, longest * holds_well])
    return model


def _clear_gain(baseline: Array, losses: Array) -> float:
    """Return the share of the baseline's loss that another method saves, or 0 where chance could explain it."""
    if len(losses) < _MIN_HIDDEN_CELLS or losses.sum() >= baseline.sum():
        return 0
    saved = (baseline - losses) / baseline.mean()
    standard_error = saved.std() / np.sqrt(len(saved))
    return saved.mean() if saved.mean() > _STANDARD_ERRORS * standard_error else 0


def _real_age_factor(column: Array, is_category: bool) -> float:
    """Return how a slow sensor's loss on its real gaps compares with that on hidden readings: from 0.5 to 1.

    A hidden reading is a whole period after the last one, but a real gap is on average half a period after it. The loss
    of holding is proportional to 1 - correlation, and the correlation is taken to decay exponentially with age.
    """
    readings = column[~np.isnan(column)]
    if is_category:
        shares = np.bincount(readings.astype(int)) / len(readings)
        unrelated_loss = 1 - np.sum(shares**2)
    else:
        unrelated_loss = 2 * readings.var()
    held_loss = cell_losses(readings[1:], readings[:-1], is_category=is_category).mean()
    correlation = 1 - held_loss / unrelated_loss if unrelated_loss else 0
    if not 0 < correlation < 1:
        return 1
    mean_correlation_in_period = (correlation - 1) / np.log(correlation)
    return float(np.clip((1 - mean_correlation_in_period) / (1 - correlation), 0.5, 1))


def _longest_hidden_run(shown: Array, hidden: Flags, times: RowTimes) -> int:
    near = Neighbours(shown, times)
    return int(near.run_length[hidden[near.gaps] & near.has_previous].max(initial=0))
