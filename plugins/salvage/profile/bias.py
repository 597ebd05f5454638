"""Whether the rows that a sub-set keeps are like the rows that it drops."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from salvage.core.records import Record
from salvage.core.tables import Column, Flags
from salvage.profile.association import ALPHA, Role, Screen, Variable, screen, spread_evenly, variables
from salvage.wording import percent

MEANINGFUL = 0.1
"""The smallest effect that counts, as is usual for a standardized difference."""
LISTED = 10
_CANDIDATES = 20


class Difference(Record):
    role: Role
    column: str | None
    """None for the target and the time."""
    level: str | None
    kept: float
    """The mean in the kept rows, or the share of the level. For the time itself, the share in the later half."""
    dropped: float
    overall: float
    effect: float
    """How far the kept rows are from all rows: in standard deviations, or Cohen's h for shares."""
    p_value: float
    """Of kept against dropped rows, corrected for the number of tests."""
    matters: bool
    """Both beyond chance and meaningful."""
    sentence: str


class Bias(Record):
    effect: float = 0
    """The size of the largest effect in target or features that matters."""
    summary: str
    rows: int
    kept_rows: int
    features_compared: int = 0
    target: Difference | None = None
    time: Difference | None = None
    features: list[Difference] = []  # noqa: RUF012
    """Those that matter first, then by size."""


def compare_rows(
    sample: pa.Table, features: Sequence[str], kept: Flags, time: Column | None = None, target: Column | None = None
) -> Bias:
    """Compare in whatever both sides have values for. The rows are in time order, one machine after another."""
    rows, kept_rows = len(sample), int(kept.sum())
    found = variables(sample, spread_evenly(features), time, target) if 0 < kept_rows < rows else []
    if not found or not (tests := screen(~kept[None], found)).testable.any():
        summary = f"It keeps {kept_rows:,} of the {rows:,} rows examined, which leaves too little to compare."
        complete = f"It keeps all {rows:,} rows examined, so it is as typical as the source."
        return Bias(summary=complete if kept_rows == rows else summary, rows=rows, kept_rows=kept_rows)
    on_target, on_time, on_features = (_differences(tests, role) for role in ("target", "time", "feature"))
    compared = {each.column for each, testable in zip(found, tests.testable[0], strict=True) if testable} - {None}
    return Bias(
        effect=max((abs(each.effect) for each in on_target + on_features if each.matters), default=0),
        summary=_summary(on_target[:1] + on_features[:1] + on_time[:1], len(compared), len(features)),
        rows=rows,
        kept_rows=kept_rows,
        features_compared=len(compared),
        target=next(iter(on_target), None),
        time=next(iter(on_time), None),
        features=on_features[:LISTED],
    )


def _differences(tests: Screen, role: Role) -> list[Difference]:
    """The leading difference of each column, those that matter first."""
    kept, z = ~tests.sets[0], tests.z[0]
    places = [place for place in np.flatnonzero(tests.testable[0]).tolist() if tests.variables[place].role == role]
    effects = {place: _effect(kept, tests.variables[place]) for place in places}
    largest = sorted(places, key=lambda place: -abs(effects[place]))
    # Long outages give large effects by chance, which must not crowd out the well attested ones.
    promising = [place for place in largest if z[place] > np.sqrt(2 * np.log(tests.tests[role])) + 1]
    differences = [
        _difference(kept, tests.variables[place], effects[place], tests.p_value(0, place))
        for place in dict.fromkeys(promising[:_CANDIDATES] + largest[:LISTED])
    ]
    leading: dict[str | None, Difference] = {}
    for each in sorted(differences, key=lambda each: (not each.matters, -abs(each.effect))):
        leading.setdefault(each.column, each)
    return list(leading.values())


def _effect(kept: Flags, variable: Variable) -> float:
    # Against all rows, not the dropped ones: however odd a handful of dropped rows is, the rest stay typical.
    if variable.level is None:
        return float(variable.scores @ kept / np.count_nonzero(kept & variable.seen))
    shares = [variable.values[rows].mean(dtype=float) for rows in (variable.seen, kept & variable.seen)]
    return float(2 * np.diff(np.arcsin(np.sqrt(shares)))[0])


def _difference(kept: Flags, variable: Variable, effect: float, p_value: float) -> Difference:
    values, kept = variable.values[variable.seen].astype(float), kept[variable.seen]
    if variable.is_trend:
        values = values > values.min() / 2 + values.max() / 2
    scale = float(np.abs(values).max())  # so that no sum overflows
    inside, outside, overall = ((part / scale).mean() * scale for part in (values[kept], values[~kept], values))
    if variable.level is None and not variable.is_trend:
        sentence = "{} averages {} in kept rows and {} in dropped rows".format(variable.name, *_apart(inside, outside))
    elif variable.role == "time":
        when = variable.level or "in the later half of the period"
        sentence = f"{percent(inside)} of kept rows and {percent(outside)} of dropped rows lie {when}"
    else:
        shares = f"{percent(inside)} of kept rows and {percent(outside)} of dropped rows"
        sentence = f"{variable.name} is {variable.level!r} in {shares}"
    return Difference(
        role=variable.role,
        column=variable.column,
        level=variable.level,
        kept=inside,
        dropped=outside,
        overall=overall,
        effect=effect,
        p_value=p_value,
        matters=p_value < ALPHA and abs(effect) >= MEANINGFUL,
        sentence=f"{sentence[0].upper()}{sentence[1:]}.",
    )


def _apart(first: float, second: float) -> list[str]:
    """Both numbers, with enough digits to show their difference."""
    digits = next((n for n in range(2, 12) if f"{first:.{n}g}" != f"{second:.{n}g}"), 2) + 1
    return [f"{float(f'{number:.{digits}g}'):,.12g}" for number in (first, second)]


def _summary(leading: list[Difference], compared: int, features: int) -> str:
    mattering = [each for each in leading if each.matters]
    largest = max(leading, key=lambda each: (each.role != "time", abs(each.effect)))
    if sizes := [abs(each.effect) for each in mattering if each.role != "time"]:
        degree = "slightly" if max(sizes) < 0.2 else "clearly" if max(sizes) < 0.5 else "strongly"
        words = [f"Its rows differ {degree} from the source as a whole.", *(each.sentence for each in mattering)]
    elif mattering:
        words = ["Its rows are spread unevenly over time, but show no other bias.", mattering[0].sentence]
    elif abs(largest.effect) >= 2 * MEANINGFUL:
        words = ["No bias is proven, though few rows or long outages leave room for one.", largest.sentence]
    else:
        words = ["Its rows are typical of the source, as far as they can be compared."]
    if compared < features:
        words.append(f"{compared:,} of {features:,} features could be compared.")
    return " ".join(words)
