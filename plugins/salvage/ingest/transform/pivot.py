"""Readings as a grid takes them: the columns of a wide table, or the tags of a long one, with bad ones blanked."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import Column, Flags, observed_flags, with_nulls
from salvage.ingest.read import clean
from salvage.ingest.results import Counts, add_counts
from salvage.ingest.transform.columns import OUT_OF_RANGE, Rows, out_of_range
from salvage.ingest.transform.long_columns import Layout
from salvage.ingest.transform.rules import range_of
from salvage.settings.reading import Reading
from salvage.settings.source import Source

BAD_QUALITY = "bad quality"
WORD = "word "
"""Starts the markers that count a tag's words among numbers."""


@dataclass(frozen=True)
class Readings:
    """Sensors that are read in the same rows of the input."""

    rows: Rows
    values: dict[str, Column]
    is_reading: dict[str, Flags]
    """For held sensors: which cells were read. A bad reading is one too, and so ends a hold."""


def wide_readings(table: pa.Table, source: Source, counted: Flags, counts: Counts) -> Iterator[Readings]:
    """Rules take the readings themselves, since a mean would hide a bad one, and a hold would spread it."""
    values = {name: _in_range(name, table[name], source, counted, counts) for name in table.column_names}
    is_reading = {name: observed_flags(table[name]) for name in values if source.hold_of(name)}
    yield Readings(np.arange(len(table)), values, is_reading)


def long_readings(
    table: pa.Table, layout: Layout, source: Source, counted: Flags, counts: Counts
) -> Iterator[Readings]:
    """Yield each tag's readings, in a type of its own."""
    tags = table[layout.tag].combine_chunks().dictionary_encode()
    codes = tags.indices.to_numpy().astype(np.uint16)  # NumPy sorts 16-bit codes by radix
    order = np.argsort(codes, kind="stable")
    values = table[layout.value].combine_chunks()
    is_bad = np.zeros(len(table), bool)
    if layout.quality:
        flags = pc.utf8_lower(pc.utf8_trim_whitespace(table[layout.quality].cast(pa.string())))
        is_bad = ~np.asarray(pc.is_in(flags, pa.array([flag.lower() for flag in layout.good], pa.string())))
        values = pc.if_else(is_bad, None, values)
    for name, rows in zip(tags.dictionary.to_pylist(), np.split(order, np.cumsum(np.bincount(codes))), strict=False):
        rules = {name: source.columns[name]} if name in source.columns else {}
        options = Reading(missing=source.missing, columns=rules, decimal=source.decimal, target=source.target)
        given = pa.table({name: values.take(rows)})
        cleaned, reading = clean(given, options)
        if (reading.markers or reading.words) and not counted[rows].all():
            reading = clean(given.filter(counted[rows]), options)[1]
        add_counts(counts, reading.markers)
        add_counts(counts, {name: {WORD + word: cells for word, cells in reading.words.get(name, {}).items()}})
        add_counts(counts, {name: {BAD_QUALITY: int(np.count_nonzero(is_bad[rows] & counted[rows]))}})
        cells = _in_range(name, cleaned[0], source, counted[rows], counts)
        yield Readings(rows, {name: cells}, {name: np.ones(len(rows), bool)})


def _in_range(name: str, column: Column, source: Source, counted: Flags, counts: Counts) -> Column:
    limits = range_of(source, pa.field(name, column.type))
    if not limits:
        return column
    beyond = out_of_range(column, limits, source.decimal)
    add_counts(counts, {name: {OUT_OF_RANGE: int(np.count_nonzero(beyond & counted))}})
    return pc.if_else(beyond, None, with_nulls(column))
