"""Gathering what each part's record says into the findings of the whole table."""

import json
from collections import Counter
from collections.abc import Sequence

from salvage.ingest.cache.parsing import Parsed
from salvage.ingest.cache.parts import Part
from salvage.ingest.cache.schema import changes
from salvage.ingest.results import Counts, Findings, IngestedFile, JoinMatch, Words, add_counts
from salvage.ingest.transform.table import CachedTable
from salvage.wording import counted

MOST_WORDS = 10


def add_files(files: Sequence[Parsed], table: CachedTable, findings: Findings) -> None:
    for file in files:
        part = file.part
        found: dict = {"fingerprint": file.version.fingerprint, "rows": part.file.rows, "how": part.how}
        findings.files.append(IngestedFile(name=file.name, cached=file.cached, **found))
    add_cells(table.parts, findings)
    if table.layout:  # the pivot finds each tag's words, and keeps no other column
        findings.markers = {name: counts for name, counts in findings.markers.items() if name == table.layout.value}
        findings.words = []
    findings.pivoted = table.layout is not None
    findings.schema_changes = changes([file.name for file in files], table.parts, table.schema) if files[1:] else []
    renamed = {new: old for file in files for new, old in file.part.renamed.items() if old.strip() not in ("", new)}
    findings.notes += [f"the column {old!r} is read as {new!r}" for new, old in renamed.items()]


def add_cells(parts: Sequence[Part], findings: Findings) -> None:
    """Add up the markers and words of these parts."""
    words: Counts = {}
    for part in parts:
        add_counts(findings.markers, part.markers)
        add_counts(words, part.words)
    for column, counts in words.items():
        commonest = dict(Counter(counts).most_common(MOST_WORDS))
        name, listed = (json.dumps(text, ensure_ascii=False) for text in (column, sorted(commonest)))
        findings.words.append(
            Words(column=column, counts=commonest, line=f"columns: {{{name}: {{missing: {listed}}}}}")
        )


def add_feed(match: JoinMatch, theirs: Findings, findings: Findings) -> None:
    """Add what was found in a joined source, or in the labels, and how well it matched."""
    findings.files += theirs.files
    findings.skipped += theirs.skipped
    findings.waiting += theirs.waiting
    findings.stray_times += theirs.stray_times
    name = match.name
    if name == "labels":
        findings.labels = match
        findings.words += [words.model_copy(update={"line": f"labels: {{{words.line}}}"}) for words in theirs.words]
        used = f"{match.keys - match.unmatched_keys:,} of {match.keys:,} results in {match.source}"
        findings.notes.append(f"{used} find a row; labelled: {counted(match.matched_rows, 'row')}")
        return
    findings.joins.append(match)
    for words in theirs.words:
        line = f"join: [{{name: {name}, {words.line}}}]"
        findings.words.append(Words(column=f"{name}.{words.column}", counts=words.counts, line=line))
    add_counts(findings.markers, {f"{name}.{column}": counts for column, counts in theirs.markers.items()})
    findings.notes += [f"join {name}: {note}" for note in theirs.notes]
    findings.notes += [
        f"join {name}: {rows:,} row(s) left out ({cause})" for cause, rows in theirs.dropped_rows.items()
    ]
