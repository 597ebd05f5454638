"""Whether the rows that a sub-set keeps are like the rows that it drops."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pydantic import Field

from salvage.core.records import Record
from salvage.core.tables import Column, Flags
from salvage.core.target import Task
from salvage.profile.association import ALPHA, Panel, Screen, screen
from salvage.profile.variables import Role, Variable
from salvage.wording import percent

# The usual thresholds for a standardized difference.
_SLIGHT = 0.1
_CLEAR = 0.2
_STRONG = 0.5

_LISTED = 10
_CANDIDATES = 20  # significant-looking differences that get an exact test, beside the largest ones
_MAX_DIGITS = 12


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
    """Whether it is both beyond chance and at least slight."""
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
    features: list[Difference] = Field(default_factory=list)
    """Those that matter first, then by size."""


def compare_rows(
    sample: pa.Table,
    features: Sequence[str],
    kept: Flags,
    time: Column | None = None,
    target: Column | None = None,
    task: Task | None = None,
) -> Bias:
    """Compare the kept rows with the dropped ones, in whatever both have values for.

    The rows must be in time order, one machine after another. `task` says whether a target of numbers holds classes;
    by default its values decide.

    Example:
        >>> compare_rows(pa.table({"flow": [1.0, 2.0]}), ["flow"], np.array([True, True])).summary
        'It keeps all 2 rows examined, so it is as typical as the source.'
    """
    return bias_of(Panel(sample, features, time, target, task), kept)


def bias_of(panel: Panel, kept: Flags) -> Bias:
    rows = len(panel.sample)
    kept_rows = int(kept.sum())
    if kept_rows == rows:
        summary = f"It keeps all {rows:,} rows examined, so it is as typical as the source."
        return Bias(summary=summary, rows=rows, kept_rows=kept_rows)
    variables = panel.variables if kept_rows else []
    tests = screen(~kept[None], panel) if variables else None
    if tests is None or not tests.testable.any():
        summary = f"It keeps {kept_rows:,} of the {rows:,} rows examined, which leaves too little to compare."
        return Bias(summary=summary, rows=rows, kept_rows=kept_rows)

    in_target = _differences(tests, "target")
    in_time = _differences(tests, "time")
    in_features = _differences(tests, "feature")
    compared = {variables[position].column for position in np.flatnonzero(tests.testable[0])} - {None}
    return Bias(
        effect=max((abs(difference.effect) for difference in in_target + in_features if difference.matters), default=0),
        summary=_summarize(in_target[:1] + in_features[:1] + in_time[:1], len(compared), len(panel.features)),
        rows=rows,
        kept_rows=kept_rows,
        features_compared=len(compared),
        target=in_target[0] if in_target else None,
        time=in_time[0] if in_time else None,
        features=in_features[:_LISTED],
    )


def _differences(tests: Screen, role: Role) -> list[Difference]:
    """Return the leading difference of each column in this role, those that matter first."""
    kept = ~tests.row_sets[0]
    positions = [i for i in np.flatnonzero(tests.testable[0]).tolist() if tests.variables[i].role == role]
    if not positions:
        return []
    effects = {position: _effect(kept, tests.variables[position]) for position in positions}
    largest = sorted(positions, key=lambda position: -abs(effects[position]))
    # Long outages give large effects by chance, which must not crowd out the significant ones.
    largest_z_by_chance = np.sqrt(2 * np.log(tests.bonferroni[role]))
    promising = [position for position in largest if tests.z[0, position] > largest_z_by_chance + 1]
    differences = [
        _difference(kept, tests.variables[position], effects[position], tests.p_value(0, position))
        for position in dict.fromkeys(promising[:_CANDIDATES] + largest[:_LISTED])
    ]
    leading: dict[str | None, Difference] = {}
    for difference in sorted(differences, key=lambda difference: (not difference.matters, -abs(difference.effect))):
        leading.setdefault(difference.column, difference)
    return list(leading.values())


def _effect(kept: Flags, variable: Variable) -> float:
    """Measure against all rows, not the dropped ones: however odd a few dropped rows are, the rest stay typical."""
    if variable.level is None:
        return float(variable.scores @ kept / np.count_nonzero(kept & variable.observed))
    is_level = variable.values == 1
    overall_share = np.count_nonzero(is_level) / np.count_nonzero(variable.observed)
    kept_share = np.count_nonzero(kept & is_level) / np.count_nonzero(kept & variable.observed)
    return float(2 * (np.arcsin(np.sqrt(kept_share)) - np.arcsin(np.sqrt(overall_share))))


def _difference(kept: Flags, variable: Variable, effect: float, p_value: float) -> Difference:
    values = variable.values[variable.observed].astype(float)
    kept = kept[variable.observed]
    if variable.is_trend:
        values = values > values.min() / 2 + values.max() / 2
    scale = float(np.abs(values).max())  # so that no sum overflows
    scaled = values / scale
    kept_mean = scaled[kept].mean() * scale
    dropped_mean = scaled[~kept].mean() * scale
    sentence = _describe(variable, kept_mean, dropped_mean)
    return Difference(
        role=variable.role,
        column=variable.column,
        level=variable.level,
        kept=kept_mean,
        dropped=dropped_mean,
        overall=scaled.mean() * scale,
        effect=effect,
        p_value=p_value,
        matters=p_value < ALPHA and abs(effect) >= _SLIGHT,
        sentence=f"{sentence[0].upper()}{sentence[1:]}.",
    )


def _describe(variable: Variable, kept: float, dropped: float) -> str:
    if variable.level is None and not variable.is_trend:
        kept_text, dropped_text = _format_apart(kept, dropped)
        return f"{variable.name} averages {kept_text} in kept rows and {dropped_text} in dropped rows"
    shares = f"{percent(kept)} of kept rows and {percent(dropped)} of dropped rows"
    if variable.role == "time":
        return f"{shares} lie {variable.level or 'in the later half of the period'}"
    return f"{variable.name} is {variable.level!r} in {shares}"


def _format_apart(first: float, second: float) -> list[str]:
    """Write both numbers with one digit more than it takes to tell them apart."""
    digits = next((n for n in range(2, _MAX_DIGITS) if f"{first:.{n}g}" != f"{second:.{n}g}"), 2) + 1
    rounded = [float(f"{number:.{digits}g}") for number in (first, second)]
    return [f"{number:,.{_MAX_DIGITS}g}" for number in rounded]


def _summarize(leading: list[Difference], compared: int, features: int) -> str:
    mattering = [difference for difference in leading if difference.matters]
    sizes = [abs(difference.effect) for difference in mattering if difference.role != "time"]
    largest = max(leading, key=lambda difference: (difference.role != "time", abs(difference.effect)))
    if sizes:
        sentences = [f"Its rows differ {_degree(max(sizes))} from the source as a whole."]
        sentences += [difference.sentence for difference in mattering]
    elif mattering:
        sentences = ["Its rows are spread unevenly over time, but show no other bias.", mattering[0].sentence]
    elif abs(largest.effect) >= _CLEAR:
        sentences = ["No bias is proven, though few rows or long outages leave room for one.", largest.sentence]
    else:
        sentences = ["Its rows are typical of the source, as far as they can be compared."]
    if compared < features:
        sentences.append(f"{compared:,} of {features:,} features could be compared.")
    return " ".join(sentences)


def _degree(effect: float) -> str:
    if effect < _CLEAR:
        return "slightly"
    return "clearly" if effect < _STRONG else "strongly"
