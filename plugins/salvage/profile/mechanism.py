"""Why data is missing: whether gaps go with other readings, the time or the target."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from salvage.core.records import Record
from salvage.core.tables import Column, Flags, observed
from salvage.profile.association import ALPHA, FEWEST_ROWS, Role, Screen, Variable, screen, spread_evenly, variables
from salvage.profile.little import LittleTest, little_test
from salvage.wording import percent

LISTED = 10
_MOST_PATTERNS = 500
_CANDIDATES = 30
_LITTLE_SHARE = 0.2
"""The part of the false-alarm rate that goes to Little's test, where it has a p-value."""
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
    relations: list[Relation] = []  # noqa: RUF012
    """Those beyond chance, the best attested first."""
    little: LittleTest


def explain_gaps(
    sample: pa.Table, features: Sequence[str], time: Column | None = None, target: Column | None = None
) -> Mechanism:
    """Test the gaps of the features. The rows are in time order, one machine after another."""
    examined = spread_evenly(features)
    names, gaps, has_gaps = _gap_patterns(sample, examined)
    found = variables(sample, examined, time, target) if names else []
    if not found or not (tests := screen(gaps, found)).testable.any():
        reason = "there are too few gaps, or too few values beside them" if has_gaps else "no gaps were found"
        return Mechanism(
            verdict="untestable" if has_gaps else "no_gaps",
            summary=f"Why data is missing was not tested: in the {len(sample):,} rows examined, {reason}.",
            rows=len(sample),
            little=LittleTest(reason=reason),
        )
    little = _little(tests)
    share = 1 if little.p_value is None else 1 - _LITTLE_SHARE
    p_values = {pair: min(1, tests.p_value(*pair) / share) for pair in _candidates(tests)}
    p_value = min(*p_values.values(), 1 if little.p_value is None else little.p_value / _LITTLE_SHARE)
    strongest: dict[tuple[int, Role], Relation] = {}
    for which, place in sorted(p_values, key=p_values.__getitem__):
        if p_values[which, place] < ALPHA and (which, found[place].role) not in strongest:
            relation = _relation(names[which], gaps[which], found[place], p_values[which, place])
            strongest[which, relation.role] = relation
    relations, tested = list(strongest.values()), np.flatnonzero(tests.testable.any(axis=1))
    summary = _related(relations) if p_value < ALPHA else _unrelated(gaps[tested])
    columns_tested = sum(len(names[which]) for which in tested)
    if len(features) > columns_tested >= _MOST_PATTERNS or len(examined) < len(features):
        summary += f" The gaps of {columns_tested:,} of {len(features):,} features were tested."
    return Mechanism(
        verdict="related" if p_value < ALPHA else "no_evidence",
        summary=summary,
        caveat=_CAVEAT,
        p_value=p_value,
        rows=len(sample),
        columns_tested=columns_tested,
        relations=relations[:LISTED],
        little=little,
    )


def _gap_patterns(sample: pa.Table, features: list[str]) -> tuple[list[list[str]], Flags, bool]:
    """Columns gathered by identical gaps, those with the most to test first; their gaps; whether there is any gap."""
    alike = defaultdict(list)
    for name in features:
        alike[np.asarray(observed(sample[name]), bool).tobytes()].append(name)
    gaps = ~np.frombuffer(b"".join(alike), bool).reshape(len(alike), len(sample))
    missing, names = np.count_nonzero(gaps, axis=1), list(alike.values())
    fewer = np.minimum(missing, len(sample) - missing)
    chosen = [i for i in np.argsort(-fewer, kind="stable")[:_MOST_PATTERNS] if fewer[i] >= FEWEST_ROWS]
    return [names[i] for i in chosen], gaps[chosen], bool(missing.any())


def _candidates(tests: Screen) -> list[tuple[int, int]]:
    """For each pattern of gaps, the likeliest feature, class and time; and of those the likeliest in each role."""
    roles = np.array([variable.role for variable in tests.variables])
    pairs = []
    for role in tests.tests:
        z = np.where(tests.testable & (roles == role), tests.z, -1)
        best = z.max(axis=1)
        likeliest = np.argsort(-best, kind="stable")[: _CANDIDATES if role == "feature" else LISTED]
        pairs += [(int(which), int(z[which].argmax())) for which in likeliest if best[which] >= 0]
    return pairs


def _little(tests: Screen) -> LittleTest:
    places = [i for i, each in enumerate(tests.variables) if each.level is None and each.role != "time"]
    inflation = tests.inflation[:, places]
    if tests.is_interleaved:
        return LittleTest(reason="it assumes independent rows, but here several rows share a time")
    if places and (inflation.mean() > 1.1 or inflation.mean(axis=1).max() > 1.5):
        return LittleTest(reason="it assumes independent rows, but here the gaps come in runs and the readings drift")
    return little_test([tests.variables[place] for place in places])


def _relation(columns: list[str], gaps: Flags, other: Variable, p_value: float) -> Relation:
    gaps, scores = gaps[other.seen], other.scores[other.seen]
    high, low = gaps[scores > 0].mean(), gaps[scores <= 0].mean()
    if other.is_trend:
        where, otherwise = "the later rows", "the earlier ones"
    elif other.level is None:
        where, otherwise = f"the rows where {other.name} is above its average", "those where it is below"
    else:
        where = f"the rows {other.level}" if other.role == "time" else f"the rows where {other.name} is {other.level!r}"
        otherwise = "the others"
    subject = f"{columns[0]!r} is" if len(columns) == 1 else f"{columns[0]!r} and {len(columns) - 1:,} more are"
    return Relation(
        columns=columns,
        role=other.role,
        other=other.column,
        level=other.level,
        effect=scores[gaps].mean() - scores[~gaps].mean(),
        missing_when_high=high,
        missing_when_low=low,
        p_value=p_value,
        sentence=f"{subject} missing in {percent(high)} of {where}, against {percent(low)} of {otherwise}.",
    )


def _related(relations: list[Relation]) -> str:
    if not relations:
        return "The gaps are not random: rows with different gaps read differently, though no one column stands out."
    on_target = any(relation.role == "target" for relation in relations[1:]) and relations[0].role != "target"
    also = " Some gaps go with the target, too." if on_target else ""
    return f"The gaps are not random, so complete rows may not be typical. {relations[0].sentence}{also}"


def _unrelated(gaps: Flags) -> str:
    summary = "Nothing that was recorded goes with the gaps more than chance would have it."
    outages = np.count_nonzero(gaps[:, 1:] > gaps[:, :-1], axis=1) + gaps[:, 0]
    if np.median(outages) < _FEW_OUTAGES:
        return f"{summary} That is weak evidence: most of the columns tested have fewer than {_FEW_OUTAGES} outages."
    return summary
