"""Files of many blocks."""

import subprocess
import sys
from datetime import date

import numpy as np
import pytest

from salvage.ingest.read import delimited


@pytest.mark.parametrize("rows", [600, 20_000], ids=["soon", "late"])
@pytest.mark.parametrize(
    ("early", "late", "values"),
    [
        ("1", "2.5", [1.0, 2.5]),
        ("1.50", "<0.5", ["1.50", "<0.5"]),
        ("1.50", "offline", [1.5, None]),
        ("1.5", "Bad", [1.5, None]),
        ("1.5", "NaN", [1.5, None]),
        ("7", "007", ["7", "007"]),
        ("7", "9007199254740993", [7, 9007199254740993]),
        ("", "3", [None, 3]),
        ("", "2024-03-01", [None, date(2024, 3, 1)]),
        ("Bad", "Good", ["Bad", "Good"]),
        ("1,243", "1,243.5", [1243.0, 1243.5]),
        ("01/02/2024", "01/13/2024", [date(2024, 1, 2), date(2024, 1, 13)]),
    ],
)
def test_the_last_cell_counts_like_the_first(read, small_blocks, rows, early, late, values):
    cells = read("n\tx\n" + f"1\t{early}\n" * rows + f"2\t{late}\n").cells["x"]
    assert [(type(cell), cell) for cell in cells] == [(type(cell), cell) for cell in [values[0]] * rows + values[1:]]


def test_a_late_value_keeps_an_unnamed_column_and_a_late_accent_its_letter(read, small_blocks):
    table = read(("a,\n" + "1,\n" * 3000 + "2,Müller\n").encode("cp1252")).table
    assert table.to_pylist()[-1] == {"a": 2, "column_2": "Müller"}


@pytest.mark.parametrize("seed", range(12))
def test_blocks_and_fast_ways_change_nothing(read, request, seed):
    rng = np.random.default_rng(seed)
    kinds = [
        lambda: f"{rng.normal() * 100:.{rng.integers(0, 5)}f}".replace("-0", "-1"),
        lambda: repr(rng.normal() * 10.0 ** int(rng.integers(-5, 8))),
        lambda: str(rng.integers(-300, 300)),
        lambda: rng.choice(["open", '"a;b"', '"two\nlines ""x"""', "é"]),
    ]
    gaps = [[""], ["NA"], ["", "", "", "Bad"], ["-"]][seed % 4]
    rows = [[rng.choice(gaps) if rng.random() < 0.1 else kind() for kind in kinds * 2] for _ in range(500)]
    text = "a;b;c;d;e;f;g;h\n" + "".join(";".join(row) + ("\r\n" if seed % 3 else "\n") for row in rows)
    text = text.replace(".", ",") if seed % 2 else text
    whole = read(text, missing=-200)
    assert whole.cells["b"] == [None if row[1] in gaps else float(row[1]) for row in rows]
    request.getfixturevalue("small_blocks")
    assert len(text) > delimited.HEAD_BYTES * 10
    in_blocks = read(text, missing=-200)
    assert (in_blocks.table, in_blocks.reading.markers) == (whole.table, whole.reading.markers)


@pytest.mark.parametrize("cells", [[2.5, 7.5], [-2.5, 7.5], [-7.5, -2.5], [0.0, 2.5], [-2.5, 0.0]])
def test_gaps_do_not_widen_a_columns_range(read, cells):
    seen = read("n,x\n" + f"1,{cells[0]}\n2,\n3,{cells[1]}\n" * 20).reading.evidence["x"]
    assert [seen.low, seen.high, seen.values] == [*cells, 40]


def test_a_small_file_loads_neither_pandas_nor_numba(tmp_path):
    (tmp_path / "a.csv").write_text("t;a;b\n13.01.2024 10:00;1,5;x\n13.01.2024 11:00;-200;NA\n;;\n")
    program = """
import sys
from salvage.core.storage import Connections
from salvage.ingest import ingest
from salvage.settings.source import Source
ingest(Source(source="a.csv", missing=["-200"], timezone="UTC"), Connections().locate("out"), Connections())
assert not {"pandas", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
