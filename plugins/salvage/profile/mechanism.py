"""Why data is missing: whether gaps go with other readings, the time or the target."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field

from salvage.core.records import Record
from salvage.core.tables import Column, Flags, observed_flags
from salvage.core.target import Task
from salvage.profile.association import ALPHA, Panel, Screen, screen
from salvage.profile.little import LittleTest, little_test
from salvage.profile.variables import MIN_ROWS, Role, Variable
from salvage.wording import percent

_LISTED = 10
_MAX_PATTERNS = 500  # the screen's time grows with patterns times variables
_FEATURE_CANDIDATES = 30  # pairs that get an exact test; the target and the time get as many as are listed
_LITTLE_SHARE = 0.2  # of the false-alarm rate goes to Little's test, where it has a p-value
# Little's test assumes independent rows. It is left out above this variance inflation: overall, and for one pattern.
_MAX_MEAN_INFLATION = 1.1
_MAX_PATTERN_INFLATION = 1.5
_FEW_OUTAGES = 10

_CAVEAT = (
    "No test can tell whether gaps also depend on the unseen readings themselves, as when a sensor cuts out above its "
    "range (MAR against MNAR): that takes knowledge of the plant."
)


class Relation(Record):
    columns: list[str]
    """Columns with the same gaps."""
    role: Role
    other: str | None
    """The feature that the gaps go with. None for the target and the time."""
    level: str | None
    effect: float
    """The other's mean in the gaps minus its mean elsewhere, in standard deviations."""
    missing_when_high: float
    """The share of gaps in the rows of the level, or where the other is above its mean."""
    missing_when_low: float
    p_value: float
    """Corrected for the number of tests."""
    sentence: str


class Mechanism(Record):
    verdict: Literal["related", "no_evidence", "untestable", "no_gaps"]
    """`related` rejects that the gaps are completely at random (MCAR)."""
    summary: str
    caveat: str | None = None
    p_value: float | None = None
    rows: int
    columns_tested: int = 0
    relations: list[Relation] = Field(default_factory=list)
    """Those beyond chance, the most significant first."""
    little: LittleTest


class _GapPatterns(NamedTuple):
    columns: list[list[str]]
    """For each pattern that is worth testing, the columns that have it."""
    gaps: Flags
    has_any_gap: bool


def explain_gaps(
    sample: pa.Table,
    features: Sequence[str],
    time: Column | None = None,
    target: Column | None = None,
    task: Task | None = None,
) -> Mechanism:
    """Test whether the features' gaps go with any feature, the time or the target.

    The rows must be in time order, one machine after another. `task` says whether a target of numbers holds classes;
    by default its values decide.

    Example:
        >>> explain_gaps(pa.table({"flow": [1.0, 2.0, 3.0]}), ["flow"]).verdict
        'no_gaps'
    """
    return mechanism_of(Panel(sample, features, time, target, task))


def mechanism_of(panel: Panel) -> Mechanism:
    sample = panel.sample
    features = panel.features
    examined = panel.examined
    patterns = _gap_patterns(sample, examined)
    variables = panel.variables if patterns.columns else []
    tests = screen(patterns.gaps, panel) if variables else None
    if tests is None or not tests.testable.any():
        return _untested(len(sample), patterns.has_any_gap)

    little = _little_test_if_valid(tests)
    pair_share = 1 if little.p_value is None else 1 - _LITTLE_SHARE
    p_values = {pair: min(1, tests.p_value(*pair) / pair_share) for pair in _candidates(tests)}
    p_value = min(*p_values.values(), 1 if little.p_value is None else little.p_value / _LITTLE_SHARE)
    relations = [
        _relation(patterns.columns[pattern], patterns.gaps[pattern], variables[position], pair_p_value)
        for (pattern, position), pair_p_value in sorted(p_values.items(), key=lambda entry: entry[1])
        if pair_p_value < ALPHA
    ]

    tested = np.flatnonzero(tests.testable.any(axis=1))
    columns_tested = sum(len(patterns.columns[pattern]) for pattern in tested)
    summary = _summarize_related(relations) if p_value < ALPHA else _summarize_unrelated(patterns.gaps[tested])
    if _MAX_PATTERNS <= columns_tested < len(features) or len(examined) < len(features):
        summary += f" The gaps of {columns_tested:,} of {len(features):,} features were tested."
    return Mechanism(
        verdict="related" if p_value < ALPHA else "no_evidence",
        summary=summary,
        caveat=_CAVEAT,
        p_value=p_value,
        rows=len(sample),
        columns_tested=columns_tested,
        relations=relations[:_LISTED],
        little=little,
    )


def _untested(rows: int, has_any_gap: bool) -> Mechanism:
    reason = "there are too few gaps, or too few values beside them" if has_any_gap else "no gaps were found"
    return Mechanism(
        verdict="untestable" if has_any_gap else "no_gaps",
        summary=f"Why data is missing was not tested: in the {rows:,} rows examined, {reason}.",
        rows=rows,
        little=LittleTest(reason=reason),
    )


def _gap_patterns(sample: pa.Table, features: list[str]) -> _GapPatterns:
    """Group the columns by identical gaps. Those nearest to half missing come first, as they have the most to test."""
    by_flags = defaultdict(list)
    for name in features:
        by_flags[np.asarray(observed_flags(sample[name]), bool).tobytes()].append(name)
    columns = list(by_flags.values())
    gaps = ~np.frombuffer(b"".join(by_flags), bool).reshape(len(columns), len(sample))
    missing = np.count_nonzero(gaps, axis=1)
    smaller_side = np.minimum(missing, len(sample) - missing)
    chosen = [i for i in np.argsort(-smaller_side, kind="stable")[:_MAX_PATTERNS] if smaller_side[i] >= MIN_ROWS]
    return _GapPatterns([columns[i] for i in chosen], gaps[chosen], bool(missing.any()))


def _candidates(tests: Screen) -> list[tuple[int, int]]:
    """Return (pattern, variable) pairs: in each role, the most promising patterns, each with its best variable."""
    roles = np.array([variable.role for variable in tests.variables])
    pairs = []
    for role in tests.bonferroni:
        z = np.where(tests.testable & (roles == role), tests.z, -1)
        best_z = z.max(axis=1)
        promising = np.argsort(-best_z, kind="stable")[: _FEATURE_CANDIDATES if role == "feature" else _LISTED]
        pairs += [(int(pattern), int(z[pattern].argmax())) for pattern in promising if best_z[pattern] >= 0]
    return pairs


def _little_test_if_valid(tests: Screen) -> LittleTest:
    if tests.is_interleaved:
        return LittleTest(reason="it assumes independent rows, but here several rows share a time")
    positions = [i for i, variable in enumerate(tests.variables) if variable.level is None and variable.role != "time"]
    inflation = tests.inflation[:, positions]
    if positions and (inflation.mean() > _MAX_MEAN_INFLATION or inflation.mean(axis=1).max() > _MAX_PATTERN_INFLATION):
        return LittleTest(reason="it assumes independent rows, but here the gaps come in runs and the readings drift")
    return little_test([tests.variables[position] for position in positions])


def _relation(columns: list[str], gaps: Flags, other: Variable, p_value: float) -> Relation:
    gaps = gaps[other.observed]
    scores = other.scores[other.observed]
    when_high = gaps[scores > 0].mean()
    when_low = gaps[scores <= 0].mean()
    high_rows, low_rows = _describe_sides(other)
    subject = f"{columns[0]!r} is" if len(columns) == 1 else f"{columns[0]!r} and {len(columns) - 1:,} more are"
    shares = f"{percent(when_high)} of {high_rows}, against {percent(when_low)} of {low_rows}"
    return Relation(
        columns=columns,
        role=other.role,
        other=other.column,
        level=other.level,
        effect=scores[gaps].mean() - scores[~gaps].mean(),
        missing_when_high=when_high,
        missing_when_low=when_low,
        p_value=p_value,
        sentence=f"{subject} missing in {shares}.",
    )


def _describe_sides(variable: Variable) -> tuple[str, str]:
    """Return the words for the rows where a variable is high, and for the others."""
    if variable.is_trend:
        return "the later rows", "the earlier ones"
    if variable.level is None:
        return f"the rows where {variable.name} is above its average", "those where it is below"
    if variable.role == "time":
        return f"the rows {variable.level}", "the others"
    return f"the rows where {variable.name} is {variable.level!r}", "the others"


def _summarize_related(relations: list[Relation]) -> str:
    if not relations:
        return "The gaps are not random: rows with different gaps read differently, though no one column stands out."
    summary = f"The gaps are not random, so complete rows may not be typical. {relations[0].sentence}"
    if relations[0].role != "target" and any(relation.role == "target" for relation in relations):
        summary += " Some gaps go with the target, too."
    return summary


def _summarize_unrelated(gaps: Flags) -> str:
    summary = "Nothing that was recorded goes with the gaps more than chance would have it."
    outage_counts = np.count_nonzero(gaps[:, 1:] & ~gaps[:, :-1], axis=1) + gaps[:, 0]
    if np.median(outage_counts) < _FEW_OUTAGES:
        return f"{summary} That is weak evidence: most of the columns tested have fewer than {_FEW_OUTAGES} outages."
    return summary
