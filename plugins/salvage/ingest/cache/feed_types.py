"""The forms of a feed's columns, from the evidence of all its files, so that it does not matter how rows were cut."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from salvage.core.grammar import VALUE, WORD
from salvage.ingest.cache.parts import Part
from salvage.ingest.read.evidence import ORDER_MATTERS, STATUS, Evidence, Form, join_columns
from salvage.ingest.read.infer_types import (
    FLOAT,
    OPPOSITES,
    TEXT,
    Ambiguous,
    infer_forms,
    narrow,
    proved_conventions,
    unlisted_words,
)
from salvage.ingest.results import Counts
from salvage.ingest.transform.long_columns import layout_of
from salvage.settings.reading import Reading
from salvage.settings.source import Source

NAMED_COLUMNS = 5


@dataclass
class Verdict:
    """What the feed says about one file."""

    fixed: dict[str, Form] = field(default_factory=dict)
    """The forms that differ from those that the file gave itself."""
    doubt: str = ""
    """Why the file cannot be read, if no other file settles it."""
    words: Counts = field(default_factory=dict)


def decide_feed(
    parts: Sequence[Part], source: Source, options: Reading, text: Collection[str]
) -> tuple[list[Verdict], list[str]]:
    """Return a verdict for each part, and notes on the cells that were taken for gaps."""
    verdicts = [Verdict() for _ in parts]
    notes = []
    aliases = {alias: name for name, rules in source.columns.items() for alias in rules.aliases}
    options = options.model_copy(update={"target": source.target})
    groups, disputed = _by_locale(parts)
    for places in groups:
        files = [parts[place].evidence for place in places]
        evidence = join_columns(({aliases.get(n, n): e for n, e in own.items()} for own in files) if aliases else files)
        decisions = infer_forms(evidence, options, _verbatim(source, evidence), disputed)
        forms = {name: TEXT if name in text else form for name, (form, _) in decisions.items()}
        # Where the feed settles nothing, as with different kinds of time, each file keeps its own form.
        unsettled = {name for name, (_, doubt) in decisions.items() if doubt and name not in text}
        worded = {name for name, form in forms.items() if form.kind in ("text", "mixed")}
        worded = {name for name in worded if unlisted_words(evidence[name])}
        for place in places:
            part = parts[place]
            verdict = verdicts[place]
            for name, seen in part.evidence.items():
                column = aliases.get(name, name)
                if column in unsettled:
                    is_disputed = disputed and isinstance(decisions[column][1], Ambiguous) and seen.some & ORDER_MATTERS
                    doubt = part.doubts.get(name, str(decisions[column][1]) if is_disputed else "")
                    verdict.doubt = verdict.doubt or doubt
                    continue
                if seen.words and column in worded:
                    verdict.words[name] = dict(seen.words)
                # A day of nothing but Bad looks like a dead sensor, but other files may show that Bad is a category.
                if seen.some & (VALUE | WORD) or (seen.some & STATUS and forms[column] == TEXT):
                    wanted = narrow(forms[column], seen)
                    if wanted != part.forms.get(name, FLOAT):
                        verdict.fixed[name] = wanted
        notes += _notes(forms, evidence)
    return verdicts, notes


def _by_locale(parts: Sequence[Part]) -> tuple[list[list[int]], set[str]]:
    """Group the places of the parts. They are one group unless some prove the opposite of others."""
    proved = [frozenset(proved_conventions(part.evidence)) for part in parts]
    disputed: set[str] = set()
    for pair in OPPOSITES:
        if len({own & pair for own in set(proved) if len(own & pair) == 1}) > 1:
            disputed |= pair
    groups = defaultdict(list)
    for place, own in enumerate(proved):
        groups[own & disputed].append(place)
    return list(groups.values()), disputed


def _verbatim(source: Source, evidence: dict[str, Evidence]) -> set[str]:
    """Return the columns whose words and codes mean something: a long table's values, and those that a filter lists."""
    names = set()
    for name, condition in source.filter.items():
        seen = evidence.get(name, Evidence())
        taken = {*(word for word, _ in seen.words), *(f"{code:.15g}" for code, _ in seen.codes)}
        if taken.intersection([*condition.one_of, *condition.none_of]):
            names.add(name)
    layout = layout_of(source, evidence)
    return names | {layout.value} if layout else names


def _notes(forms: dict[str, Form], evidence: dict[str, Evidence]) -> list[str]:
    taken = defaultdict(list)
    notes = []
    for name, form in forms.items():
        seen = evidence[name]
        for word, cells in seen.words if form.kind in ("float", "int") else ():
            taken[repr(word), "text: true"].append((name, cells))
        for code in form.codes:
            taken[f"{code:.15g}", f"keep: [{code:.15g}]"].append((name, dict(seen.codes)[code]))
        if len(seen.units) > 1 and seen.values > seen.word_cells:
            notes.append(
                f"{name!r} is text, since its numbers have different units: {', '.join(map(repr, seen.units))}"
            )
    for (marker, rule), columns in taken.items():
        names = [name for name, _ in columns]
        listed = ", ".join(map(repr, names[:NAMED_COLUMNS]))
        more = f" and {len(names) - NAMED_COLUMNS:,} more columns" if len(names) > NAMED_COLUMNS else ""
        notes.append(
            f"{marker} is read as missing in {sum(cells for _, cells in columns):,} cell(s) of {listed}{more}; "
            f"if it is a value, add columns: {{{json.dumps(names[0], ensure_ascii=False)}: {{{rule}}}}}"
        )
    return notes
