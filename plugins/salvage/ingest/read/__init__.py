"""One file, as a plant exports it, becomes one typed table with real nulls.

Every file takes the same route: its format gives blocks of cells (`raw_table`), the cells give `evidence`, the evidence
gives each column's form (`infer_types`), and the forms turn the cells into values (`convert`).
"""

import csv
import errno
import re
import traceback

import pyarrow as pa

from salvage.core.storage import Location
from salvage.errors import InputError
from salvage.ingest.read.convert import Converter, FileReading
from salvage.ingest.read.delimited import LONG_CELL, open_delimited
from salvage.ingest.read.evidence import RulesByColumn
from salvage.ingest.read.json_lines import open_json_lines
from salvage.ingest.read.parquet import ParquetTable
from salvage.ingest.read.raw_table import TYPED, RawTable, distinct_names
from salvage.ingest.read.sheets import open_workbook
from salvage.ingest.read.streams import Content
from salvage.settings.reading import Reading

__all__ = ["VERSION", "Converter", "FileReading", "as_refusal", "clean", "open_table"]

VERSION = 4
"""Raised whenever a file would be read differently, so that parts made before are not used again."""
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_LINES = re.compile(rb'(//.*\n|```.*\n)?\{\s*["}]')
_NO_TABLE = re.compile(rb"\[\s*[{\[]|<[?!]|<html|<table|%PDF", re.IGNORECASE)
_DECODERS = {"pyarrow", "zipfile", "gzip", "_compression", "compression"}


def open_table(file: Location, options: Reading) -> RawTable:
    """Tell the format by the content, and find the table in it."""
    content = Content(file.open, options)
    start = content.start[:4096].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if content.start.startswith(b"PAR1") and not content.packing:
        return ParquetTable(file, options)
    if content.start.startswith((b"PAR1", b"\x1f\x8b")):
        raise InputError("it is packed twice; unpack it first")
    if content.start.startswith(_WORKBOOK):
        table = open_workbook(content, options)
    elif _JSON_LINES.match(start):
        table = open_json_lines(content, options)
    elif _NO_TABLE.match(start):
        raise InputError("it is a JSON array, a web page or a document; export it as CSV, Excel, Parquet or JSON Lines")
    else:
        table = open_delimited(content.lines, options)
    table.content = content
    return table


def clean(table: pa.Table, options: Reading) -> tuple[pa.Table, FileReading]:
    """Clean a table in memory as a Parquet file is cleaned.

    >>> clean(pa.table({"flow": ["1.5", "Bad"]}), Reading())[0].to_pydict()
    {'flow': [1.5, None]}
    """
    names, renamed = distinct_names(table.column_names)
    raw = RawTable(lambda: [lambda _: table.rename_columns(names)], [], TYPED, renamed)
    cleaned, reading = Converter(raw, RulesByColumn(options), {}).convert(pa.concat_tables)
    for doubt in reading.doubts.values():
        raise InputError(doubt)
    return cleaned, reading


def as_refusal(error: Exception) -> InputError:
    """Return the refusal for an error in reading a file. Raise a storage fault, which a retry may mend, or a bug."""
    if isinstance(error, InputError):
        return error
    if isinstance(error, csv.Error):
        return InputError(LONG_CELL)
    cause = error.__context__
    if isinstance(cause, OSError) and not _is_damage(cause):
        raise cause from None  # zipfile reports a failed read as a bad archive
    if isinstance(error, MemoryError) or not _is_damage(error):
        raise error
    why = str(error).partition("\n")[0][:120]
    return InputError(f"it is cut short or damaged ({why}); copy or export it again")


def _is_damage(error: Exception) -> bool:
    # Decoders raise errors of every type, OSError too, so what counts is who raised it.
    number = getattr(error, "errno", None)
    if number:
        return bool(number == errno.EINVAL)  # a seek to before the start, as a bad zip directory asks for
    frames = traceback.walk_tb(error.__traceback__)
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames]
    return packages[-1] in _DECODERS and "fsspec" not in packages  # some filesystems are Arrow's, under fsspec
