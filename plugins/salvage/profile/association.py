"""Testing whether a set of rows (a column's gaps, a sub-set) differs from the other rows by more than chance.

Plant rows are not independent: gaps come in runs and sensors drift, so one outage of a thousand rows is one piece of
evidence, not a thousand. Every test here inflates its variance to what the two series would give if they were slid
against each other in time.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from salvage.core.tables import Array, Column, Flags
from salvage.core.target import Task
from salvage.profile.outages import true_runs
from salvage.profile.variables import MIN_ROWS, Role, Variable, make_variables, spread_evenly

ALPHA = 0.05
"""The chance of any false alarm in one result, over all of its tests."""

_MAX_REPEATED_TIMES = 0.01  # of the rows; more come from several machines
_BLOCKS = 48  # enough for a normal approximation, and long enough to hold most outages
_HIDDEN_MEMORY = 2  # the blocks of one machine's series seldom vary this many times more than expected
_CHECKED_SENSORS = 50  # these and the rows are enough to tell whether machines take turns
_CHECKED_ROWS = 5_000
_RECENT_ROWS = 24  # in which a machine has probably had its last turn
_MIN_JUMP = 0.25  # of the distance between shuffled rows; two machines in random order reach a half
_ALTERNATING = 0.6  # against chance, one machine's nearest row is no nearer than its previous one: a ratio of 1 or more
_FEW_OUTAGES_MARGIN = 1.3  # a handful of outages that span blocks give a variance that is often too low
_MIN_SKEW_TERM = 0.01  # Bennett's bound is the normal tail in the limit of 0, where its formula divides by 0
_MAX_R_SQUARED = 0.99  # keeps a logarithm finite
_FFT_CELLS = 250_000  # bounds the memory of one transform
_OCTAVES_PER_BAND = 0.5  # with single frequencies, nightly gaps could never be tied to a daily cycle
_TINY = 1e-30  # avoids 0 / 0 for a constant series


@dataclass(frozen=True)
class Panel:
    """The rows that tests look at, in time order. Whatever all tests need of them is worked out once."""

    sample: pa.Table
    features: Sequence[str]
    time: Column | None = None
    target: Column | None = None
    task: Task | None = None

    @cached_property
    def examined(self) -> list[str]:
        return spread_evenly(self.features)

    @cached_property
    def variables(self) -> list[Variable]:
        return make_variables(self.sample, self.examined, self.time, self.target, self.task)

    @cached_property
    def scores(self) -> Array:
        return np.stack([variable.scores for variable in self.variables])

    @cached_property
    def observed(self) -> Array:
        return np.stack([variable.observed for variable in self.variables], dtype=np.float32)

    @cached_property
    def cubed_scores(self) -> Array:
        """The sum for each variable."""
        return np.einsum("ij,ij,ij->i", self.scores, self.scores, self.scores)

    @cached_property
    def spectra(self) -> "_Spectra":
        return _Spectra.of(self.scores)


@dataclass(frozen=True)
class Screen:
    """A quick test of every set of rows against every variable. The next three arrays have that shape."""

    row_sets: Flags
    variables: list[Variable]
    testable: Flags
    z: Array
    """The evidence, as a z-score. It only picks the pairs that are worth a `p_value`."""
    inflation: Array
    """How many rows count as one independent row."""
    bonferroni: dict[Role, int]
    """What a p-value is multiplied by. Target, time and features get equal parts of the false-alarm rate."""

    @cached_property
    def times(self) -> Array:
        row_numbers = np.arange(float(self.row_sets.shape[1]))
        return next((variable.values for variable in self.variables if variable.is_trend), row_numbers)

    @cached_property
    def is_interleaved(self) -> bool:
        """Whether rows share times. They then come from several machines, whose outages hide among each other."""
        return bool(np.mean(self.times[1:] == self.times[:-1]) > _MAX_REPEATED_TIMES)

    @cached_property
    def readings_alternate(self) -> bool:
        """Whether rows continue some recent row far better than the one just before, as when machines take turns."""
        sensors = [variable for variable in self.variables if variable.role == "feature" and variable.level is None]
        if not sensors or self.row_sets.shape[1] <= _BLOCKS:
            return False
        rows = np.column_stack([sensor.scores[:_CHECKED_ROWS] for sensor in sensors[:_CHECKED_SENSORS]])
        previous, nearest = _distances_to_recent_rows(rows)
        previous_by_chance, nearest_by_chance = _distances_to_recent_rows(np.random.default_rng(0).permutation(rows))
        rows_jump = previous > _MIN_JUMP * previous_by_chance
        return rows_jump and nearest * previous_by_chance < _ALTERNATING * previous * nearest_by_chance

    def p_value(self, row_set: int, position: int) -> float:
        """Test one pair on just the rows where the variable is observed, corrected for the number of tests."""
        variable = self.variables[position]
        flags = self.row_sets[row_set][variable.observed]
        scores = variable.scores[variable.observed]
        share = float(flags.mean())
        centred = flags - np.float32(share)

        # A plant-wide outage recurs in each machine's rows, and shows as one only in the order of time.
        orders: list[Any] = [slice(None)]
        times = self.times[variable.observed]
        if (times[1:] < times[:-1]).any():
            orders.append(np.argsort(times, kind="stable"))
        if variable.is_trend:
            inflation = max(_run_inflation(flags[order]) for order in orders)
        else:
            pairs = ((_Spectra.of(centred[None, order]), _Spectra.of(scores[None, order])) for order in orders)
            inflation = max(first.shift_inflation(second).item() for first, second in pairs)

        # Where machines take turns, each one's outages are cut into single rows. They still show as gaps that cluster
        # far more than neighbouring rows explain.
        has_hidden_runs = self.readings_alternate and _has_hidden_memory(centred)

        skew = float(scores**2 @ scores) / len(flags)
        z = _z_score(float(centred @ scores), share, len(flags), skew, inflation)
        if has_hidden_runs:
            z = min(z, _blocked_z_score(centred * scores) / _FEW_OUTAGES_MARGIN)
        elif self.is_interleaved:
            z = min(z, _blocked_z_score(centred * scores))
        return min(1.0, math.erfc(z / math.sqrt(2)) * self.bonferroni[variable.role])


def screen(row_sets: Flags, panel: Panel) -> Screen:
    """`row_sets` flags the gaps or dropped rows, in the shape (sets, rows). There must be at least one variable."""
    variables = panel.variables
    scores = panel.scores
    observed = panel.observed
    flags = row_sets.astype(np.float32)
    rows = observed.sum(axis=1)
    rows_in_set = flags @ observed.T
    score_sums = flags @ scores.T
    testable = np.minimum(rows_in_set, rows - rows_in_set) >= MIN_ROWS

    flags -= flags.mean(axis=1, keepdims=True)
    inflation = _Spectra.of(flags).shift_inflation(panel.spectra)
    test_counts: Counter[Role] = Counter()
    for position, variable in enumerate(variables):
        test_counts[variable.role] += int(testable[:, position].sum())
        if variable.is_trend:
            inflation[:, position] = [_run_inflation(row_set) for row_set in row_sets]
    tested_roles = sum(count > 0 for count in test_counts.values())
    bonferroni = {role: count * tested_roles for role, count in test_counts.items()}

    skew = panel.cubed_scores / rows
    z = _z_score(score_sums, np.where(testable, rows_in_set / rows, 0.5), rows, skew, inflation)
    return Screen(row_sets, variables, testable, z * testable, inflation, bonferroni)


def _z_score(score_sum: Any, share: Any, rows: Any, skew: Any, inflation: Any) -> Any:
    """Return the size of a normal deviate that is as unlikely as this sum of the scores in a share of the rows."""
    spread = np.sqrt(share * (1 - share))
    independent_rows = rows / inflation
    z = score_sum / (spread * np.sqrt(rows * inflation))
    # Rare gaps meet a rare class by luck far more often than the normal curve says. Bennett's bound allows for it.
    skew_term = np.maximum(z * skew * (1 - 2 * share) / spread * np.sqrt(1 / independent_rows), _MIN_SKEW_TERM)
    squared = 2 * (z / skew_term) ** 2 * ((1 + skew_term) * np.log1p(skew_term) - skew_term)
    # A correlation cannot pass 1, so among few independent rows a high one is rarer than the normal curve says.
    r_squared = np.minimum(squared / independent_rows, _MAX_R_SQUARED)
    return np.sqrt(np.maximum(squared, (1 - independent_rows) * np.log1p(-r_squared)))


@dataclass(frozen=True)
class _Spectra:
    """The power spectra of several centred series."""

    shares: Array
    """Of each series' power, in each band of frequencies."""
    weights: Array
    """For each band, the number of all frequencies over that of its own."""

    @classmethod
    def of(cls, series: Array) -> "_Spectra":
        # Keeping only the top four binary digits of the length leaves it small factors, so it transforms quickly.
        unit = 1 << max(0, series.shape[1].bit_length() - 4)
        length = math.ceil(series.shape[1] / unit) * unit
        band_starts = np.unique((2 ** np.arange(0, math.log2(length // 2), _OCTAVES_PER_BAND)).astype(int))
        band_widths = np.diff(band_starts, append=length // 2 + 1).astype(np.float32)
        blocks = np.array_split(series, math.ceil(series.size / _FFT_CELLS))
        spectra = (np.abs(np.fft.rfft(block, length)) ** 2 for block in blocks)
        power = np.vstack([np.add.reduceat(spectrum, band_starts, axis=1) for spectrum in spectra])
        return cls(power / np.maximum(power.sum(axis=1, keepdims=True), _TINY), length // 2 / band_widths)

    def shift_inflation(self, other: "_Spectra") -> Array:
        """Return the variance of the product of two series over all circular shifts, over that when shuffled.

        It is the overlap of their spectra. Each of these series is compared with each of the other's.
        """
        return np.maximum(self.shares * self.weights @ other.shares.T, 1)


def _run_inflation(gaps: Flags) -> float:
    """Time cannot be slid against itself, so against time the runs of gaps are taken to fall at random places."""
    starts, stops = true_runs(gaps)
    lengths = stops - starts
    share = float(gaps.mean())
    length_weighted_mean = int(lengths @ lengths) / max(1, int(lengths.sum()))
    return max(1.0, length_weighted_mean * (1 - share) - share)


def _distances_to_recent_rows(rows: Array) -> tuple[float, float]:
    """Return the mean squared distance to the previous row, and the median one to the nearest of the recent rows."""
    later = rows[_RECENT_ROWS:]
    lags = range(1, _RECENT_ROWS + 1)
    distances = np.stack([np.square(later - rows[_RECENT_ROWS - lag : -lag]).sum(axis=1) for lag in lags])
    return float(distances[0].mean()), float(np.median(distances.min(axis=0)))


def _has_hidden_memory(centred: Array) -> bool:
    """Return whether blocks of a series differ far more than its correlation from one row to the next explains."""
    correlation = float(np.clip(centred[1:] @ centred[:-1] / (centred @ centred), 0, _MAX_R_SQUARED))
    return _block_inflation(centred) > _HIDDEN_MEMORY * (1 + correlation) / (1 - correlation)


def _block_inflation(centred: Array) -> float:
    """Return how much more blocks of a centred series vary about a straight line than those of shuffled rows would."""
    if len(centred) < _BLOCKS:
        return 1.0
    sums = _block_sums(centred)
    blocks = np.arange(_BLOCKS)
    residuals = sums - np.polyval(np.polyfit(blocks, sums, 1), blocks)
    return float((residuals @ residuals + _carry_over(residuals)) / (centred @ centred))


def _blocked_z_score(products: Array) -> float:
    """Return how well blocks of rows agree on a sign, whatever goes on within each."""
    sums = _block_sums(products)
    return float(abs(sums.sum()) / max(np.sqrt(sums @ sums + _carry_over(sums - sums.mean())), _TINY))


def _block_sums(values: Array) -> Array:
    return np.array([block.sum() for block in np.array_split(values, _BLOCKS)], float)


def _carry_over(centred: Array) -> float:
    """Return the variance that outages add by spanning blocks: twice the autocovariances, while positive."""
    total = 0.0
    for lag in range(1, len(centred)):
        autocovariance = centred[lag:] @ centred[:-lag]
        if autocovariance <= 0:
            break
        total += 2 * autocovariance
    return total
