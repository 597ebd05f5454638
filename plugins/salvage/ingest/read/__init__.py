"""One file, as a plant exports it, becomes one typed Parquet part with real nulls."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq

from salvage.core.grammar import parse_numbers, parse_times
from salvage.core.records import Record
from salvage.core.storage import Location
from salvage.errors import InputError
from salvage.ingest.discover.listing import printable
from salvage.ingest.read import delimited, json_lines, names, parquet, sheets, together
from salvage.ingest.read.convert import Converter
from salvage.ingest.read.damage import blaming
from salvage.ingest.read.infer_types import AmbiguousDates, describe
from salvage.ingest.read.source import Source, block_of
from salvage.ingest.read.streams import Content
from salvage.settings.reading import Reading

__all__ = [
    "VERSION",
    "AmbiguousDates",
    "FileReading",
    "clean",
    "parse",
    "parse_numbers",
    "parse_times",
    "parse_together",
]

VERSION = 2
"""Raised whenever a file would be read differently, so that parts made before are not used again."""
ROW_GROUP_CELLS = 16_000_000
_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_JSON_LINES = re.compile(rb'(//.*\n|```.*\n)?\{\s*["}]')

log = logging.getLogger(__name__)


class FileReading(Record):
    rows: int
    columns: list[str]
    how: str
    markers: dict[str, dict[str, int]]
    """By column, the cells that each marker took."""
    words: dict[str, dict[str, int]]
    """By column, the unlisted words that keep it from being numbers, and their cells."""
    renamed: dict[str, str]
    """By new name, the name in the file."""
    day_first: bool | None = None
    """The order of day and month, where the file's own dates prove it."""
    copied: bool = False
    """Whether the part is the file, byte for byte."""


def parse(file: Location, part: Location, options: Reading) -> FileReading:
    with blaming(file):
        content = Content(file.open, options, file.fs.size(file.path))
        if content.start.startswith(b"PAR1") and not content.packing:
            reading = _parse_parquet(file, part, options)
        else:
            reading = _reading(_write(_source(content, options), part, options), content.how)
    log.info("Read %s: %d rows, %d columns; %s", printable(str(file)), reading.rows, len(reading.columns), reading.how)
    return reading


def parse_together(name: str, contents: Iterator[bytes], options: Reading) -> tuple[pa.Table, FileReading, list[int]]:
    """Small delimited files as one table, and the rows of each. If they are refused, each may still be readable."""
    with blaming(name):
        first = Content.of_bytes(next(contents), options)
        if first.start.startswith((b"PAR1", *_WORKBOOK)) or _JSON_LINES.match(_opening(first)):
            raise InputError("it is no delimited text")
        table, converter, rows = together.convert(first, contents, options)
    reading = _reading(converter, first.how)
    log.info("Read %s and %d more: %d rows, %d columns; %s", name, len(rows) - 1, *table.shape, reading.how)
    return table, reading, rows


def clean(table: pa.Table, options: Reading) -> tuple[pa.Table, FileReading]:
    """Clean a table in memory as a Parquet file is cleaned."""
    chosen, renamed = names.distinct(table.column_names)
    converter = Converter(Source(lambda: [block_of(table.rename_columns(chosen))], [], renamed, typed=True), options)
    [cleaned] = converter.tables()
    return cleaned, _reading(converter, [])


def _source(content: Content, options: Reading) -> Source:
    if content.start.startswith(_WORKBOOK):
        return sheets.source(content, options)
    if content.start.startswith((b"PAR1", b"\x1f\x8b")):
        raise InputError("it is packed twice; unpack it first")
    if _JSON_LINES.match(start := _opening(content)):
        return json_lines.source(content, options)
    if re.match(rb"\[\s*[{\[]|<[?!]|<html|<table|%PDF", start, re.IGNORECASE):
        raise InputError("it is a JSON array, a web page or a document; export it as CSV, Excel, Parquet or JSON Lines")
    return delimited.find(content.lines, options, content.size * (4 if content.packing else 1))[1]


def _opening(content: Content) -> bytes:
    return content.start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")


def _parse_parquet(file: Location, part: Location, options: Reading) -> FileReading:
    whole, suspects, footer = parquet.sources(file, options)
    if suspects is not None:
        converter = Converter(suspects, options)
        if not any(converter.changed_any() for _ in converter.tables()) and converter.settled:
            parquet.copy(file, part)
            found = {"rows": footer.num_rows, "columns": footer.schema.to_arrow_schema().names, "copied": True}
            return _reading(converter, []).model_copy(update=found)
    return _reading(_write(whole, part, options), [])


def _write(source: Source, part: Location, options: Reading) -> Converter:
    converter = Converter(source, options)
    while not converter.settled:
        with ExitStack() as stack:
            writer = None
            for table in _row_groups(converter.tables()):
                writer = writer or stack.enter_context(_writer(part, table.schema, source.large))
                writer.write_table(table)
    if not any(converter.forms.values()):
        raise InputError("it is empty; export it again")
    return converter


def _writer(part: Location, schema: pa.Schema, large: bool) -> pq.ParquetWriter:
    # Compressing the readings of a large file would take as long as parsing them, which only a network repays.
    # Their statistics are left out with it.
    compressed = [column.name for column in schema if not (large and part.is_local and column.type == pa.float64())]
    return pq.ParquetWriter(
        part.path,
        schema,
        filesystem=None if part.is_local else part.fs,
        use_dictionary=[column.name for column in schema if column.type == pa.string()],
        compression=dict.fromkeys(compressed, "snappy") or "none",
        write_statistics=compressed,
        write_batch_size=1 << 14,
    )


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting, cells = [], 0
    for table in tables:
        waiting.append(table)
        cells += max(len(table) * table.num_columns, table.get_total_buffer_size() // 8)
        if cells >= ROW_GROUP_CELLS:
            yield pa.concat_tables(waiting)
            waiting, cells = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def _reading(converter: Converter, how: list[str]) -> FileReading:
    zone = [f"times in {converter.options.timezone}"] if converter.options.timezone else []
    return FileReading(
        rows=converter.rows,
        columns=[name for name, form in converter.forms.items() if form],
        how=", ".join([*how, *converter.source.how, *describe(converter.forms, converter.evidence), *zone]),
        markers={name: dict(tally.markers) for name, tally in converter.tallies.items() if tally.markers},
        words={name: words for name, tally in converter.tallies.items() if (words := tally.unlisted())},
        renamed=converter.source.renamed,
        day_first=converter.conventions.day_first if converter.options.day_first is None else None,
    )
