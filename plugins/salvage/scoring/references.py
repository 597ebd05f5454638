"""Learning from the training rows what a sensor's ordinary readings and gaps look like."""

import warnings
from dataclasses import dataclass

import numpy as np

from salvage.core.keys import RowKey
from salvage.core.parts import IngestedTable
from salvage.core.rows import Rows, taken
from salvage.core.tables import Flags, Floats, named_columns
from salvage.scoring.peers import choose_peers
from salvage.scoring.readings import (
    WINDOW,
    MachineTimes,
    Runs,
    blank_rows,
    gap_lengths,
    unexpected_gaps,
    watched_sensors,
)
from salvage.store.safeguards import MIN_REVIEW_HARM, GapPatterns, PeerEstimate, Safeguards, SensorReference
from salvage.store.scoring_records import MIN_ALERT_RELIANCE
from salvage.training.model import FittedModel

_SAMPLE_CELLS = 2_000_000
_STRETCH_ROWS = 1_000
"""A long table is sampled in stretches, since runs and steps need consecutive rows."""
_EXTREMES = WINDOW // 2
"""A shift needs this many readings outside the usual range, so the range leaves out fewer of the training rows."""

# Margins, as shares of the span that holds 99% of the readings. They leave room for seasons and slow drift.
_FAR_MARGIN = 0.5
_USUAL_MARGIN = 0.25
_QUIET_FACTOR = 2.5
"""Changes must be this many times smaller than in the quietest training rows."""
_MIN_GAP_ROWS = 6
_ROWS_PER_OUTAGE = 5_000
"""One long gap in so many training rows is taken for a fault, and does not count as usual."""
_MAX_REVIEW_HARM = 1 / 3
"""A gap that costs this much calls for a review, however common it was in training."""
_RARE_SHARE = 0.01
_MAX_PATTERN_SENSORS = 10
_MIN_PATTERN_RELIANCE = 0.05
_MAX_MACHINES = 200
_MAX_UNTIMED_MACHINES = 20


@dataclass(frozen=True)
class _Sample:
    values: Floats
    series: MachineTimes
    lowest: Floats
    """The few lowest readings of each feature in all the rows, the most extreme first. Infinite for none."""
    highest: Floats


def fit_references(model: FittedModel, table: IngestedTable, key: RowKey, rows: Flags) -> Safeguards:
    """Describe the model's features in these rows."""
    sample = _read_sample(model, table, key, rows)
    machine = key.machine if _machines_last(sample.series) else []
    series = sample.series if machine else MachineTimes(np.zeros_like(sample.series.machines), sample.series.times)
    order, machines = series.in_order()
    values = sample.values[order]
    unequipped = _unequipped(sample.values, series)
    is_gap = unexpected_gaps(values, series.machines[order], unequipped)
    is_blank = blank_rows(values)
    sensors = _describe(model, sample)
    for position in watched_sensors(model.reliance):
        reference = sensors[position]
        reference.gap_rows = _gap_limit(is_gap[~is_blank, position], machines[~is_blank])
        if reference.far:
            _describe_runs(reference, Runs.of(values[None, :, position], machines))
    _describe_peers(sensors, model.reliance, values)
    harm = is_gap @ (model.reliance * model.imputation_error)
    return Safeguards(
        sensors=sensors,
        machine=machine,
        time=key.time,
        unequipped=unequipped,
        outage_rows=_gap_limit(is_blank, machines),
        review_harm=np.clip(np.quantile(harm, 1 - _RARE_SHARE), MIN_REVIEW_HARM, _MAX_REVIEW_HARM),
        patterns=_gap_patterns(model, is_gap),
    )


def _read_sample(model: FittedModel, table: IngestedTable, key: RowKey, rows: Flags) -> _Sample:
    width = len(model.features)
    stride = max(1, int(rows.sum()) * width // _SAMPLE_CELLS)
    is_sampled = (np.cumsum(rows) - 1) // _STRETCH_ROWS % stride == 0
    lowest = np.full((_EXTREMES, width), np.inf)
    negated_highest = lowest.copy()
    pieces = []
    roles = []
    for numbers, batch in taken(table, list(dict.fromkeys([*model.features, *key.columns])), rows):
        step = max(_STRETCH_ROWS, _SAMPLE_CELLS // width)  # finding the extremes takes several copies
        for start in range(0, len(batch), step):
            values = model.encoder.encode(named_columns(batch.slice(start, step)))
            lowest = _lowest(lowest, values)
            negated_highest = _lowest(negated_highest, -values)
            pieces.append(values[is_sampled[numbers[start : start + step]]])
        kept = batch.select([*dict.fromkeys([*key.columns, model.features[0]])]).filter(is_sampled[numbers])
        roles.append(dict(zip(kept.column_names, kept.columns, strict=True)))
    return _Sample(np.concatenate(pieces), MachineTimes.of(roles, key.machine, key.time), lowest, -negated_highest)


def _lowest(so_far: Floats, values: Floats) -> Floats:
    values = values[(values < so_far[-1]).any(axis=1)]
    if len(values) > _EXTREMES:
        values = np.partition(values, _EXTREMES, axis=0)[:_EXTREMES]  # NaN sorts last
    return np.sort(np.concatenate([so_far, values]), axis=0)[:_EXTREMES]


def _machines_last(series: MachineTimes) -> bool:
    """Tell machines from groups such as lots, which follow each other past the same sensors."""
    _, machines = np.unique(series.machines, return_inverse=True)
    count = machines.max() + 1
    is_timed = np.isfinite(series.times)
    if count > _MAX_MACHINES or not is_timed.any():
        return bool(count <= _MAX_UNTIMED_MACHINES)
    times = series.times[is_timed]
    first = np.full(count, times.max())
    last = np.full(count, times.min())
    np.minimum.at(first, machines[is_timed], times)
    np.maximum.at(last, machines[is_timed], times)
    # The spans of lots add up to the whole period at most. Those of machines overlap.
    return bool(count == 1 or np.maximum(last - first, 0).sum() > 1.2 * np.ptp(times))


def _unequipped(values: Floats, series: MachineTimes) -> dict[int, list[int]]:
    machines = np.unique(series.machines)
    found = {}
    for machine in machines if len(machines) > 1 else ():
        lacks = np.isnan(values[series.machines == machine]).all(axis=0)
        if lacks.any():
            found[int(machine)] = np.flatnonzero(lacks).tolist()
    return found


def _describe(model: FittedModel, sample: _Sample) -> list[SensorReference]:
    with warnings.catch_warnings(action="ignore"):  # a sample may hold no reading of a sensor
        lows, medians, highs = np.nanquantile(sample.values, [_RARE_SHARE / 2, 0.5, 1 - _RARE_SHARE / 2], axis=0)
    sensors = []
    for position, name in enumerate(model.features):
        reference = SensorReference(name=name)
        sensors.append(reference)
        readings = sample.values[~np.isnan(sample.values[:, position]), position]
        if not len(readings):
            continue
        if name in model.encoder.levels:
            reference.typical = float(np.bincount(readings.astype(int)).argmax())
            unseen = model.encoder.levels[name].index(None)
            reference.unseen = unseen if np.mean(readings == unseen) < _RARE_SHARE / 2 else None
            continue
        core = readings.clip(lows[position], highs[position])
        reference.typical = float(medians[position])
        reference.mean = float(core.mean())
        reference.deviation = float(core.std() or readings.std())
        lowest = sample.lowest[:, position].tolist()
        highest = sample.highest[:, position].tolist()
        span = float(highs[position] - lows[position]) or highest[0] - lowest[0]
        if span and len(readings) > 2 * _EXTREMES:
            reference.far = (lowest[0] - _FAR_MARGIN * span, highest[0] + _FAR_MARGIN * span)
            reference.usual = (lowest[-1] - _USUAL_MARGIN * span, highest[-1] + _USUAL_MARGIN * span)
    return sensors


def _describe_runs(reference: SensorReference, runs: Runs) -> None:
    """Set the limits on equal readings and on small changes. A quantile keeps a past fault from counting as usual."""
    reference.stuck_rows = 2 * int(np.quantile(runs.lengths, 1 - _RARE_SHARE / 2, method="higher")) + 2
    # One long run at an ordinary value was a fault. Several, or one at an end of the scale, are a rest.
    values, counts = np.unique(runs.values[runs.lengths >= reference.stuck_rows], return_counts=True)
    is_end_of_scale = np.isin(runs.values, [0, runs.values.min(), runs.values.max()])
    at_ends = runs.values[is_end_of_scale & (runs.lengths > reference.stuck_rows / 2)]
    reference.resting_values = np.union1d(values[counts > 1], at_ends).tolist()
    resting = runs.lengths[np.isin(runs.values, reference.resting_values)]
    # A sensor that is mostly at rest, such as a rain gauge, may rest for any time.
    if 0 < resting.sum() < runs.lengths.sum() / 2:
        reference.resting_rows = max(reference.stuck_rows, 3 * int(resting.max()))
    steps = runs.mean_steps(np.full(len(runs.values), reference.deviation or 1))
    if np.isfinite(steps).sum() > 4 * WINDOW:
        reference.min_step = float(np.nanmin(steps) * (reference.deviation or 1) / _QUIET_FACTOR)


def _describe_peers(sensors: list[SensorReference], reliance: Floats, values: Floats) -> None:
    candidates = np.flatnonzero([sensor.far is not None for sensor in sensors])
    for position in candidates[reliance[candidates] >= MIN_ALERT_RELIANCE]:
        for peers, coefficients, residuals in choose_peers(values, position, candidates):
            residuals = np.sort(residuals)
            margin = _USUAL_MARGIN * np.ptp(np.quantile(residuals, [_RARE_SHARE / 2, 1 - _RARE_SHARE / 2]))
            estimate = PeerEstimate(
                peers=peers.tolist(),
                weights=coefficients[:-1].tolist(),
                intercept=coefficients[-1],
                below=margin + abs(residuals[_EXTREMES - 1]),
                above=margin + abs(residuals[-_EXTREMES]),
            )
            sensors[position].estimates.append(estimate)


def _gap_limit(is_gap: Flags, machines: Rows) -> int:
    lengths, _ = gap_lengths(is_gap[None], machines)
    usual = np.sort(lengths)[: -1 - len(is_gap) // _ROWS_PER_OUTAGE]
    return max(_MIN_GAP_ROWS, int(1.5 * usual.max(initial=0)) + 3)


def _gap_patterns(model: FittedModel, is_gap: Flags) -> GapPatterns:
    chosen = watched_sensors(model.reliance)[:_MAX_PATTERN_SENSORS]
    chosen = chosen[model.reliance[chosen] >= _MIN_PATTERN_RELIANCE]
    patterns, counts = np.unique(pattern_codes(is_gap[:, chosen]), return_counts=True)
    is_common = (counts >= max(2, _RARE_SHARE * len(is_gap))) | (patterns == 0)
    return GapPatterns(
        sensors=[model.features[position] for position in chosen],
        common=sorted({0, *patterns[is_common].tolist()}),
        rare_share=counts[~is_common].sum() / len(is_gap),
    )


def pattern_codes(is_gap: Flags) -> Rows:
    """Return a number for each row, with one bit for each column that it lacks."""
    return is_gap @ (1 << np.arange(is_gap.shape[1]))
