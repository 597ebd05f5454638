"""The maximizer beside OptiMask, on simulated masks and real tables: python -m benchmarks.maximizer"""

import json
import os
import sys
import tempfile
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from optimask import OptiMask

import salvage
from benchmarks.harness import SHARED, best_time, print_table, run_process, synthetic
from salvage.core.mask import Mask, pack
from salvage.maximizer import best_weighted, repairs, search
from salvage.settings.search import SearchSettings

MASKS = [
    ("scattered", 100_000, 1000, 0),
    ("plant", 100_000, 500, 0),
    ("routes", 100_000, 1000, 0),
    ("plant", 1_000_000, 500, 0),
    ("plant", 100_000, 1000, 1),
    ("plant", 2_000_000, 30, 2),
    ("scattered", 1_000_000, 20, 3),
    ("plant", 2000, 5000, 4),
    ("routes", 2000, 5000, 5),
    ("scattered", 500, 5000, 6),
    ("scattered", 100, 10, 7),
    ("scattered", 200, 20_000, 8),
]
COLD = """
import time, pyarrow.parquet as pq, salvage
table = pq.read_table({path!r})
start = time.perf_counter()
salvage.maximize(table).top(3)
print(time.perf_counter() - start)
"""


def simulated_mask(kind, rows, columns, seed):
    gaps = synthetic().KINDS[kind](rows, columns, np.random.default_rng(seed))
    return Mask(range(columns), rows, np.array([pack(~gone) for gone in gaps]))


def simulated_array(kind, rows, columns, seed):
    bits = simulated_mask(kind, rows, columns, seed).bits
    values = np.ones((rows, columns), np.float32)
    for start in range(0, rows, 4096):
        block = values[start : start + 4096]
        seen = np.unpackbits(bits[:, start // 64 :][:, :64].view(np.uint8), axis=1, bitorder="little")
        block[seen.T[: len(block)] == 0] = np.nan
    return values


def peak_megabytes(function):
    """What numpy and Python allocate beyond the input."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def beside_optimask(kind, rows, columns, seed):
    values = simulated_array(kind, rows, columns, seed)
    peer, (kept_rows, kept_columns) = best_time(lambda: OptiMask(random_state=0).solve(values), 2)
    quick, greedy = best_time(lambda: salvage.greedy(values), 5)
    seconds, frontier = best_time(lambda: salvage.maximize(values), 1)
    top = frontier.top(3)
    name = f"{kind} {rows:,} × {columns:,}, seed {seed}"
    speed = {
        "Mask": name,
        "OptiMask s": peer,
        "greedy s": quick,
        "times faster": peer / quick,
        "maximize s": seconds,
        "over OptiMask's": seconds / peer,
        "maximize peak MB": peak_megabytes(lambda: salvage.maximize(values, effort=0.05)),
    }
    quality = {
        "Mask": name,
        "OptiMask cells": len(kept_rows) * len(kept_columns),
        "greedy cells": max(greedy.cells),
        "maximize cells": top[0].cells,
        "widest gap of top 3": f"{max(subset.gap for subset in top):.2%}",
        "frontier over greedy's": f"{sum(frontier.rows) / greedy.total - 1:+.2%}",
        "widths proved": f"{np.equal(frontier.rows, frontier.bound).sum():,} of {columns:,}",
    }
    return speed, quality


def other_inputs(kind, rows, columns):
    values = simulated_array(kind, rows, columns, 0)
    frame = pd.DataFrame(values).add_prefix("s")
    arrow = pa.Table.from_pandas(frame)
    tables = {
        "numpy": values,
        "pandas": frame,
        "pandas with a text column": frame.assign(batch="a"),
        "Arrow": arrow,
        "Polars": pl.from_arrow(arrow),
    }
    return [{"Input": name, "greedy s": best_time(lambda t=t: salvage.greedy(t))[0]} for name, t in tables.items()]


def real_tables():
    found = []
    for name, expected in json.loads((SHARED / "data/frontiers.json").read_text()).items():
        table = pq.read_table(SHARED / f"data/tables/{name}.parquet")
        seconds, frontier = best_time(lambda table=table: salvage.maximize(table))
        proved = frontier.rows == frontier.bound == expected["optimal_rows"]
        found.append({"Table": name, "maximize s": seconds, "proved": proved})
    return sorted(found, key=lambda row: -row["maximize s"])


def cold_start(name):
    command = [sys.executable, "-c", COLD.format(path=str(SHARED / f"data/tables/{name}.parquet"))]
    with tempfile.TemporaryDirectory() as cache:
        first, later = (float(run_process(command, env=os.environ | {"NUMBA_CACHE_DIR": cache})[2]) for _ in range(2))
    return {"Table": name, "first use s": first, "later processes s": later}


def whole_stage(kind, rows, columns):
    mask = simulated_mask(kind, rows, columns, 0)
    weights = dict(enumerate(np.random.default_rng(0).random(columns) ** 3))

    def stage(effort=1):
        frontier = search(mask, SearchSettings(effort=effort))
        return best_weighted(frontier, weights), repairs(frontier, frontier.top()[0])

    return {
        "Mask": f"{kind} {rows:,} × {columns:,}",
        "s": best_time(stage, 1)[0],
        "mask MB": mask.bits.nbytes / 1e6,
        "peak MB beyond it": peak_megabytes(lambda: stage(0.05)),
    }


def main():
    warm_up = simulated_array("scattered", 10_000, 120, 0)
    OptiMask().solve(warm_up)
    salvage.maximize(warm_up, effort=0.1)
    speed, quality = zip(*(beside_optimask(*mask) for mask in MASKS), strict=True)
    print_table("Maximizer: time from a float32 array, warm", speed)
    print_table("Maximizer: what it finds", quality)
    print_table("Greedy on plant 100,000 × 500, by kind of table", other_inputs("plant", 100_000, 500))
    print_table("Greedy on scattered 200 × 20,000, by kind of table", other_inputs("scattered", 200, 20_000))
    print_table("Real tables, warm", real_tables())
    print_table("maximize in a fresh process", [cold_start(name) for name in ("air_quality", "secom")])
    sizes = [("plant", rows, 500) for rows in (100_000, 10**6, 10**7)] + [("scattered", r, 200) for r in (10**5, 10**6)]
    print_table("Search, weighted search and repairs, by rows", [whole_stage(*size) for size in sizes])


if __name__ == "__main__":
    main()
