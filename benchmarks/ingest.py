"""Ingest of large simulated CSV files beside pandas.read_csv and to_parquet, each in a fresh process."""

import shutil
import sys

from benchmarks.harness import SCRATCH, print_table, run_process, synthetic

WRITE = """
import sys
import pyarrow.compute as pc, pyarrow.csv as csv
from benchmarks.harness import synthetic

path, rows, columns, style = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
with open(path, "wb") as file:
    for seed in range(4):
        table = synthetic().table("plant", rows // 4, columns, seed)
        start = pc.add(table["time"].cast("int64"), seed * (rows // 4) * 1000).cast("timestamp[ms]")
        table = table.set_column(0, "time", start.cast("timestamp[s]"))
        if style == "historian":
            table = table.from_arrays(
                [pc.strftime(table["time"], "%d.%m.%Y %H:%M:%S")]
                + [pc.replace_substring(c.cast("string"), ".", ",").fill_null("Bad") for c in table.columns[1:]],
                table.column_names,
            )
        delimiter = ";" if style == "historian" else ","
        options = csv.WriteOptions(include_header=seed == 0, delimiter=delimiter, quoting_style="none")
        csv.write_csv(table, file, options)
"""
SALVAGE = """
import sys
from salvage.ingest import ingest
from salvage.settings.source import Source
from salvage.core.storage import Connections

connections = Connections()
print(ingest(Source(source=sys.argv[1], time="time"), connections.locate(sys.argv[2]), connections).files[0].rows)
"""
PANDAS = """
import sys
import pandas as pd

options = {"sep": ";", "decimal": ",", "na_values": ["Bad"]} if sys.argv[3] == "historian" else {}
frame = pd.read_csv(sys.argv[1], **options)
frame.to_parquet(sys.argv[2] + "/table.parquet")
print(len(frame))
"""
FILES = {
    "Plain": (1_600_000, 100, "plain"),
    "Historian (`;`, decimal comma, `Bad`)": (400_000, 100, "historian"),
    "Wide": (2_000, 20_000, "plain"),
}


def measure(name, rows, columns, style):
    source, out = SCRATCH / f"ingest-{rows}x{columns}-{style}.csv", SCRATCH / "ingest-out"
    if not source.exists():
        SCRATCH.mkdir(parents=True, exist_ok=True)
        run_process([sys.executable, "-c", WRITE, source.with_suffix(".draft"), rows, columns, style])
        source.with_suffix(".draft").rename(source)
    figures = []
    for program in (SALVAGE, PANDAS) * 3:
        out.mkdir(exist_ok=True)
        seconds, memory, printed = run_process([sys.executable, "-c", program, source, out, style])
        shutil.rmtree(out)
        assert int(printed) == rows
        figures.append((seconds, memory))
    (ours, our_memory), (theirs, their_memory) = min(figures[::2]), min(figures[1::2])
    return {
        "File": name,
        "Rows × columns": f"{rows:,} × {columns + 2:,}",
        "GB": source.stat().st_size / 1e9,
        "Salvage s": ours,
        "pandas s": theirs,
        "Times faster": theirs / ours,
        "Salvage GB": our_memory,
        "pandas GB": their_memory,
    }


if __name__ == "__main__":
    synthetic()  # stops here, saying why, where the generator is absent
    print_table("Ingest of one simulated CSV file", [measure(name, *shape) for name, shape in FILES.items()])
