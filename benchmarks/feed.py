"""Ingesting a feed: a day added to 90, 5,000 small files, a long-format pivot, and a clean Parquet file.

All data is simulated. Each figure is of one fresh process, after it has imported its libraries, pandas among them.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import SCRATCH, print_table, run_process

READINGS, TAGS = 10_000_000, 200
LONG = {"tag": "tag", "value": "value"}


def write_inputs(folder):
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet as pq

    chance, origin = np.random.default_rng(0), np.datetime64("2024-01-01T00:00:00")

    def sensors(first, rows, columns):
        cells = chance.normal(50, 10, (columns, rows)).round(3)
        times = {"time": origin + 60 * np.arange(first, first + rows)}
        return pa.table(times | {f"s{n}": pa.array(cells[n], mask=cells[n] > 65) for n in range(columns)})

    for name, files, rows, columns in [("days", 91, 1440, 100), ("small", 5000, 30, 10)]:
        (folder / name).mkdir()
        for number in range(files):
            pyarrow.csv.write_csv(sensors(number * rows, rows, columns), folder / name / f"{number}.csv")
    (folder / "days/90.csv").rename(folder / "90.csv")
    row = np.arange(READINGS * 5 // 4)
    row = row[chance.random(len(row)) < 0.8]
    tags = pa.array([f"PLANT.UNIT{n}.PV" for n in range(TAGS)]).take(row % TAGS)
    readings = {"time": origin + row // TAGS * 10, "tag": tags, "value": chance.normal(50, 10, len(row))}
    pq.write_table(pa.table(readings), folder / "long.parquet")
    block = sensors(0, 100_000, 125)
    with pq.ParquetWriter(folder / "clean.parquet", block.schema, use_dictionary=False, compression="none") as writer:
        for number in range(11):
            writer.write_table(block.set_column(0, "time", sensors(number * len(block), len(block), 0)["time"]))
    for file in folder.rglob("*.*"):
        os.utime(file, (time.time() - 3600,) * 2)
    os.sync()


def with_salvage(folder, name, settings):
    import pandas  # noqa: F401  (Arrow would import it in the middle of a pivot)

    from salvage.core.storage import Connections
    from salvage.ingest import ingest
    from salvage.settings.source import Source

    source = Source.parse({"source": folder / name, "time": "time", **settings})
    yield
    found = ingest(source, Connections().locate(folder / "out"), Connections())
    yield sum(part.rows for part in found.table.parts), sum(not file.cached for file in found.files)


def with_pandas(folder, name, settings):
    import pandas as pd

    yield
    files = sorted((folder / name).glob("*.csv")) or [folder / name]
    if name.endswith(".parquet"):
        frame = pd.read_parquet(folder / name)
    else:
        frame = pd.concat([pd.read_csv(file, parse_dates=["time"]) for file in files])
    if "grid" in settings.get("long", {}):
        frame = frame.groupby([frame.time.dt.floor(settings["long"]["grid"]), "tag"]).value.mean().unstack()
    elif settings:
        frame = frame.pivot(index="time", columns="tag", values="value")
    frame.to_parquet(folder / "pandas.parquet")
    yield len(frame), len(files)


def timed(tool, folder, name, settings):
    _, memory, printed = run_process(
        [sys.executable, "-m", "benchmarks.feed", tool, folder, name, json.dumps(settings)]
    )
    return *json.loads(printed), memory


def compare(case, folder, name, peer=None, **settings):
    seconds, rows, parsed, memory = timed("salvage", folder, name, settings)
    peer = peer or timed("pandas", folder, name, settings)
    assert rows == peer[1], f"{case}: {rows} rows, but pandas has {peer[1]}"
    figures = {"Files parsed": parsed, "Salvage, s": seconds, "pandas, s": peer[0], "Times as fast": peer[0] / seconds}
    return {"Case": case, **figures, "Salvage, GB": memory, "pandas, GB": peer[3]}


def main():
    SCRATCH.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SCRATCH) as scratch:
        folder = Path(scratch)
        run_process([sys.executable, "-m", "benchmarks.feed", folder])
        rows = [compare("90 daily CSV files of 1,440 × 101", folder, "days")]
        (folder / "90.csv").rename(folder / "days/90.csv")
        rows.append(compare("one day added", folder, "days"))
        peer = timed("pandas", folder, "small", {})
        rows += [compare(case, folder, "small", peer) for case in ("5,000 CSV files of 30 × 11", "the same again")]
        rows.append(compare(f"{READINGS:,} readings of {TAGS} tags, pivoted", folder, "long.parquet", long=LONG))
        shutil.rmtree(folder / "out")
        grid = LONG | {"grid": "5min", "aggregate": "mean"}
        rows.append(compare("the same as 5-minute means", folder, "long.parquet", long=grid))
        rows.append(compare("a clean Parquet file of 1 GB", folder, "clean.parquet"))
        print_table("Ingesting a feed, beside pandas reading it and writing Parquet", rows)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    elif len(sys.argv) == 2:
        write_inputs(Path(sys.argv[1]))
    else:
        job = {"salvage": with_salvage, "pandas": with_pandas}[sys.argv[1]]
        steps = job(Path(sys.argv[2]), sys.argv[3], json.loads(sys.argv[4]))
        next(steps)
        start = time.perf_counter()
        counts = next(steps)
        print(json.dumps([time.perf_counter() - start, *counts]))
