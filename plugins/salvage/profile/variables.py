"""What rows can be compared in: numbers, indicators of common categories, and the clock."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.arrays import to_numpy, whole
from salvage.core.tables import Array, Column, Flags, is_number, is_text, numbers, observed_flags, value_type
from salvage.core.target import Task, task_of

MIN_ROWS = 5
"""On each side of a comparison."""
MAX_FEATURES = 2_000
"""The tests' time grows with the features, so of more only this many are used."""

_MAX_LEVELS = 10  # of one category
_MIN_LEVELS = 2
_ALL_LEVELS = 500  # shared among the categories, so that a table of text is no slower than one of numbers
_CLIPPED_ONE_IN = 100  # at each end, so that a few outliers decide no test
_HOURS_PER_PERIOD = 6
_SATURDAY = 5

Role = Literal["feature", "target", "time"]
_Series = tuple[str | None, Array]
"""A level, or None for plain numbers, and the values."""


@dataclass(frozen=True)
class Variable:
    role: Role
    column: str | None
    level: str | None
    """With a level, the values are 1 in the rows of that category and 0 in the others."""
    values: Array
    observed: Flags
    scores: Array
    """The values with outliers clipped, at mean 0 and standard deviation 1, and 0 where missing."""

    @property
    def is_trend(self) -> bool:
        return self.role == "time" and self.level is None

    @property
    def name(self) -> str:
        return repr(self.column) if self.role == "feature" else f"the {self.role}"


def readings(column: Column) -> Array:
    """Return a column's numbers. float32 stays float32, which sorts faster and shows how a value was written."""
    return numbers(column, np.float32 if pa.types.is_float32(column.type) else np.float64)


def spread_evenly(names: Sequence[str], limit: int = MAX_FEATURES) -> list[str]:
    """Return at most `limit` of the names, evenly spaced."""
    return [names[i] for i in np.linspace(0, len(names) - 1, min(limit, len(names))).round().astype(int)]


def make_variables(
    sample: pa.Table, features: Sequence[str], time: Column | None, target: Column | None, task: Task | None
) -> list[Variable]:
    """Return the variables of the target, the time and the features. Constants are left out."""
    variables = []
    if target is not None:
        has_classes = is_number(target.type) and (task or task_of(target, None)) == "classification"
        series = _indicators(target, _MAX_LEVELS) if has_classes else _series_of(target, _MAX_LEVELS)
        variables += _varying("target", None, series)
    if time is not None:
        variables += _varying("time", None, _clock_series(time))
    columns = {name: sample[name] for name in features}
    category_count = sum(not is_number(column.type) for column in columns.values())
    levels = min(_MAX_LEVELS, max(_MIN_LEVELS, _ALL_LEVELS // max(1, category_count)))
    for name, column in columns.items():
        variables += _varying("feature", name, _series_of(column, levels))
    return variables


def _varying(role: Role, column: str | None, series: Iterator[_Series]) -> list[Variable]:
    variables = []
    for level, values in series:
        is_observed = np.isfinite(values)
        ordered = np.sort(values[is_observed])
        if len(ordered) < 2 * MIN_ROWS or ordered[0] == ordered[-1]:
            continue
        is_switch = ordered[0] == 0 and ordered[-1] == 1 and ordered[np.searchsorted(ordered, 0, "right")] == 1
        label = level or ("1" if is_switch and role == "feature" else None)
        variables.append(Variable(role, column, label, values, is_observed, _scores(values, is_observed, ordered)))
    return variables


def _series_of(column: Column, levels: int) -> Iterator[_Series]:
    kind = value_type(column.type)
    if is_number(kind):
        yield None, readings(column)
    elif is_text(kind) or pa.types.is_boolean(kind):
        yield from _indicators(column, levels)


def _indicators(column: Column, levels: int) -> Iterator[_Series]:
    encoded = whole(column.cast(pa.large_string())).dictionary_encode()
    labels = encoded.dictionary
    is_observed = observed_flags(column)
    codes = to_numpy(encoded.indices, np.int32)
    counts = np.bincount(codes[is_observed], minlength=len(labels))
    commonest = np.argsort(-counts, kind="stable")
    nan_in_gaps = np.where(is_observed, np.float32(0), np.float32("nan"))
    # Of two labels, the rarer one says it all.
    for code in commonest[1:2] if np.count_nonzero(counts) == 2 else commonest[:levels]:
        if counts[code] >= MIN_ROWS:
            yield labels[code].as_py(), nan_in_gaps + (codes == code)


def _clock_series(time: Column) -> Iterator[_Series]:
    """Yield the time itself, each quarter of the day, and the weekend."""
    if is_number(time.type):
        yield None, readings(time)
    elif pa.types.is_timestamp(time.type) or pa.types.is_date(time.type):
        timestamps = time if pa.types.is_timestamp(time.type) else time.cast(pa.timestamp("s"))
        ticks = numbers(timestamps.cast(pa.int64()))
        yield None, ticks
        hour = numbers(pc.hour(timestamps))
        periods = {}
        for start in range(0, 24, _HOURS_PER_PERIOD):
            end = start + _HOURS_PER_PERIOD
            periods[f"from {start:02}:00 to {end:02}:00"] = (start <= hour) & (hour < end)
        periods["on a weekend"] = numbers(pc.day_of_week(timestamps)) >= _SATURDAY
        for level, within in periods.items():
            yield level, np.where(np.isnan(ticks), np.nan, within)


def _scores(values: Array, is_observed: Flags, ordered: Array) -> Array:
    clipped = len(ordered) // _CLIPPED_ONE_IN
    low = ordered[clipped]
    high = ordered[-1 - clipped]
    if low == high:  # nearly constant, so the rare other values are all there is to compare
        scores = (values > low).astype(np.float32) - (values < low)
    else:  # halved, since the width of the range may overflow
        scores = ((np.clip(values, low, high) / 2 - low / 2) / (high / 2 - low / 2)).astype(np.float32, copy=False)
    scores[~is_observed] = 0
    scores -= scores.sum() / len(ordered)
    scores *= is_observed
    return scores / np.sqrt(scores @ scores / len(ordered))
