"""`salvage run` on simulated tables, beside the scripts that a user would write, and on a feed that grows by a day.

Name cases to run only those: python -m benchmarks.pipeline medium text
"""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import SCRATCH, print_table, run_process, synthetic, synthetic_parquet

OUT = SCRATCH / "pipeline"
PEERS = Path(__file__).with_name("peers")
REPEATS = int(os.environ.get("REPEATS", 3))
DAYS = 90


class Timed(NamedTuple):
    seconds: float
    memory: float
    size: int = 0
    manifest: dict | None = None

    def stage_seconds(self, *stages):
        return sum(self.manifest["seconds"][stage] for stage in stages)


def salvage_run(source, *options, is_first=True):
    if is_first:
        shutil.rmtree(OUT, ignore_errors=True)
    os.sync()
    seconds, memory, _ = run_process([sys.executable, "-m", "salvage.cli", "run", source, "--out", OUT, *options])
    manifest = json.loads((OUT / "manifest.json").read_text())
    size = sum((OUT / subset["path"]).stat().st_size for subset in manifest["subsets"])
    return Timed(seconds, memory, size, manifest)


def script(library, source):
    """Like Salvage, it starts once the files of the run before are gone."""
    for name in "runs", "parts":
        shutil.rmtree(OUT / name, ignore_errors=True)
    for file in OUT.glob("*.parquet"):
        file.unlink()
    os.sync()
    seconds, memory, _ = run_process([sys.executable, PEERS / f"prepare_{library}.py", source, OUT])
    return Timed(seconds, memory, sum(file.stat().st_size for file in OUT.glob("*.parquet")))


def compare(title, source, *options):
    rounds = [
        (salvage_run(source, *options), script("pandas", source), script("polars", source)) for _ in range(REPEATS)
    ]
    ours, pandas, polars = (min(runs, key=lambda run: run.seconds) for runs in zip(*rounds, strict=True))
    return {
        "Table": title,
        "Salvage, s": ours.seconds,
        "pandas, s": pandas.seconds,
        "Polars, s": polars.seconds,
        "Times as fast as pandas": pandas.seconds / ours.seconds,
        "Times as fast as Polars": polars.seconds / ours.seconds,
        "Salvage, GB": max(runs[0].memory for runs in rounds),
        "pandas, GB": pandas.memory,
        "Polars, GB": polars.memory,
        "File size ÷ pandas'": ours.size / pandas.size,
    }


def add_a_day(sensors, rows_a_day):
    """Beside a first run on all the days, and on the new day alone."""
    days = sorted(generated(f"days-{sensors}x{rows_a_day}", "write_days", sensors, rows_a_day).iterdir())
    feed = SCRATCH / "pipeline-feed"
    rounds = []
    for _ in range(REPEATS):
        shutil.rmtree(feed, ignore_errors=True)
        feed.mkdir()
        for day in days[:-1]:
            (feed / day.name).hardlink_to(day)
        first = salvage_run(feed, "--time", "time")
        (feed / days[-1].name).hardlink_to(days[-1])
        added = salvage_run(feed, "--time", "time", is_first=False)
        rounds.append((first, added, salvage_run(days[-1], "--time", "time")))
    shutil.rmtree(feed)
    first, added, alone = (min(runs, key=lambda run: run.seconds) for runs in zip(*rounds, strict=True))
    return {
        "A day's CSV file": f"{rows_a_day:,} × {sensors}",
        f"First run on {DAYS} days, s": first.seconds,
        "With a day added, s": added.seconds,
        "Share of the first": added.seconds / first.seconds,
        "Ingest and profile: first, s": first.stage_seconds("ingest", "profile"),
        "added, s": added.stage_seconds("ingest", "profile"),
        "that day alone, s": alone.stage_seconds("ingest", "profile"),
        "Peak GB": max(first.memory, added.memory),
    }


def generated(name, function, *arguments):
    """An input on disk, written once by another process so that it costs this one no memory."""
    path = SCRATCH / name
    if not path.exists():
        SCRATCH.mkdir(parents=True, exist_ok=True)
        draft = SCRATCH / f"{os.getpid()}-{name}"
        call = f"import pathlib, benchmarks.pipeline as m; m.{function}(pathlib.Path({str(draft)!r}), *{arguments})"
        run_process([sys.executable, "-c", call])
        draft.rename(path)
    return path


def write_days(folder, sensors, rows_a_day):
    import numpy as np
    import polars as pl

    rows = (DAYS + 1) * rows_a_day
    times = np.datetime64("2026-01-01", "ms") + np.arange(rows) * (86_400_000 // rows_a_day)
    plant = pl.from_arrow(synthetic().table("plant", rows, sensors)).with_columns(time=times)
    folder.mkdir()
    for number, day in enumerate(plant.iter_slices(rows_a_day)):
        day.write_csv(folder / f"{number:02}.csv", datetime_format="%Y-%m-%d %H:%M:%S")


def write_text(file, rows, columns):
    import numpy as np
    import polars as pl

    random = np.random.default_rng(11)
    labels = pl.Series([f"grade {letter}" for letter in "ABCDEFGHIJKL"])
    text = pl.DataFrame(
        {
            f"t{number}": labels.gather(random.integers(len(labels), size=rows)).scatter(
                np.flatnonzero(random.random(rows) < number / 20_000), None
            )
            for number in range(columns)
        }
    )
    text.with_columns(y=pl.col("t0") == "grade A").write_csv(file)


TABLES = {
    "medium": lambda: compare("100,000 × 500", synthetic_parquet("plant", 100_000, 500, 0)),
    "large": lambda: compare("1,000,000 × 500", synthetic_parquet("plant", 1_000_000, 500, 0)),
    "wide": lambda: compare("2,000 × 20,000", synthetic_parquet("plant", 2000, 20_000, 11), *WIDE_ROLES),
    "text": lambda: compare("50,000 × 200, text", generated("text.csv", "write_text", 50_000, 200), "--target", "y"),
}
WIDE_ROLES = ["--time", "time", "--target", "defect"]
FEEDS = {"plant": lambda: add_a_day(300, 8640), "small": lambda: add_a_day(100, 1440)}

if __name__ == "__main__":
    chosen = sys.argv[1:] or [*TABLES, *FEEDS]
    for title, cases in ("A file to its sub-sets", TABLES), (f"One day added to {DAYS}", FEEDS):
        rows = [case() for name, case in cases.items() if name in chosen]
        if rows:
            print_table(title, rows)
    shutil.rmtree(OUT)
