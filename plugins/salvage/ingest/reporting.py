"""Gathering what each part's record says into the findings of the whole table."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from salvage.ingest.cache.parsing import Parsed
from salvage.ingest.cache.parts import Cache, Part
from salvage.ingest.cache.schema import changes, sensor_columns, text_columns
from salvage.ingest.results import Counts, Findings, IngestedFile, Words, add_counts
from salvage.ingest.transform.columns import numbers
from salvage.ingest.transform.long_columns import Layout

MOST_WORDS = 10


def _one_of_each_batch(parts: Sequence[Part]) -> Iterable[Part]:
    """The members of a batch each carry the counts of all."""
    return {part.file.path: part for part in parts}.values()


def add_files(files: Sequence[Parsed], schema: pa.Schema, layout: Layout | None, findings: Findings) -> None:
    for file in files:
        part, fingerprint = file.part, file.version.fingerprint
        findings.files.append(
            IngestedFile(name=file.name, fingerprint=fingerprint, rows=part.file.rows, how=part.how, cached=file.cached)
        )
    for part in _one_of_each_batch([file.part for file in files]):
        add_counts(findings.markers, {k: v for k, v in part.markers.items() if not layout or k == layout.value})
    findings.schema_changes = changes([file.name for file in files], [file.part for file in files], schema)
    renamed = {new: old for file in files for new, old in file.part.renamed.items() if old.strip() not in ("", new)}
    findings.notes += [f"the column {old!r} is read as {new!r}" for new, old in renamed.items()]


def add_words(cache: Cache, parts: Sequence[Part], findings: Findings) -> None:
    words: Counts = {}
    mixed = text_columns(parts) & sensor_columns(parts)
    for part in _one_of_each_batch(parts):
        add_counts(words, part.words)
    for part in parts if mixed else ():
        # A file in which a sensor shows nothing but a word cannot know that this is no category.
        for name in sorted((mixed & text_columns([part])).difference(part.words)):
            cells = cache.table(pa.schema({name: pa.string()}), [part]).read()[0].drop_null()
            add_counts(words, {name: Counter(cells.filter(np.isnan(numbers(cells))).to_pylist())})
    for column, counts in words.items():
        counts = dict(Counter(counts).most_common(MOST_WORDS))
        name, listed = (json.dumps(text, ensure_ascii=False) for text in (column, sorted(counts)))
        findings.words.append(Words(column=column, counts=counts, line=f"columns: {{{name}: {{missing: {listed}}}}}"))


def add_labels(labels: Findings, findings: Findings) -> None:
    findings.files += labels.files
    findings.skipped += labels.skipped
    findings.waiting += labels.waiting
    findings.words += [words.model_copy(update={"line": f"labels: {{{words.line}}}"}) for words in labels.words]
