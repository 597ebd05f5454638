"""Whether a set of rows (a column's gaps, a sub-set) differs from the other rows by more than chance.

Plant rows are not independent: gaps come in runs and sensors drift, so one outage of a thousand rows is one piece of
evidence, not a thousand. Every test here widens its variance to what the two series would give if they were slid
against each other in time.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.tables import Column, Flags, is_number, is_text, observed, value_type

ALPHA = 0.05
"""The chance of any false alarm in one result, over all of its tests."""
FEWEST_ROWS = 5
"""On each side of a comparison."""
MOST_FEATURES = 2_000
_MOST_LEVELS = 10
_LEVEL_BUDGET = 500
_BLOCKS = 48

Role = Literal["feature", "target", "time"]
Floats = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Variable:
    role: Role
    column: str | None
    level: str | None
    """With a level, the values are 1 in the rows of that category and 0 in the others."""
    values: Floats
    seen: Flags
    scores: Floats
    """The values with outliers pulled in, at mean 0 and standard deviation 1; 0 where unseen."""

    @property
    def is_trend(self) -> bool:
        return self.role == "time" and self.level is None

    @property
    def name(self) -> str:
        return repr(self.column) if self.role == "feature" else f"the {self.role}"


def numbers(column: Column) -> Floats:
    """Floats that are not finite where the cell is missing."""
    exact = column if pa.types.is_float32(column.type) else column.cast(pa.float64(), safe=False)
    return exact.to_numpy(zero_copy_only=False)


def spread_evenly(names: Sequence[str], limit: int = MOST_FEATURES) -> list[str]:
    return [names[i] for i in np.linspace(0, len(names) - 1, min(limit, len(names))).round().astype(int)]


def variables(sample: pa.Table, features: Sequence[str], time: Column | None, target: Column | None) -> list[Variable]:
    """What rows can be compared in: numbers, common categories, and the clock. Constants are left out."""
    series: list[tuple[Role, str | None, str | None, Floats]] = []
    if target is not None:
        is_class = is_number(target.type) and _has_few_whole_values(numbers(target))
        series += [("target", None, *each) for each in _series(target, _MOST_LEVELS, is_class)]
    if time is not None:
        series += [("time", None, *each) for each in _clock(time)]
    columns = {name: sample[name] for name in features}
    categorical = sum(not is_number(column.type) for column in columns.values())
    levels = min(_MOST_LEVELS, max(2, _LEVEL_BUDGET // max(1, categorical)))
    series += [("feature", name, *each) for name, column in columns.items() for each in _series(column, levels)]
    found = []
    for role, name, level, values in series:
        seen = np.isfinite(values)
        ordered = np.sort(values[seen])
        if len(ordered) >= 2 * FEWEST_ROWS and ordered[0] < ordered[-1]:
            is_switch = ordered[0] == 0 and ordered[-1] == 1 and ordered[np.searchsorted(ordered, 0, "right")] == 1
            label = level or ("1" if is_switch and role == "feature" else None)
            found.append(Variable(role, name, label, values, seen, _scores(values, seen, ordered)))
    return found


def _has_few_whole_values(values: Floats) -> bool:
    distinct = np.unique(values[np.isfinite(values)])
    return len(distinct) <= _MOST_LEVELS and bool((distinct % 1 == 0).all())


def _series(column: Column, levels: int, is_class: bool = False) -> Iterator[tuple[str | None, Floats]]:
    kind = value_type(column.type)
    if is_number(kind) and not is_class:
        yield None, numbers(column)
    elif is_class or is_text(kind) or pa.types.is_boolean(kind):
        text, present = column.cast(pa.large_string()), observed(column)
        labels, counts = pc.value_counts(text.filter(present)).flatten()
        codes = numbers(pc.index_in(text, labels))
        commonest = np.argsort(-counts.to_numpy(), kind="stable")
        for code in commonest[1:] if len(labels) == 2 else commonest[:levels]:  # of two, one says it all
            if counts[code].as_py() >= FEWEST_ROWS:
                yield labels[code].as_py(), np.where(np.isnan(codes), np.float32("nan"), codes == code)


def _clock(time: Column) -> Iterator[tuple[str | None, Floats]]:
    if is_number(time.type):
        yield None, numbers(time)
    elif pa.types.is_timestamp(time.type) or pa.types.is_date(time.type):
        stamps = time if pa.types.is_timestamp(time.type) else time.cast(pa.timestamp("s"))
        ticks, hour, day = map(numbers, (stamps.cast(pa.int64()), pc.hour(stamps), pc.day_of_week(stamps)))
        yield None, ticks
        periods = {f"from {h:02}:00 to {h + 6:02}:00": hour // 6 == h // 6 for h in range(0, 24, 6)}
        for level, within in (periods | {"on a weekend": day >= 5}).items():
            yield level, np.where(np.isnan(ticks), np.nan, within)


def _scores(values: Floats, seen: Flags, ordered: Floats) -> Floats:
    low, high = ordered[len(ordered) // 100], ordered[-1 - len(ordered) // 100]
    if low == high:  # nearly constant, so the rare other values are all there is to compare
        unit = (values > low).astype(np.float32) - (values < low)
    else:  # halved, since the width of the range may overflow
        unit = ((np.clip(values, low, high) / 2 - low / 2) / (high / 2 - low / 2)).astype(np.float32, copy=False)
    unit[~seen] = 0
    unit -= unit.sum() / len(ordered)
    unit *= seen
    return unit / np.sqrt(unit @ unit / len(ordered))


@dataclass(frozen=True)
class Screen:
    """A quick test of every set of rows against every variable. Each array has the shape (sets, variables)."""

    sets: Flags
    variables: list[Variable]
    testable: Flags
    z: Floats
    """The evidence, as a normal deviate. It only picks the pairs that are worth a `p_value`."""
    inflation: Floats
    """How many rows count as one independent row."""
    tests: dict[Role, int]
    """What a p-value is multiplied by. Target, time and features get equal parts of the false-alarm rate."""

    @cached_property
    def times(self) -> Floats:
        return next((each.values for each in self.variables if each.is_trend), np.arange(float(self.sets.shape[1])))

    @cached_property
    def is_interleaved(self) -> bool:
        """Rows that share a time come from several machines, whose outages and drifts hide among each other's rows."""
        return bool(np.mean(self.times[1:] == self.times[:-1]) > 0.01)

    def p_value(self, which: int, place: int) -> float:
        """The test of one pair on just the rows where the variable is seen, corrected for the number of tests."""
        variable = self.variables[place]
        flags, scores = self.sets[which][variable.seen], variable.scores[variable.seen]
        share = float(flags.mean())
        centred = flags - np.float32(share)
        # A plant-wide outage recurs in each machine's rows, and shows as one only in the order of time.
        times = self.times[variable.seen]
        orders: list[Any] = [
            slice(None),
            *([np.argsort(times, kind="stable")] if (times[1:] < times[:-1]).any() else []),
        ]
        inflation = max(
            _run_inflation(flags[by]) if variable.is_trend else _inflation(centred[None, by], scores[None, by]).item()
            for by in orders
        )
        z = _z(float(centred @ scores), share, len(flags), float(scores**2 @ scores) / len(flags), inflation)
        if self.is_interleaved:
            z = min(z, _blocked_z(centred * scores))
        return min(1.0, math.erfc(z / math.sqrt(2)) * self.tests[variable.role])


def screen(sets: Flags, found: list[Variable]) -> Screen:
    """`sets` flags the gaps or dropped rows, in the shape (sets, rows), and `found` is not empty."""
    scores = np.stack([variable.scores for variable in found])
    seen = np.stack([variable.seen for variable in found], dtype=np.float32)
    flags = sets.astype(np.float32)
    rows, inside, sums = seen.sum(axis=1), flags @ seen.T, flags @ scores.T
    testable = np.minimum(inside, rows - inside) >= FEWEST_ROWS
    flags -= flags.mean(axis=1, keepdims=True)
    inflation = _inflation(flags, scores)
    tests: Counter[Role] = Counter()
    for place, (variable, count) in enumerate(zip(found, testable.sum(axis=0).tolist(), strict=True)):
        tests[variable.role] += count
        if variable.is_trend:
            inflation[:, place] = [_run_inflation(each) for each in sets]
    skew = np.einsum("ij,ij,ij->i", scores, scores, scores) / rows
    z = _z(sums, np.where(testable, inside / rows, 0.5), rows, skew, inflation)
    return Screen(sets, found, testable, z * testable, inflation, {role: n * len(+tests) for role, n in tests.items()})


def _z(total: Any, share: Any, rows: Any, skew: Any, inflation: Any) -> Any:
    """The sum of the scores in a share of the rows, as the size of a normal deviate that is as unlikely."""
    spread, independent_rows = np.sqrt(share * (1 - share)), rows / inflation
    z = total / (spread * np.sqrt(rows * inflation))
    # Rare gaps meet a rare class by luck far more often than the normal curve says. Bennett's tail allows for it.
    lean = np.maximum(z * skew * (1 - 2 * share) / spread * np.sqrt(1 / independent_rows), 0.01)
    squared = 2 * (z / lean) ** 2 * ((1 + lean) * np.log1p(lean) - lean)
    # A correlation cannot pass 1, so among few independent rows a high one is rarer than the normal curve says.
    explained = np.minimum(squared / independent_rows, 0.99)
    return np.sqrt(np.maximum(squared, (1 - independent_rows) * np.log1p(-explained)))


def _inflation(first: Floats, second: Floats) -> Floats:
    """The variance of the product of two centred series over all circular shifts, over that of shuffled rows."""
    step = 1 << max(0, first.shape[1].bit_length() - 4)
    length = -(-first.shape[1] // step) * step  # a length with small factors transforms quickly
    # Bands of half an octave: with single frequencies, nightly gaps could never be tied to a daily cycle.
    bands = np.unique((2 ** np.arange(0, math.log2(length // 2), 0.5)).astype(int))
    widths = np.diff(bands, append=length // 2 + 1).astype(np.float32)

    def power(series: Floats) -> Floats:
        blocks = np.array_split(series, -(-series.size // 250_000))
        energy = np.vstack([np.add.reduceat(np.abs(np.fft.rfft(b, length)) ** 2, bands, axis=1) for b in blocks])
        return energy / np.maximum(energy.sum(axis=1, keepdims=True), 1e-30)

    return np.maximum(power(first) * (length // 2 / widths) @ power(second).T, 1)


def _run_inflation(gaps: Flags) -> float:
    """Time cannot be slid against itself, so against it the runs of gaps are taken to fall at random places."""
    lengths = np.diff(np.flatnonzero(np.diff(gaps, prepend=False, append=False)))[::2]
    share = float(gaps.mean())
    return max(1.0, int(lengths @ lengths) / max(1, int(lengths.sum())) * (1 - share) - share)


def _blocked_z(products: Floats) -> float:
    """How well blocks of rows agree on a sign, whatever goes on within each."""
    sums = np.array([block.sum() for block in np.array_split(products, _BLOCKS)])
    offsets = sums - sums.mean()
    spill = max(0, offsets[1:] @ offsets[:-1])  # an outage that spans two blocks is not two pieces of evidence
    return float(abs(sums.sum()) / max(np.sqrt(sums @ sums + 2 * spill), 1e-30))
