"""The report of a large simulated plant: the time to build it, its size, and the time to open it."""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import best_time, print_table, run_process, synthetic_parquet
from tests.report.browsing import chromium

SHAPES = [(1_000_000, 500), (2_000, 5_000)]


def build(out):
    """In a fresh process, as in a task. The clock starts before the report's own imports."""
    from salvage.core.storage import Connections
    from salvage.pipeline.run import Run
    from salvage.store.attempt import Attempt

    attempt = Attempt.newest_first(Connections().locate(out))[0]
    start = time.perf_counter()
    from salvage.pipeline.figures import save_figures
    from salvage.report import write_report

    save_figures(Run(attempt))
    drawn = time.perf_counter()
    write_report(attempt)
    print(drawn - start, time.perf_counter() - drawn)


def seconds_to_open(browser, url, headers=None):
    """From the start of navigation until the map and the tables are drawn."""
    with browser.new_page(extra_http_headers=headers) as page:

        def load():
            page.goto(url)
            page.wait_for_function("() => document.body.dataset.ready")

        return best_time(load, repeats=1)[0]


def measure(rows, columns):
    source = synthetic_parquet("plant", rows, columns, 0)
    with tempfile.TemporaryDirectory() as out:
        roles = ["--time", "time", "--target", "defect"]
        run_process([sys.executable, "-m", "salvage.cli", "run", source, "--out", out, *roles])
        _, peak, printed = run_process([sys.executable, "-m", "benchmarks.report", out])
        figures, page = map(float, printed.split())
        file = Path(out, "report.html")
        with chromium() as browser:
            opening = min(seconds_to_open(browser, file.as_uri()) for _ in range(3))
        return {
            "Simulated plant": f"{rows:,} × {columns:,}",
            "Figures (s)": figures,
            "Page (s)": page,
            "Build (s)": figures + page,
            "Peak (GB)": peak,
            "Size (MB)": file.stat().st_size / 1e6,
            "Open (s)": opening,
        }


if __name__ == "__main__":
    if sys.argv[1:]:
        build(sys.argv[1])
    else:
        print_table("The report", [measure(*shape) for shape in SHAPES])
