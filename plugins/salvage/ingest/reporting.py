"""Gathering what each part's record says into the findings of the whole table."""

import json
from collections import Counter
from collections.abc import Sequence

from salvage.ingest.cache.parsing import Parsed
from salvage.ingest.cache.schema import changes
from salvage.ingest.results import Counts, Findings, IngestedFile, JoinMatch, Words, add_counts
from salvage.ingest.transform.table import CachedTable
from salvage.settings.source import Join, Labels
from salvage.wording import counted

MOST_WORDS = 10


def add_files(files: Sequence[Parsed], table: CachedTable, findings: Findings) -> None:
    layout = table.layout
    words: Counts = {}
    for file in files:
        version = file.version
        rows = file.part.file.rows
        findings.files.append(
            IngestedFile(
                name=file.name, fingerprint=version.fingerprint, rows=rows, how=file.part.how, cached=file.cached
            )
        )
    for part in table.parts:
        add_counts(findings.markers, {k: v for k, v in part.markers.items() if not layout or k == layout.value})
        add_counts(words, {} if layout else part.words)
    add_words(words, findings)
    findings.pivoted = layout is not None
    findings.schema_changes = changes([file.name for file in files], table.parts, table.schema)
    renamed = {new: old for file in files for new, old in file.part.renamed.items() if old.strip() not in ("", new)}
    findings.notes += [f"the column {old!r} is read as {new!r}" for new, old in renamed.items()]


def add_words(words: Counts, findings: Findings) -> None:
    for column, counts in words.items():
        commonest = dict(Counter(counts).most_common(MOST_WORDS))
        name, listed = (json.dumps(text, ensure_ascii=False) for text in (column, sorted(commonest)))
        line = f"columns: {{{name}: {{missing: {listed}}}}}"
        findings.words.append(Words(column=column, counts=commonest, line=line))


def add_feed(feed: Join | Labels, theirs: Findings, findings: Findings) -> None:
    """Add what was found in a joined source, or in the labels."""
    findings.files += theirs.files
    findings.skipped += theirs.skipped
    findings.waiting += theirs.waiting
    findings.stray_times += theirs.stray_times
    if isinstance(feed, Labels):
        findings.words += [words.model_copy(update={"line": f"labels: {{{words.line}}}"}) for words in theirs.words]
        return
    for words in theirs.words:
        line = f"join: [{{name: {feed.name}, {words.line}}}]"
        findings.words.append(Words(column=f"{feed.name}.{words.column}", counts=words.counts, line=line))
    add_counts(findings.markers, {f"{feed.name}.{name}": counts for name, counts in theirs.markers.items()})
    findings.notes += [f"join {feed.name}: {note}" for note in theirs.notes]
    findings.notes += [f"join {feed.name}: {n:,} row(s) left out ({cause})" for cause, n in theirs.dropped_rows.items()]


def add_match(match: JoinMatch, findings: Findings) -> None:
    if match.name == "labels":
        findings.labels = match
        used = match.keys - match.unmatched_keys
        labelled = counted(match.matched_rows, "row")
        findings.notes.append(f"{used:,} of {match.keys:,} results in {match.source} find a row; labelled: {labelled}")
    else:
        findings.joins.append(match)
