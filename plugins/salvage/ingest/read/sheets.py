"""The sheets of a workbook. Each is spelled as CSV, so that its table is found the same way."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import partial
from html import unescape
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from salvage.errors import InputError, unknown_name
from salvage.ingest.read.delimited import open_delimited
from salvage.ingest.read.raw_table import NO_COMMAS, NO_THOUSANDS, RESPELLED, Block, RawTable
from salvage.ingest.read.streams import Content
from salvage.settings.reading import Reading

MAX_WORKBOOK_BYTES = 1 << 30
"""Unpacked. A workbook cannot be streamed."""
MAX_SPARSE_CELLS = 10_000_000
"""In the rectangle of a sheet that has less than a byte for each."""
NOTES_SHARE = 0.1
"""A sheet with other names than the largest is a cover or notes, if it is smaller than this share of it."""
_TOO_LARGE = f"the workbook unpacks to more than {MAX_WORKBOOK_BYTES >> 30} GB; export it as CSV"
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d{1,7})"[^>/]*+><(?!/)')
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def open_workbook(content: Content, options: Reading) -> RawTable:
    """Open the named sheet, or else the largest and all others that have most of its columns."""
    sheets = [sheet for sheet in _load(content, options.sheet) if sheet.height]
    sizes = {sheet.name: sheet.height * sheet.width for sheet in sheets}
    if not sheets:
        raise InputError("it is empty; export it again")
    largest = max(sheets, key=lambda sheet: (sheet.height > 1 and sheet.width > 1, sizes[sheet.name]))
    main = _open_sheet(largest, options)
    tables = {}
    notes = []
    for sheet in sheets:
        try:
            table = main if sheet is largest else _open_sheet(sheet, options)
        except InputError:
            table = None
        names = _names(table) if table else set()
        shared = names & _names(main)
        is_large = min(sheet.height, sheet.width) > 1 and sizes[sheet.name] > NOTES_SHARE * sizes[largest.name]
        if table and (table is main or len(shared) * 2 > max(len(names), len(_names(main)))):
            tables[sheet.name] = table
        elif is_large or len(shared) > 1:
            raise InputError(f"it has different tables on several sheets; set sheet to one of {list(sizes)[:20]}")
        else:
            notes.append(f"the small sheet {sheet.name!r} has other columns, and is left out")

    def blocks() -> Iterator[Block]:
        for table in tables.values():
            yield from table.blocks()
            notes.extend(note for note in table.notes if note not in notes)

    how = [f"sheet {' and '.join(map(repr, tables))}", *main.how]
    unnamed = set().union(*(table.unnamed for table in tables.values()))
    return RawTable(blocks, how, RESPELLED | NO_COMMAS, main.renamed, unnamed, notes=notes)


def _names(table: RawTable) -> set[str]:
    return table.sample.keys() - table.unnamed


def _load(content: Content, wanted: str | None) -> list[CalamineSheet]:
    packed = io.BytesIO()
    for chunk in content.chunks(1 << 24):
        packed.write(chunk)
        if packed.tell() > MAX_WORKBOOK_BYTES:
            raise InputError(_TOO_LARGE)
    archive = zipfile.ZipFile(io.BytesIO(packed.getvalue())) if content.start.startswith(b"PK") else None
    if archive and sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
        raise InputError(_TOO_LARGE)
    packed.seek(0)
    try:
        with CalamineWorkbook.from_filelike(packed) as book:
            if wanted is not None and wanted not in book.sheet_names:
                raise InputError(f"sheet: {unknown_name('sheet', wanted, book.sheet_names)}")
            shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            names = [wanted] if wanted else [s.name for s in book.sheets_metadata if (s.typ, s.visible) == shown]
            for name in names if archive else ():
                _check_extent(archive, name)  # type: ignore[arg-type]
            return [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except CalamineError as error:
        raise InputError(f"it cannot be read as a workbook ({error}); save it again, or as CSV") from None


def _attributes(archive: zipfile.ZipFile, member: str, key: str, value: str) -> dict[str, str]:
    """Map one attribute of an XML file's elements to another."""
    text = archive.read(member).decode(errors="replace") if member in archive.namelist() else ""
    elements = (dict(re.findall(r'(\w+)="([^"]*)"', element)) for element in text.split("<"))
    return {unescape(element[key]): element[value] for element in elements if key in element and value in element}


def _check_extent(archive: zipfile.ZipFile, name: str) -> None:
    """calamine takes 32 bytes for each cell of a sheet's rectangle, filled or not, before it tells the size."""
    relation = _attributes(archive, "xl/workbook.xml", "name", "id").get(name, "")
    target = _attributes(archive, "xl/_rels/workbook.xml.rels", "Id", "Target").get(relation, "")
    for member in archive.infolist():
        if not (member.filename.startswith("xl/worksheets/") and member.filename.endswith(target.lstrip("/"))):
            continue
        last = b""
        rows = 0
        with archive.open(member) as stream:
            while chunk := stream.read(1 << 22):
                cells = _FILLED_CELL.findall(chunk) or [(b"", b"0")]
                last = max({last, *(letters for letters, _ in cells)}, key=lambda letters: (len(letters), letters))
                rows = max(rows, int(cells[-1][1]))
        width = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(last)))
        if rows * width > max(MAX_SPARSE_CELLS, member.file_size):
            raise InputError(
                f"the sheet {name!r} is nearly empty, but reaches to {last.decode()}{rows}; "
                "delete the stray cells, or set sheet to another"
            )


def _open_sheet(sheet: CalamineSheet, options: Reading) -> RawTable:
    written = io.StringIO()
    decimal = options.decimal or "."
    rows = (
        [cell if cell == "" else spell(cell, decimal) for cell in row] for row in sheet.iter_rows(preserve_errors=True)
    )
    csv.writer(written, delimiter="\t").writerows(rows)
    return open_delimited(partial(_lines, written.getvalue().replace("\0", "").encode()), options, is_sheet=True)


def _lines(text: bytes, size: int) -> Iterator[bytes]:
    stream = io.BytesIO(text)
    while block := stream.read(size) + stream.readline():
        yield block


def spell(cell: Any, decimal: str) -> str:
    """Return a typed value as text that reads back as that value, and as no other."""
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 2**53:
            return str(int(cell))
        text = repr(cell)
        return (text + NO_THOUSANDS if text[-4:-3] == "." and _LIKE_THOUSANDS.fullmatch(text) else text).replace(
            ".", decimal
        )
    if isinstance(cell, datetime | date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(cell)
