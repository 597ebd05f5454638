import gzip
import io
import random
import subprocess
import sys
import zipfile
from contextlib import suppress

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from salvage.errors import InputError

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
from salvage.errors import InputError
from salvage import read
for name in sys.argv[1:]:
    try:
        print(len(read(name)), "rows")
    except InputError as error:
        print(error)
"""


def workbook(**cells):
    book = openpyxl.Workbook()
    for place, value in cells.items():
        book.active[place] = value
    book.save(file := io.BytesIO())
    return file.getvalue()


def swollen_workbook():
    with zipfile.ZipFile(file := io.BytesIO(workbook(A1=1)), "a") as archive:
        archive.writestr("xl/sharedStrings2.xml", "")
        archive.getinfo("xl/sharedStrings2.xml").file_size = 2**31 - 2
    return file.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
def test_files_past_a_limit_are_refused_within_a_memory_cap(tmp_path):
    wide = ",".join(f"c{number}" for number in range(20_000)) + "\n"
    files = {
        "more than 50,000 columns": b"a," * 50_000 + b"a\n",
        "a cell is longer": b"a,b\n" + b"1,x\n" * 500 + b"2," + b"x" * 200_000 + b"\n1,x\n" * 50,
        "a line is longer": b"a,b\n" + b"1," * (20 << 20),
        "unpacks to more than 300 times": gzip.compress(b"a,b\n")
        + gzip.compress((b"1," + b"x" * 999 + b"\n") * 9999) * 900,
        "unpacks to more than 1 GB": swollen_workbook(),
        "reaches to XFD1048576": workbook(A1=1, XFD1048576=2),
        "reaches to CA1048576": workbook(A1=1, CA1=2, A1048576=3),
        "cells where the table has 20000": (wide + "1\n" * 1_000_000).encode(),
        "2 rows": (wide + ("1.5," * 19_999 + "2\n") * 2).encode(),
    }
    for number, content in enumerate(files.values()):
        (tmp_path / str(number)).write_bytes(content)
    command = [sys.executable, "-c", CAPPED, *map(str, range(len(files)))]
    printed = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True, timeout=300).stdout
    for message, line in zip(files, printed.splitlines(), strict=True):
        assert message in line


PIECES = [
    *',;\t "\n\r-.:/0é\u00a0\u2028\ufeff{}Z',
    *("\n\n", "9" * 19, "e999", "NA", "Bad", "Total", "true", "sep=;\n", "1,243"),
    *("13/01/2024", "0000-00-00", "24:00", " PM", "+99:99"),
]
TEXTS = [
    "Title\nt,a,b\n,kg,%\n2024-10-27 02:00,1.5,x\n2024-10-27 02:00,,y\n2024-10-27 03:00,Bad,NA\nTotal,1.5,\n",
    'd;t;a;;b\n13.01.2024;18.00.00;1,5;;"x"\n14.01.2024;19.00.00;-200;;007\n',
    '{"t": "1-Mar-24 1:00 AM", "a": 1.5, "b": {"c": [1]}}\n{"t": null, "a": "Bad", "d": true}\n',
    "1 2.5\n3 4.5\n",
]
OPTIONS = [
    *({}, {}, {"time": "t", "timezone": "Europe/Berlin"}, {"time": ["d", "t"], "timezone": "Asia/Tehran"}),
    *({"header": False}, {"table": 1}, {"decimal": ",", "missing": [-200, "x"]}, {"day_first": False, "id": "a"}),
    *({"time": "t", "time_format": "%Y-%m-%d %H:%M"}, {"delimiter": " "}, {"encoding": "utf-16"}, {"header": 2}),
]


@pytest.mark.parametrize("seed", range(4))
def test_fuzzed_text_is_read_or_refused(read, small_blocks, seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(250):
        text = rng.choice(TEXTS) * rng.choice([1, 1, 1, 60])
        for _ in range(rng.randint(1, 5)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(PIECES) + text[at + rng.choice([0, 0, 1, 3, 20]) :]
        try:
            outcomes.add(bool(len(read(text, **rng.choice(OPTIONS)).table)))
        except InputError as error:
            outcomes.add("blamed on a decoder" if "cut short or damaged" in str(error) else None)
    assert outcomes - {False} == {True, None}


def test_fuzzed_bytes_are_read_or_refused(read):
    pq.write_table(pa.table({"a": ["1.5", "Bad"], "b": [1, 2]}), table := io.BytesIO())
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("a.csv", TEXTS[0])
    files = [table.getvalue(), archive.getvalue(), gzip.compress(TEXTS[0].encode()), workbook(A1="a", A2=1)]
    rng, survivors = random.Random(0), 0
    for _ in range(600):
        content = bytearray(rng.choice([*files, TEXTS[1].encode("utf-16")]))
        content[rng.randrange(len(content))] = rng.randrange(256)
        with suppress(InputError):
            survivors += bool(read(bytes(content)))
    assert 0 < survivors < 600
