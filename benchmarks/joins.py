"""Gridding simulated readings and joining two slower sources, beside pandas, each in a fresh process.

`python -m benchmarks.joins 1000000` takes fewer rows.
"""

import shutil
import sys

import numpy as np
import pandas as pd

from benchmarks.harness import SCRATCH, print_table, run_process

WRITE = """
import sys
from pathlib import Path
import numpy as np, pyarrow as pa, pyarrow.csv as csv, pyarrow.parquet as pq

folder, rows, kind = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
rng = np.random.default_rng(0)

def write(name, seconds, columns):
    table = {"time": pa.array(1_700_000_000 + seconds).cast(pa.timestamp("s"))}
    for column in range(columns):
        values = rng.normal(50, 10, len(seconds)).round(2)
        table[f"{name[0]}{column}"] = pa.array(values, mask=rng.random(len(seconds)) < 0.05)
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (csv.write_csv if kind == "csv" else pq.write_table)(pa.table(table), folder / f"{name}.{kind}")

for first in range(0, rows, 500_000):
    write(f"sensors/{first:09}", np.arange(first, min(rows, first + 500_000)), 50)
write("gc/all", np.arange(7, rows, 300), 10)
write("lab/all", np.arange(11, rows, 3600), 5)
"""
SALVAGE = """
import sys
from salvage.core.storage import Connections
from salvage.ingest import ingest
from salvage.settings.source import Source

folder, out = sys.argv[1:3]
ages = {"gc": "10min", "lab": "2h"}
joins = [{"name": name, "source": f"{folder}/{name}", "tolerance": age} for name, age in ages.items()]
source = Source(source=f"{folder}/sensors", time="time", grid="1min", aggregate="mean", join=joins)
print(*(part.path for part in ingest(source, Connections().locate(out), Connections()).table.parts))
"""
PANDAS = """
import sys
from pathlib import Path
import pandas as pd

folder, out, kind = sys.argv[1:]

def read(name):
    if kind == "parquet":
        return pd.read_parquet(f"{folder}/{name}")
    return pd.concat(pd.read_csv(file, parse_dates=["time"]) for file in sorted(Path(folder, name).iterdir()))

table = read("sensors").resample("1min", on="time").mean().reset_index()
for name, age in [("gc", "10min"), ("lab", "2h")]:
    slow = read(name).set_index("time").add_prefix(f"{name}.").reset_index()
    table = pd.merge_asof(table, slow, on="time", tolerance=pd.Timedelta(age))
table.to_parquet(f"{out}/table.parquet")
print("table.parquet")
"""


def measure(rows, kind):
    folder = SCRATCH / f"joins-{rows}-{kind}"
    out = SCRATCH / "joins-out"
    if not (folder / "lab").exists():
        run_process([sys.executable, "-c", WRITE, folder, rows, kind])
    figures = []
    tables = []
    for name, program in {"pandas": PANDAS, "Salvage": SALVAGE}.items():
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        seconds, memory, printed = run_process([sys.executable, "-c", program, folder, out, kind])
        tables.append(pd.concat(pd.read_parquet(out / path) for path in printed.split()).set_index("time"))
        figures.append({"Files": f"{rows:,} × 50, {kind}", "By": name, "Seconds": seconds, "GB": memory})
    shutil.rmtree(out)
    np.testing.assert_allclose(tables[1][tables[0].columns], tables[0])
    return [row | {"Times faster": figures[0]["Seconds"] / row["Seconds"]} for row in figures]


if __name__ == "__main__":
    size = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
    title = "One-second readings on a minute grid, with two slower sources (simulated)"
    print_table(title, measure(size, "parquet") + measure(size, "csv"))
