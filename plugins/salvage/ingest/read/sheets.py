"""A sheet of a workbook. It is spelled as CSV, so that titles, units, totals and markers are found the same way."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import reduce
from operator import itemgetter
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from salvage.errors import InputError, unknown_name
from salvage.ingest.read import delimited, limits
from salvage.ingest.read.source import Source
from salvage.ingest.read.streams import Content
from salvage.settings.reading import Reading

_TOO_LARGE = f"the workbook unpacks to more than {limits.WORKBOOK_BYTES >> 30} GB; export it as CSV"
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d{1,7})"[^>/]*+><(?!/)')
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def source(content: Content, options: Reading) -> Source:
    packed = io.BytesIO()
    for chunk in content.chunks(1 << 24):
        if packed.write(chunk) and packed.tell() > limits.WORKBOOK_BYTES:
            raise InputError(_TOO_LARGE)
    if content.start.startswith(b"PK"):
        with zipfile.ZipFile(packed) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_BYTES:
                raise InputError(_TOO_LARGE)
            for member in archive.infolist():
                if member.filename.startswith("xl/worksheets/"):
                    _check_extent(archive, member)
    packed.seek(0)
    try:
        with CalamineWorkbook.from_filelike(packed) as book:
            chosen = _choose(book, options.sheet)
            text = _spell(chosen, options.decimal or ".")
    except CalamineError as error:
        raise InputError(f"it cannot be read as a workbook ({error}); save it again, or as CSV") from None

    def lines(size: int) -> Iterator[bytes]:
        stream = io.BytesIO(text)
        while block := stream.read(size) + stream.readline():
            yield block

    _, found = delimited.find(lines, options, delimiter="\t")
    found.how.insert(0, f"sheet {chosen.name!r}")
    return found


def _check_extent(archive: zipfile.ZipFile, sheet: zipfile.ZipInfo) -> None:
    """calamine takes 32 bytes for each cell of a sheet's rectangle, filled or not, before it tells the size."""
    last, rows = b"", 0
    with archive.open(sheet) as stream:
        while chunk := stream.read(1 << 22):
            if cells := _FILLED_CELL.findall(chunk):
                last = max({last, *map(itemgetter(0), cells)}, key=lambda letters: (len(letters), letters))
                rows = max(rows, int(cells[-1][1]))
    if rows * reduce(lambda number, letter: number * 26 + letter - 64, last, 0) > max(
        limits.SHEET_CELLS, sheet.file_size
    ):
        raise InputError(f"a sheet is nearly empty, but reaches to {last.decode()}{rows}; delete the stray cells")


def _choose(book: CalamineWorkbook, wanted: str | None) -> CalamineSheet:
    """The named sheet, or the one that holds the data: notes and covers are a tenth of its size at most."""
    if wanted is not None and wanted not in book.sheet_names:
        raise InputError(f"sheet: {unknown_name('sheet', wanted, book.sheet_names)}")
    shown = [
        s.name
        for s in book.sheets_metadata
        if s.typ == SheetTypeEnum.WorkSheet and s.visible == SheetVisibleEnum.Visible
    ]
    sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in (shown if wanted is None else [wanted])]
    largest = max((sheet.height * sheet.width for sheet in sheets), default=0)
    if not largest:
        raise InputError("it is empty; export it again")
    tables = [sheet for sheet in sheets if sheet.height * sheet.width * 10 > largest]
    tables = [sheet for sheet in tables if sheet.height > 1 and sheet.width > 1] or tables
    if len(tables) > 1:
        raise InputError(
            f"it has tables on several sheets; set sheet to one of {[sheet.name for sheet in tables][:20]}"
        )
    return tables[0]


def _spell(sheet: CalamineSheet, decimal: str) -> bytes:
    written = io.StringIO()
    rows = sheet.iter_rows(preserve_errors=True)
    csv.writer(written, delimiter="\t").writerows(
        [cell if cell == "" else spell(cell, decimal) for cell in row] for row in rows
    )
    return written.getvalue().replace("\0", "").encode()


def spell(cell: Any, decimal: str) -> str:
    """A typed value as text that reads back as that value, and as no other."""
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 2**53:
            return str(int(cell))
        text = repr(cell)
        return (text + "0" if text[-4:-3] == "." and _LIKE_THOUSANDS.fullmatch(text) else text).replace(".", decimal)
    if isinstance(cell, datetime | date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(cell)
