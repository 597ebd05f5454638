"""One file, as a plant exports it, becomes one typed table with real nulls.

Every file takes the same route: its format gives blocks of cells (`raw_table`), the cells give `evidence`, the evidence
gives each column's form (`infer_types`), and the forms turn the cells into values (`convert`).
"""

import csv
import errno
import logging
import re
import shutil
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from salvage.core.storage import Location
from salvage.errors import InputError
from salvage.ingest.discover.listing import printable
from salvage.ingest.read.convert import Converter
from salvage.ingest.read.delimited import LONG_CELL, open_delimited
from salvage.ingest.read.evidence import Evidence, Form, RulesByColumn
from salvage.ingest.read.infer_types import describe, unlisted_words
from salvage.ingest.read.json_lines import open_json_lines
from salvage.ingest.read.parquet import ParquetTable
from salvage.ingest.read.raw_table import TYPED, RawTable, distinct_names
from salvage.ingest.read.sheets import open_workbook
from salvage.ingest.read.steps import Steps, in_turns
from salvage.ingest.read.streams import Content
from salvage.ingest.results import Counts
from salvage.settings.reading import Reading

__all__ = ["VERSION", "FileReading", "clean", "parse", "parse_in_steps"]

VERSION = 3
"""Raised whenever a file would be read differently, so that parts made before are not used again."""
ROW_GROUP_CELLS = 16_000_000
LARGE_BYTES = 150_000_000
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_LINES = re.compile(rb'(//.*\n|```.*\n)?\{\s*["}]')
_NO_TABLE = re.compile(rb"\[\s*[{\[]|<[?!]|<html|<table|%PDF", re.IGNORECASE)
_DECODERS = {"pyarrow", "zipfile", "gzip", "_compression", "compression"}

log = logging.getLogger(__name__)


@dataclass
class FileReading:
    """How a file was read."""

    rows: int
    columns: list[str]
    how: str
    notes: list[str]
    markers: Counts
    """By column, the cells that each marker, stray word or gap code took."""
    renamed: dict[str, str]
    """By new name, the name in the file."""
    evidence: dict[str, Evidence]
    forms: dict[str, Form]
    doubts: dict[str, str]
    """By column, the refusal that is due unless other files settle how it is read."""
    table: pa.Table | None = None
    """The rows, if they were too few to be written to the part."""
    copied: bool = False
    """Whether the part is the file, byte for byte."""

    @property
    def words(self) -> Counts:
        """By column, the unlisted words that keep it from being numbers or dates, and their cells."""
        texts = {name: self.evidence[name] for name, form in self.forms.items() if form.kind in ("text", "mixed")}
        return {name: dict(seen.words) for name, seen in texts.items() if seen.words and unlisted_words(seen)}


def parse(file: Location, part: Location, options: Reading) -> FileReading:
    """Write `file` to `part` as typed Parquet."""
    return in_turns([parse_in_steps(file, part, RulesByColumn(options), fixed={}, constants={}, held_bytes=0)])[0]


def parse_in_steps(
    file: Location,
    part: Location,
    rules: RulesByColumn,
    *,
    fixed: Mapping[str, Form],
    constants: Mapping[str, pa.Scalar],
    held_bytes: int,
) -> Steps[FileReading]:
    """Like `parse`, for a file of a feed.

    `fixed` has forms that override the file's own, and `constants` are columns to add where the file lacks them. A
    table smaller than `held_bytes` is returned in the result instead of being written.
    """
    with _blaming(file):
        content = Content(file.open, rules.options)
        yield None
        reading = None
        if content.start.startswith(b"PAR1") and not content.packing:
            parquet = ParquetTable(file, rules)
            converter = Converter(parquet.raw(), rules, fixed)
            held_bytes = 0  # a record batch alone cannot hold dictionaries
            reading = _copy(parquet, part, fixed) if parquet.can_be_copied() and not constants else None
        else:
            converter = Converter(_open(content, rules.options), rules, fixed)
            yield None
            yield from converter.start()
        if reading is None:
            reading = _write(converter, file, part, constants, held_bytes)
    reading.how = ", ".join([*content.how, reading.how])
    reading.notes += content.notes
    if log.isEnabledFor(logging.INFO):
        how = "; ".join([reading.how, *reading.notes])
        log.info("Read %s: %d rows, %d columns; %s", printable(str(file)), reading.rows, len(reading.columns), how)
    return reading


def clean(table: pa.Table, options: Reading) -> tuple[pa.Table, FileReading]:
    """Clean a table in memory as a Parquet file is cleaned.

    >>> clean(pa.table({"flow": ["1.5", "Bad"]}), Reading())[0].to_pydict()
    {'flow': [1.5, None]}
    """
    names, renamed = distinct_names(table.column_names)
    raw = RawTable(lambda: [lambda _: table.rename_columns(names)], [], TYPED, renamed)
    converter = Converter(raw, RulesByColumn(options), {})
    [cleaned] = converter.tables()
    for doubt in converter.doubts.values():
        raise doubt
    return cleaned, _reading(converter, len(cleaned), cleaned.column_names)


def _open(content: Content, options: Reading) -> RawTable:
    if content.start.startswith(_WORKBOOK):
        return open_workbook(content, options)
    if content.start.startswith((b"PAR1", b"\x1f\x8b")):
        raise InputError("it is packed twice; unpack it first")
    start = content.start[:4096].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if _JSON_LINES.match(start):
        return open_json_lines(content, options)
    if _NO_TABLE.match(start):
        raise InputError("it is a JSON array, a web page or a document; export it as CSV, Excel, Parquet or JSON Lines")
    return open_delimited(content.lines, options)


def _copy(parquet: ParquetTable, part: Location, fixed: Mapping[str, Form]) -> FileReading | None:
    """Copy the file, unless converting it would change a cell or a type."""
    known = parquet.evidence_without_reading()
    others = [name for name in parquet.names if name not in known]
    raw = parquet.raw(others) if others else RawTable(lambda: [lambda _: pa.table({})], ["Parquet"], TYPED)
    converter = Converter(raw, parquet.rules, fixed)
    for _ in converter.tables():
        if converter.markers:
            return None
    if not converter.settled or not set(converter.forms.values()) <= {Form("stored"), Form("text")}:
        return None
    if parquet.file.is_local and part.is_local:
        shutil.copyfile(parquet.file.path, part.path)
    else:
        with parquet.file.open() as source, part.fs.open(part.path, "wb") as target:
            shutil.copyfileobj(source, target, 1 << 23)
    reading = _reading(converter, parquet.footer.num_rows, parquet.names)
    reading.evidence |= known
    reading.forms |= dict.fromkeys(known, Form("stored"))
    reading.copied = True
    return reading


def _write(
    converter: Converter, file: Location, part: Location, constants: Mapping[str, pa.Scalar], held_bytes: int
) -> FileReading:
    while True:
        tables = converter.tables()
        groups = _row_groups(map(partial(_with_constants, constants), tables) if constants else tables)
        first = next(groups)
        if not first.num_columns and converter.settled:
            raise InputError("it is empty; export it again")
        if converter.settled and first.get_total_buffer_size() < held_bytes:
            reading = _reading(converter, len(first), first.column_names)
            reading.table = first
            return reading
        names = first.column_names
        rows = 0
        with _writer(part, first.schema, file.fs.size(file.path) > LARGE_BYTES) as writer:
            groups = chain([first], groups)
            del first
            for table in groups:
                writer.write_table(table)
                rows += len(table)
                del table  # or it would be held while the next group is gathered
        if converter.settled:
            return _reading(converter, rows, names)


def _with_constants(constants: Mapping[str, pa.Scalar], table: pa.Table) -> pa.Table:
    for name, cell in constants.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(cell, len(table)))
    return table


def _writer(part: Location, schema: pa.Schema, is_large: bool) -> pq.ParquetWriter:
    # Compressing the readings of a large file would take as long as parsing them, which only a network repays.
    # Their statistics are left out with it.
    compressed = [column.name for column in schema if not (is_large and part.is_local and column.type == pa.float64())]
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
    waiting = []
    cells = 0
    for table in tables:
        waiting.append(table)
        cells += max(len(table) * table.num_columns, table.get_total_buffer_size() // 8)
        if cells >= ROW_GROUP_CELLS:
            yield pa.concat_tables(waiting)
            waiting = []
            cells = 0
    if waiting:
        yield pa.concat_tables(waiting) if len(waiting) > 1 else waiting[0]


def _reading(converter: Converter, rows: int, columns: list[str]) -> FileReading:
    zone = [f"times in {converter.options.timezone}"] if converter.options.timezone else []
    return FileReading(
        rows=rows,
        columns=columns,
        how=", ".join([*converter.raw.how, *describe(converter.forms, converter.evidence), *zone]),
        notes=list(converter.raw.notes),
        markers=converter.markers,
        renamed=converter.raw.renamed,
        evidence=converter.evidence,
        forms=converter.forms,
        doubts={name: str(doubt) for name, doubt in converter.doubts.items()},
    )


@contextmanager
def _blaming(file: Location) -> Iterator[None]:
    """Name the file in every refusal. Refuse a damaged file, but pass on a storage fault, which a retry may mend."""
    try:
        yield None
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    except csv.Error:
        raise InputError(f"{file}: {LONG_CELL}") from None
    except MemoryError:
        raise
    except Exception as error:
        cause = error.__context__
        if isinstance(cause, OSError) and not _is_damage(cause):
            raise cause from None  # zipfile reports a failed read as a bad archive
        if not _is_damage(error):
            raise
        why = str(error).partition("\n")[0][:120]
        raise InputError(f"{file}: it is cut short or damaged ({why}); copy or export it again") from None


def _is_damage(error: Exception) -> bool:
    # Decoders raise errors of every type, OSError too, so what counts is who raised it.
    number = getattr(error, "errno", None)
    if number:
        return bool(number == errno.EINVAL)  # a seek to before the start, as a bad zip directory asks for
    frames = traceback.walk_tb(error.__traceback__)
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames]
    return packages[-1] in _DECODERS and "fsspec" not in packages  # some filesystems are Arrow's, under fsspec
