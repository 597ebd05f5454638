"""Timing, peak memory and tables, shared by every benchmark."""

import importlib.util
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event

import psutil

SHARED = Path(__file__).parents[2] / "shared"
SCRATCH = Path(__file__).parents[1] / ".state" / "benchmarks"


def synthetic():
    """The generator of simulated tables, which lies beside the repository."""
    if not SHARED.is_dir():
        sys.exit("skipped: benchmarks read their inputs from ../shared, which is absent")
    spec = importlib.util.spec_from_file_location("synthetic", SHARED / "synthetic.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def synthetic_parquet(kind, rows, columns, seed):
    """A simulated table on disk, written once by another process so that it costs this one no memory."""
    path = SCRATCH / f"{kind}-{rows}x{columns}-{seed}.parquet"
    if not path.exists():
        SCRATCH.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        run_process([sys.executable, synthetic().__file__, kind, rows, columns, draft, seed])
        draft.rename(path)
    return path


def best_time(function, repeats=3):
    """The shortest of several calls in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def run_process(command, **options):
    """Run a fresh process to its end: seconds, peak resident memory in GB, and what it printed.

    The memory is the process's own peak plus that of its children together.
    """
    start = time.perf_counter()
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True, **options) as process:
        has_ended = Event()
        with ThreadPoolExecutor(1) as watcher:
            children = watcher.submit(_peak_of_children, process.pid, has_ended)
            try:
                printed = process.stdout.read()
                _, status, usage = os.wait4(process.pid, 0)
                seconds = time.perf_counter() - start
            finally:
                has_ended.set()
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command, printed)
    return seconds, (usage.ru_maxrss * 1024 + children.result()) / 1e9, printed


def _peak_of_children(pid, has_ended):
    peak = 0
    while not has_ended.wait(0.25):
        with suppress(psutil.Error):
            peak = max(peak, sum(child.memory_info().rss for child in psutil.Process(pid).children(recursive=True)))
    return peak


def print_table(title, rows):
    """Print dictionaries as the Markdown table that the docs show."""
    lines = [list(rows[0]), ["---"] + ["--:"] * (len(rows[0]) - 1), *(row.values() for row in rows)]
    print(f"\n### {title}\n", *("| " + " | ".join(map(_cell, line)) + " |" for line in lines), sep="\n", flush=True)


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)
