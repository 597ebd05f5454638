"""Each feature, cold and warm, on simulated inputs that no other benchmark uses.

Cold is a fresh process: the command if one is given, or else Python. Warm is the Python call, in a process that has
done the same for another table. Name some of `INPUTS` as arguments to run only those.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy.signal import lfilter

from benchmarks.harness import SCRATCH, print_table, run_process, synthetic_parquet
from benchmarks.report import seconds_to_open
from salvage.sample import plant
from tests.report.browsing import chromium

FOLDER = SCRATCH / "interfaces"
SEED = 23
NEW_ROWS = "score a new file"
# Each feature's command and Python call. They run in this order, in a folder that holds `dataset.yaml`.
FEATURES = {
    "missingness": ("profile dataset.yaml", "salvage.missingness('dataset.yaml')"),
    "prepare": ("run dataset.yaml", "salvage.prepare('dataset.yaml')"),
    "train": ("train dataset.yaml", "salvage.train('dataset.yaml')"),
    "score all rows": ("score dataset.yaml", "salvage.score('dataset.yaml')"),
    NEW_ROWS: ("score dataset.yaml", "salvage.score('dataset.yaml')"),
    "status": (None, "salvage.status('dataset.yaml')"),  # the command exits with 1 if a sensor is dead
    "load_scores": (None, "salvage.load_scores('out')"),
    "load_model, predict a row": (None, "salvage.load_model('out').predict(pq.ParquetFile('row.parquet').read())"),
}
IMPORTS = "import pyarrow.parquet as pq, salvage"
WARM = f"""
import json, os, shutil, sys, time
{IMPORTS}
by_input = {{}}
for folder in sys.argv[1:]:
    os.chdir(folder)
    seconds = by_input[os.path.basename(folder)] = {{}}
    for name, (_, call) in {FEATURES!r}.items():
        if name == {NEW_ROWS!r}:
            shutil.copytree("later", ".", dirs_exist_ok=True)
        start = time.perf_counter()
        eval(call)
        seconds[name] = time.perf_counter() - start
print(json.dumps(by_input))
"""
SCRIPT = """
import lightgbm, pandas as pd
table = pd.read_parquet("aligned.parquet")
target = table.pop("y")
table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
learner = lightgbm.LGBMClassifier if target.nunique() == 2 else lightgbm.LGBMRegressor
model = learner(verbose=-1).fit(table[target.notna()], target.dropna())
pd.DataFrame({"prediction": model.predict(table)}).to_parquet("script.parquet")
"""
DAG_RUNS = """
import json, os, runpy, time
from airflow.sdk import DAG
seconds = {}
for feature, kind in {"prepare": "prepare", "train": "train", "score all rows": "score"}.items():
    names = runpy.run_path(f"{os.environ['AIRFLOW_HOME']}/dags/salvage_{kind}.py")
    dag = next(dag for dag in names.values() if isinstance(dag, DAG))
    start = time.perf_counter()
    run = dag.test(run_conf={"dataset": "dataset"})
    seconds[feature] = time.perf_counter() - start
    assert run.state == "success", run.state
print(json.dumps(seconds), flush=True)
os._exit(0)  # Airflow's exit handlers would print after the result
"""


def write(rows, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    (rows.to_csv if file.suffix == ".csv" else rows.to_parquet)(file, index=False)


def write_in_two(rows, folder, suffix):
    """The last twentieth of the rows arrives later."""
    cut = len(rows) * 19 // 20
    write(rows[:cut], folder / f"source/1.{suffix}")
    write(rows[cut:], folder / f"later/source/2.{suffix}")


def small(folder, rows=4_000):
    write_in_two(plant(rows, SEED).to_pandas().rename(columns={"off_spec": "y"}), folder, "csv")
    return {"time": "time", "id": "batch"}


def soft_sensor(folder, days=180):
    """Daily files of 24 sensors a minute, an hourly analyser, and a lab value every two hours that comes late."""
    random = np.random.default_rng(SEED)
    times = pd.date_range("2026-01-01", periods=(days + 1) * 1440, freq="min")
    drivers = lfilter([0.1], [1, -0.995], random.standard_normal((6, len(times))))
    readings = drivers[:5].T @ random.normal(size=(5, 24)) + random.normal(0, 0.5, (len(times), 24))
    readings[np.repeat(random.random((len(times) // 120, 24)) < 0.01, 120, axis=0)] = np.nan
    sensors = pd.DataFrame(readings.round(3)).add_prefix("s").assign(time=times)
    for day in range(days + 1):
        place = folder / "later" if day == days else folder
        write(sensors[day * 1440 : (day + 1) * 1440], place / f"source/{day:03}.parquet")
    quality = np.roll(drivers[0], 20) + np.tanh(drivers[1]) + 0.5 * drivers[5]
    known = slice(days * 1440)
    write(pd.DataFrame({"time": times, "purity": drivers[1].round(3)})[::60], folder / "analyser.csv")
    write(pd.DataFrame({"time": times, "y": quality.round(3)})[known][::120], folder / "lab.csv")
    return {
        "time": "time",
        "grid": "5min",
        "aggregate": "mean",
        "join": [{"name": "gc", "source": "analyser.csv", "tolerance": "2h"}],
        "labels": {"source": "lab.csv", "tolerance": "1min"},
        "training": {"label_delay": "1h"},
    }


def text(folder, rows=20_000):
    random = np.random.default_rng(SEED)
    codes = random.integers(12, size=(rows, 200))
    words = np.array([f"grade {letter}" for letter in "ABCDEFGHIJKL"], object)[codes]
    words[random.random(codes.shape) < np.arange(200) / 20_000] = None
    risk = (codes[:, :8] % 3).sum(axis=1) + random.normal(0, 1.5, rows)
    write_in_two(pd.DataFrame(words).add_prefix("t").assign(y=(risk > 11).astype(int)), folder, "csv")
    return {}


def wide(folder):
    rows = pd.read_parquet(synthetic_parquet("plant", 1_000, 5_000, SEED))
    write_in_two(rows.rename(columns={"defect": "y"}), folder, "parquet")
    return {"time": "time"}


INPUTS = {
    "small": ("4,000 × 34 CSV", small),
    "soft-sensor": ("180 daily files; join, grid, label_delay", soft_sensor),
    "text": ("20,000 × 200 words", text),
    "wide": ("1,000 × 5,000", wide),
}


def make(folder, simulate):
    """Write the input's files and its Dataset. For the script, write the table as Salvage has aligned it."""
    import salvage

    settings = {"source": "source", "output": "out", "target": "y"} | simulate(folder)
    (folder / "dataset.yaml").write_text(yaml.safe_dump(settings))
    dataset = salvage.Dataset.from_yaml(folder / "dataset.yaml")
    reading = dataset.model_dump(include=settings.keys() - {"source", "output", "training"}, exclude_defaults=True)
    aligned = salvage.read(dataset.source, **reading).to_pandas()
    write(aligned[-1:], folder / "row.parquet")
    write(aligned.drop(columns=["time", "batch"], errors="ignore"), folder / "aligned.parquet")


def copy_of(name, purpose):
    return shutil.copytree(FOLDER / name, FOLDER / purpose / name)


def cold(folder):
    """Return the seconds and the peak memory of each feature."""
    figures = {}
    for name, (command, call) in FEATURES.items():
        if name == NEW_ROWS:
            shutil.copytree(folder / "later", folder, dirs_exist_ok=True)
        arguments = ["-m", "salvage.cli", *command.split()] if command else ["-c", f"{IMPORTS}\n{call}"]
        figures[name] = run_process([sys.executable, *arguments], cwd=folder)[:2]
    return figures


def measure(name, warm, browser):
    folder = copy_of(name, "cold")
    first = cold(folder)
    script = run_process([sys.executable, "-c", SCRIPT], cwd=folder)[0]
    pages = [seconds_to_open(browser, page.as_uri()) for page in (folder / "out").glob("*report.html")]
    return {feature: f"{seconds(first[feature][0])} / {seconds(warm[feature])}" for feature in FEATURES} | {
        "open the slowest report": seconds(max(pages)),
        "peak GB": f"{max(memory for _, memory in first.values()):.2f}",
        "one LightGBM, fit and predict": seconds(script),
        "cold train and score, times as long": f"{(first['train'][0] + first['score all rows'][0]) / script:.1f}",
    }


def in_airflow(name):
    """Return the seconds of the included DAGs under `dag.test()`, which runs their tasks in one process."""
    folder = copy_of(name, "airflow")
    home = FOLDER / "airflow/home"
    shutil.copytree(Path(__file__).parents[1] / "dags", home / "dags")
    environment = {key: value for key, value in os.environ.items() if not key.startswith("AIRFLOW")}
    environment |= {"AIRFLOW_HOME": str(home), "AIRFLOW__SALVAGE__DATASETS_FOLDERS": str(folder)}
    environment["AIRFLOW__CORE__LOAD_EXAMPLES"] = "False"
    run_process([sys.executable, "-m", "airflow", "db", "migrate"], env=environment)
    return last_json(run_process([sys.executable, "-c", DAG_RUNS], env=environment))


def last_json(ended):
    return json.loads(ended[2].splitlines()[-1])


def seconds(taken):
    return f"{taken:.0f}" if taken >= 10 else f"{taken:.1f}" if taken >= 1 else f"{taken:.2f}"


def main(names):
    shutil.rmtree(FOLDER, ignore_errors=True)
    run_process([sys.executable, "-m", "salvage.cli", "compile"])
    # A process inherits its parent's peak memory, so another one simulates the inputs.
    run_process([sys.executable, "-m", "benchmarks.interfaces", "--simulate", *names])
    folders = [copy_of(name, "warm") for name in ["warm-up", *names]]
    warm = last_json(run_process([sys.executable, "-c", WARM, *folders]))
    columns = {}
    with chromium() as browser:
        for name in names:
            columns[INPUTS[name][0]] = measure(name, warm[name], browser)
            if name == "small":
                columns["The same, dag.test()"] = {key: seconds(taken) for key, taken in in_airflow(name).items()}
    features = next(iter(columns.values()))
    rows = [{"Simulated": row} | {title: cells.get(row, "") for title, cells in columns.items()} for row in features]
    print_table("Each feature: seconds cold / warm", rows)
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    if "--simulate" in sys.argv:
        make(FOLDER / "warm-up", lambda folder: small(folder, rows=1_000))
        for name in sys.argv[2:]:
            make(FOLDER / name, INPUTS[name][1])
    else:
        main(sys.argv[1:] or list(INPUTS))
