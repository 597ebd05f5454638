"""Delta and Iceberg tables, whose folders keep deleted and outdated rows."""

import shutil
import sys

import fsspec
import pyarrow as pa
import pytest

import salvage
from salvage.errors import InputError

ROWS = pa.table({"n": range(10), "flow": [1.5] * 10, "line": ["A", "B"] * 5})
LIVE = {n: 9.5 if n == 5 else 1.5 for n in range(2, 10)}


def write_delta(folder):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(folder, ROWS, partition_by=["line"])
    table = deltalake.DeltaTable(folder)
    table.delete("n < 2")
    table.update({"flow": "9.5"}, predicate="n = 5")
    return table.delete


def write_iceberg(folder):
    sql = pytest.importorskip("pyiceberg.catalog.sql")
    catalog = sql.SqlCatalog("plant", uri="sqlite:///:memory:", warehouse=f"file://{folder.parent}")
    catalog.create_namespace("plant")
    table = catalog.create_table("plant.rows", ROWS.schema, location=f"file://{folder}")
    table.append(ROWS)
    table.delete("n < 2")
    table.overwrite(pa.table({"n": [5], "flow": [9.5], "line": ["B"]}), "n == 5")
    return table.delete


def flows(cells):
    assert len(set(cells["n"])) == len(cells["n"])
    return dict(zip(cells["n"], cells["flow"], strict=True))


@pytest.mark.parametrize("write", [write_delta, write_iceberg])
def test_a_table_is_read_at_its_current_snapshot(plant, write, monkeypatch):
    table = plant.drop / "table"
    delete = write(table)
    assert flows(plant.ingest(source=table)) == flows(plant.ingest()) == LIVE
    assert set(plant.table["line"].to_pylist()) == {"A", "B"}
    assert plant.parsed == []
    for inside in table / "**/*.parquet", next(table.rglob("*.parquet")).parent:
        with pytest.raises(InputError, match="keeps its deleted rows; set source to"):
            plant.ingest(source=inside)

    store = fsspec.filesystem("memory")
    store.put(str(table), str(plant.drop), recursive=True)
    assert flows(salvage.read(f"memory://{plant.drop}").to_pydict()) == LIVE
    store.rm(str(plant.drop), recursive=True)

    delete("n > 2")
    assert flows(plant.ingest(source=table)) == {2: 1.5}
    shutil.rmtree(plant.out)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    monkeypatch.setitem(sys.modules, "pyiceberg.table", None)
    with pytest.raises(InputError, match=r"airflow-provider-salvage\[(delta|iceberg)\]"):
        plant.ingest(source=table)


def test_another_table_format_is_refused_by_name(plant):
    plant.export(".hoodie/hoodie.properties", "hoodie.table.name=rows\n")
    plant.export("a.parquet", n=[1])
    with pytest.raises(InputError, match="is a Hudi table"):
        plant.ingest()
