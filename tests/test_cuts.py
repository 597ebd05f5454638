from datetime import date
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from salvage.core.parts import IngestedTable, PartList
from salvage.core.storage import Connections
from salvage.store import cuts
from salvage.store.subsets import write_table

ROWS = 20_000


def every_kind_of_column():
    random = np.random.default_rng(0)
    rows = np.arange(ROWS)
    columns = {"time": pa.array(rows, pa.timestamp("ms", "Europe/Paris"))}
    for entries in (1, 2, 3, 255, 256, 257, 1500):
        columns[f"{entries} values"] = random.integers(entries, size=ROWS) / 8
    columns |= {
        "température.°C": random.normal(size=ROWS).round(1).astype(np.float32),
        "never repeats": random.normal(size=ROWS),
        "odd": random.choice([0.0, -0.0, np.inf, 5e-324], ROWS),
        "null where dropped": pa.array(rows % 7 / 2, mask=rows % 10 == 0),
        "null where kept": pa.array(rows % 7 / 2, mask=rows == 15_001),
        "count": rows % 5,
        "word": pa.array(["a", None] * (ROWS // 2)).dictionary_encode(),
        "flag": rows % 3 == 0,
        "day": [date(2026, 1, 1)] * ROWS,
        "price": [Decimal("1.50")] * ROWS,
        "nested": [{"x": 1.5, "tags": ["a", "b"]}] * ROWS,
    }
    return pa.table(columns).append_column(pa.field("required", pa.float32(), False), [np.ones(ROWS, np.float32)])


@pytest.mark.parametrize("many_floats", [0, np.inf], ids=["encoded once", "by Arrow"])
def test_each_file_holds_its_rows_exactly(tmp_path, monkeypatch, many_floats):
    monkeypatch.setattr(cuts, "_MANY_FLOATS", many_floats)
    monkeypatch.setattr(cuts, "_HELD_ROWS", 9_000)
    monkeypatch.setattr("salvage.core.parts.BATCH_CELLS", 80_000)
    root = Connections().locate(tmp_path)
    source = every_kind_of_column()
    table = IngestedTable(root, PartList.of(source.schema, [write_table(root, root / "part.parquet", source)]))
    rows = np.arange(ROWS)
    names = source.column_names
    wanted = [
        cuts.Cut(root / "most.parquet", names, rows % 10 != 0),
        cuts.Cut(root / "late.parquet", names[::2], rows > 14_000),
        cuts.Cut(root / "one.parquet", names[3:9], rows == 77),
        cuts.Cut(root / "none.parquet", names, rows < 0),
    ]
    files = cuts.write_cuts(table, list(table.spans()), wanted, rows / 200, lambda _: None)

    assert pq.read_metadata(wanted[0].file.path).num_row_groups == 2
    for cut, file in zip(wanted, files, strict=True):
        expected = source.select(cut.columns).append_column("_row", [rows]).append_column("_confidence", [rows / 200])
        expected = expected.filter(cut.keep)
        found = pq.read_table(cut.file.path)
        assert (file.rows, file.checksum) == (len(expected), cut.file.checksum())
        assert found.schema == expected.schema
        assert pl.from_arrow(found).equals(pl.from_arrow(expected))
        assert pl.read_parquet(cut.file.path).equals(pl.from_arrow(expected))
        if "odd" in cut.columns:
            assert found["odd"].to_numpy().tobytes() == expected["odd"].to_numpy().tobytes()
    assert pq.read_table(wanted[0].file.path, filters=[("_row", ">", 19_990)]).num_rows == 9
