import gzip
import io
import json
import zipfile
from datetime import datetime
from decimal import Decimal

import fsspec
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt
from fsspec.implementations.memory import MemoryFileSystem

from salvage.core.storage import Location
from salvage.errors import InputError
from tests.ingest.read.files import read_file

CELLS = {
    "time": [datetime(2024, 3, 1), datetime(2024, 3, 1, 6, 17), datetime(2024, 3, 2, 12)],
    "batch": ["007", "008", "009"],
    "temp °C": [1.243, None, 20.0],
    "count": [1, 2, None],
}
ROWS = [
    list(CELLS),
    *([("Bad" if cell is None else cell) for cell in row] for row in zip(*CELLS.values(), strict=True)),
]
TEXT = "".join(",".join(map(str, row)) + "\n" for row in ROWS)


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def zipped(**files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def xlsx(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def xls():
    book = xlwt.Workbook()
    sheet, dated = book.add_sheet("data"), xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm")
    for number, row in enumerate(ROWS):
        for place, cell in enumerate(row):
            sheet.write(number, place, cell, dated if isinstance(cell, datetime) else xlwt.Style.default_style)
    return saved(book.save)


FILES = {
    "csv": TEXT.encode(),
    **{name: TEXT.encode(name) for name in ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]},
    "gzip": gzip.compress(TEXT.encode()),
    "zip": zipped(**{"a/data.csv": TEXT, "__MACOSX/._data.csv": "x"}),
    "xlsx": xlsx(notes=[["Read me"]], data=[[], [None, "Title"], *([None, *row] for row in ROWS)]),
    "xls": xls(),
    "zipped xlsx": zipped(book=xlsx(data=ROWS)),
    "jsonl": "".join(json.dumps(dict(zip(CELLS, row, strict=True)), default=str) + "\n" for row in ROWS[1:]).encode(),
    "parquet": saved(lambda file: pq.write_table(pa.table(CELLS), file)),
}


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_each_format_is_known_by_its_content_on_any_filesystem(tmp_path, content):
    folder = Location(fsspec.filesystem("memory"), str(tmp_path))
    (folder / "export").replace(content)
    assert read_file(folder / "export")[0].to_pydict() == CELLS
    folder.remove()


@pytest.mark.parametrize("kind", ["gzip", "zip", "xlsx", "parquet"])
def test_a_packed_file_cut_anywhere_is_refused(read, kind):
    for end in range(4, len(FILES[kind]), len(FILES[kind]) // 25):
        with pytest.raises(InputError, match=r"export\.dat: it is cut short or damaged"):
            read(FILES[kind][:end])


@pytest.mark.parametrize(
    "content",
    [
        TEXT[:-9],
        TEXT[:-30],
        'a,b\n1,"open',
        "a,b\n" + "1,2.25\n" * 30 + "1,2.2",
        "tag,x\nTT1,1\nTT",
        TEXT[:-4] + "\0" * 9 + TEXT[-4:],
        FILES["jsonl"][:-5],
        FILES["utf-16"][:-1],
    ],
)
def test_text_cut_in_a_row_is_refused(read, content):
    with pytest.raises(InputError, match=r"export\.dat: .* it again"):
        read(content)


@pytest.mark.parametrize("kind", ["csv", "gzip", "zip", "xlsx", "parquet"])
def test_a_storage_fault_is_not_blamed_on_the_file(tmp_path, kind):
    class Unsteady(io.BytesIO):
        def read(self, size=-1):
            if next(reads, None) is None:
                raise OSError("connection reset")
            return super().read(size)

    class Network(MemoryFileSystem):
        def _open(self, path, mode="rb", **options):
            return Unsteady(FILES[kind]) if mode == "rb" else super()._open(path, mode, **options)

    folder = Location(Network(), str(tmp_path))
    (folder / "export").replace(FILES[kind])
    for good in range(1 if kind == "csv" else 3):  # a small text is read at once
        reads = iter(range(good))
        with pytest.raises(OSError, match="connection reset"):
            read_file(folder / "export")
    folder.remove()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-be"])
@pytest.mark.parametrize("name", ["T °C", "débit m³", "µ", "Füllstand m³/h", "Presión Año", "Qualité"])
def test_a_few_accents_and_units(read, name, encoding):
    assert read((f"{name},b\n" + "1,2\n" * 50).encode(encoding)).table.column_names == [name, "b"]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Температура", "cp1251"),
        ("温度,压力,流量", "gb18030"),
        ("温度,圧力,流量", "cp932"),
        ("T [°F],U °F", "cp1252"),
        ("시간,온도,압력", "cp949"),
        ("時間,溫度,壓力", "big5"),
        ("Θερμοκρασία,Πίεση", "cp1253"),
    ],
)
def test_other_code_pages_are_detected_and_named_in_the_log(read, name, encoding):
    table, reading = read((f"{name},b\n" + ("1," * name.count(",") + "1,2\n") * 500).encode(encoding))
    assert table.column_names == [*name.split(","), "b"]
    assert name.encode(reading.how.partition(",")[0]) == name.encode(encoding)


def test_encoding_setting(read):
    assert read("Przepływ\n1\n".encode("cp1250"), encoding="cp1250").table.column_names == ["Przepływ"]
    with pytest.raises(InputError, match="not utf-8 text"):
        read(FILES["cp1252"], encoding="utf8")


@pytest.mark.parametrize(
    "content", [xlsx(a=[["x", "y"], [1, 2]], b=ROWS), zipped(a="x,y\n1,2\n", b=TEXT)], ids=["xlsx", "zip"]
)
def test_one_of_several_sheets_must_be_named(read, content):
    with pytest.raises(InputError, match=r"set sheet to one of \['a', 'b'\]"):
        read(content)
    with pytest.raises(InputError, match="the nearest is 'b'"):
        read(content, sheet="bb")
    assert read(content, sheet="b").cells == CELLS


@pytest.mark.parametrize("options", [{}, {"decimal": ","}, {"header": 3}])
def test_numbers_of_a_sheet_are_not_reread_by_the_locale_of_its_text(read, options):
    rows = [[], ["Two\nlines"], ["typed", "text", "error"], [1.243, "2,5", "#DIV/0!"], [987, "1.243", 1]]
    found = read(xlsx(data=rows), **options)
    assert found.cells == {"typed": [1.243, 987], "text": [2.5, 1243], "error": [None, 1]}
    assert found.reading.markers == {"error": {"#DIV/0!": 1}}


def test_numbers_of_a_sheet_keep_their_digits_among_text(read):
    found = read(xlsx(data=[["n", "recipe"], [1, 1.243], [2, "special"], [3, "1.2430"], [4, 2]]))
    assert found.cells["recipe"] == ["1.243", "special", "1.2430", "2"]


def test_json_keys_come_and_go(read, small_blocks):
    lines = [{"id": 9007199254740993, "tank": {"level": 1.5}}] * 200 + [{"tank": {"level": "Bad"}, "tags": [1, "é"]}]
    table = read("\n".join(map(json.dumps, lines))).table
    assert table.to_pylist()[-2:] == [
        {"id": 9007199254740993, "tank.level": 1.5, "tags": None},
        {"id": None, "tank.level": None, "tags": '[1, "é"]'},
    ]


def test_clean_parquet_is_copied(plant):
    table = pa.table({"a": [1.0, float("nan")], "b": ["007", " x "], "c": ["2024-01-01", ""], "d": [[1], None]})
    pq.write_table(table, plant.drop / "a.parquet")
    plant.ingest(missing=-200)
    [part] = plant.found.table.parts
    assert (plant.out / part.path).read_bytes() == (plant.drop / "a.parquet").read_bytes()


@pytest.mark.parametrize("statistics", [True, False])
def test_an_empty_column_of_a_copied_file_gives_way_to_the_type_of_others(plant, statistics):
    empty = pa.table({"n": [1], "a": pa.nulls(1, pa.string()), "b": pa.nulls(1, pa.float64()), "c": pa.nulls(1)})
    pq.write_table(empty, plant.drop / "1.parquet", write_statistics=statistics)
    plant.export("2.parquet", n=[2], a=[True], b=[True], c=[True])
    assert plant.ingest() == {"n": [1, 2], "a": [None, True], "b": [None, True], "c": [None, True]}


def test_parquet_is_cleaned_and_keeps_its_other_types(read, small_blocks):
    rows = {
        "sensor": pa.array(["1.2"] * 2000 + ["", "Bad"]).dictionary_encode(),
        "small": pa.array([1.5] * 2001 + [1e30], pa.float32()),
        "exact": [Decimal("1.10")] * 2001 + [Decimal("-200")],
        "day": ["13/01/2024"] * 2002,
    }
    table, reading = read(pa.table(rows), missing=["1e30", "-200"], time="day")
    assert table.schema.types == [pa.float64(), pa.float32(), pa.decimal128(5, 2), pa.date32()]
    assert [column.null_count for column in table.columns] == [2, 1, 1, 0]
    assert reading.markers == {"sensor": {"Bad": 1}, "small": {"1e30": 1}, "exact": {"-200": 1}}


def test_row_numbers_stored_by_pandas_are_no_column_but_its_times_are(read):
    assert read(pd.DataFrame({"a": [1, 2, 3]}, [9, 2, 4]).to_parquet()).cells == {"a": [1, 2, 3]}
    assert read(pd.DataFrame({"a": [1, 2, 3]}, CELLS["time"]).to_parquet()).cells["index"] == CELLS["time"]


def test_parquet_with_repeated_names(read):
    assert read(pa.table([[1], ["x"], [3]], ["a", "a", "_row"])).cells == {"a": [1], "a_2": ["x"], "_row_2": [3]}


def test_parquet_without_rows_keeps_its_columns(read):
    table = pa.table({"a": ["x"], "_row": [1]})[:0]
    assert read(table).cells == {"a": [], "_row_2": []}
