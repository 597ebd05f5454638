"""Prepare a large simulated plant as the DAG does: each task a fresh process, with Airflow imported, on local files.

At full size it needs about 45 GB of disk, and deletes them afterwards.
"""

import argparse
import json
import os
import shutil
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory

from benchmarks.harness import SCRATCH, print_table, run_process, synthetic

COLUMNS, FILES, BILLION = 500, 20, 10**9
MAPPED = ("parse", "scan", "write", "read_back")
TASKS = (
    *("ingest", "parse", "assemble", "scan", "profile", "guard source", "maximize"),
    *("write", "materialize", "read_back", "guard sub-sets", "publish"),
)


def simulate(folder, rows):
    """The gaps are drawn over all rows. To save time, each file has the same readings around them."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng, size = np.random.default_rng(0), rows // FILES
    present = [np.packbits(~gone, bitorder="little") for gone in synthetic().plant(rows, COLUMNS, rng)]
    factors = rng.standard_normal((8, size), np.float32)
    readings = [
        (rng.standard_normal(8, np.float32) @ factors + rng.standard_normal(size, np.float32)).round(3) for _ in present
    ]

    def write(number):
        start = number * size
        columns = {"time": np.datetime64("2026-01-01", "us") + np.arange(start, start + size) * 1_000_000}
        for sensor, (bits, values) in enumerate(zip(present, readings, strict=True)):
            buffers = [pa.py_buffer(bits[start // 8 :]), pa.py_buffer(values)]
            columns[f"s{sensor:04}"] = pa.Array.from_buffers(pa.float32(), size, buffers)
        columns["defect"] = (factors[0] + factors[1] * factors[2] > 2).astype(np.int8)
        pq.write_table(pa.table(columns), f"{folder}/source/{number}.parquet", row_group_size=131_072)

    Path(folder, "source").mkdir()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write, range(FILES)))


def work(folder, cells_per_task, task, item):
    """What the operator of this task does."""
    import_module("salvage.airflow.task_group")
    from salvage.core.storage import Connections
    from salvage.dataset import Dataset
    from salvage.store.attempt import Attempt

    settings = {"source": f"{folder}/source", "time": "time", "target": "defect", "cells_per_task": cells_per_task}
    dataset, connections = Dataset.parse(settings), Connections()
    root = connections.locate(f"{folder}/out")
    if task == "ingest":
        Attempt.start(root, "prepare", dataset)
        return import_module("salvage.pipeline.sharing").file_batches(dataset, root, connections, False)
    if task == "parse":
        return import_module("salvage.ingest").parse_files(dataset, root, connections, item)
    (attempt,) = Attempt.newest_first(root)
    if task == "assemble":
        return list(range(len(import_module("salvage.pipeline.prepare").ingest(attempt, connections).shards)))
    if task in MAPPED:
        return import_module("salvage.pipeline.sharing").do_shard(attempt, task, item)
    if task == "publish":
        return [subset.cells for subset in import_module("salvage.pipeline.prepare").publish(attempt).subsets]
    return import_module("salvage.pipeline.prepare").advance(attempt, task)


def in_process(function, *arguments, prefix=(), env=None):
    command = [*prefix, sys.executable, "-m", "benchmarks.scale", "--call", json.dumps([function.__name__, *arguments])]
    seconds, peak, printed = run_process(command, env=env)
    return seconds, peak, json.loads(printed.splitlines()[-1])


def prepare(folder, cells_per_task, workers):
    """Each worker is a command prefix, and runs one task at a time. Gives the seconds, the costs and the result."""
    shutil.rmtree(f"{folder}/out", ignore_errors=True)
    env, idle = os.environ | {"AIRFLOW_HOME": f"{folder}/airflow"}, SimpleQueue()
    for worker in workers:
        idle.put(worker)
    costs, results, start = defaultdict(list), {}, time.perf_counter()

    def run(task, item):
        worker = idle.get()
        try:
            seconds, peak, results[task] = in_process(work, folder, cells_per_task, task, item, prefix=worker, env=env)
        finally:
            idle.put(worker)
        print(f"{task}: {seconds:.1f} s, {peak:.2f} GB", file=sys.stderr)
        costs[task].append((seconds, peak))

    with ThreadPoolExecutor(len(workers)) as pool:
        for task in TASKS:
            items = results["ingest" if task == "parse" else "assemble"] if task in MAPPED else [None]
            list(pool.map(run, [task] * len(items), items))
    return time.perf_counter() - start, costs, results["publish"]


def gigabytes(folder):
    return sum(file.stat().st_size for file in Path(folder).rglob("*")) / 1e9


def total(costs):
    return sum(seconds for seconds, _ in costs)


def peak(costs):
    return max(peak for _, peak in costs)


def one_against_two(rows):
    """Each worker is held to a core of its own. Both share the memory bus and the disk, which two machines do not."""
    workers = [["taskset", "-c", core, "env", "OMP_NUM_THREADS=1"] for core in sorted(os.sched_getaffinity(0))[:2]]
    with TemporaryDirectory(dir=SCRATCH) as folder:
        in_process(simulate, folder, rows)
        runs = [prepare(folder, rows * (COLUMNS + 2) // 2, workers[:count]) for count in (1, 2)]
    assert runs[0][2] == runs[1][2]
    table = [
        {
            "Workers": count,
            "Seconds": seconds,
            "Of them in mapped tasks": (mapped := seconds - sum(total(costs[t]) for t in TASKS if t not in MAPPED)),
            "Speed-up": runs[0][0] / seconds,
            "Of the mapped tasks": sum(total(runs[0][1][task]) for task in MAPPED) / mapped,
        }
        for count, (seconds, costs, _) in enumerate(runs, 1)
    ]
    print_table(f"One worker against two, {rows:,} × {COLUMNS} in two shards, a core each", table)


def full_size(rows):
    """The projection scales all time, and all memory above an idle task's, with the rows. A shard keeps its size."""
    with TemporaryDirectory(dir=SCRATCH) as folder:
        in_process(simulate, folder, rows)
        seconds, costs, cells = prepare(folder, min(BILLION, rows * COLUMNS // 2), [(), ()])
        source, output = gigabytes(f"{folder}/source"), gigabytes(f"{folder}/out")
    times, idle = BILLION / rows, min(map(peak, costs.values()))
    table = [
        {
            "Task": task,
            "Processes": len(cost),
            "Seconds, summed": total(cost),
            "Peak GB": peak(cost),
            "A billion rows: hours, summed": total(cost) * times / 3600,
            "A billion rows: peak GB": "" if task in MAPPED else idle + (peak(cost) - idle) * times,
        }
        for task, cost in costs.items()
    ]
    print_table(f"Prepare, {rows:,} × {COLUMNS} on two workers; the last two columns are projected", table)
    print(f"\nIn all {seconds:.0f} s, from {source:.1f} GB of source to {output:.1f} GB of output.", end=" ")
    print(f"The {len(cells)} sub-sets have {sum(cells):,} cells.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help=f"a multiple of {80 * FILES:,}")
    parser.add_argument("--call", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        print(json.dumps(globals()[options.call[0]](*options.call[1:])))
    elif options.rows % (80 * FILES):
        parser.error(f"--rows must be a multiple of {80 * FILES:,}")
    else:
        synthetic()  # skips where the generator is absent
        SCRATCH.mkdir(parents=True, exist_ok=True)
        one_against_two(options.rows // 10)
        full_size(options.rows)
