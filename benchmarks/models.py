"""The model that ends up in service, on rows that it has never seen, beside default LightGBM and AutoGluon.

    python -m benchmarks.models [SECTION]... [--learners salvage,script,autogluon] [--cases NAME,...] [--seeds N]

The sections are nine, others, label_delay, sensor, promotion, speed and memory. AutoGluon takes about ten minutes, and
is installed into an environment of its own under .state/. A learner that is left out is shown with its figures from the
last run that had it, if there was one.

The default learners were developed on the nine cases and on the first five of the others.
"""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import roc_auc_score

import salvage
from benchmarks.harness import SCRATCH, SHARED, best_time, print_table, run_process, synthetic_parquet

LEARNERS = ("salvage", "script", "autogluon")
AUTOGLUON = "autogluon.tabular[lightgbm,catboost,xgboost]==1.6.*"
AIR_SENSORS = r"^(PT08.*|T|RH|AH)$"


@dataclass(frozen=True)
class Case:
    table: str
    target: str
    features: str = ""
    """A pattern that the features' names match."""
    without: tuple[str, ...] = ()
    is_series: bool = False
    rows: int | None = None
    sort_by: str | None = None
    label_every: int = 1

    def read(self):
        table = pd.read_parquet(SHARED / f"data/tables/{self.table}.parquet")[: self.rows]
        if self.sort_by:
            table = table.sort_values(self.sort_by, ignore_index=True)
        target = table[self.target]
        if target.nunique() == 2:
            target = (target == target.value_counts().idxmin()).astype(float).where(target.notna())
        features = table.drop(columns=[self.target, *self.without]).filter(regex=self.features or ".")
        return features.assign(target=target.astype(float))

    def folds(self):
        """Yield the rows to learn from, the new rows with the labels that become known, and all their labels."""
        table = self.read()
        number = np.arange(len(table))
        labelled = table.assign(target=table["target"].where(number % self.label_every == 0))
        if self.is_series:
            labelled["time"] = pd.date_range("2020-01-01", periods=len(table), freq="h")
        for fold in range(4):
            is_new = np.random.default_rng(0).permutation(len(table)) % 4 == fold
            is_past = ~is_new
            if self.is_series:
                is_past = number < len(table) * (6 + fold) // 10
                is_new = ~is_past & (number < len(table) * (7 + fold) // 10)
            yield labelled[is_past], labelled[is_new], table["target"][is_new].to_numpy()


NINE = {
    "air CO": Case("air_quality", "CO(GT)", AIR_SENSORS, is_series=True),
    "air NO2": Case("air_quality", "NO2(GT)", AIR_SENSORS, is_series=True),
    "beijing": Case("beijing_pm25", "pm2.5", without=("No", "year"), is_series=True, rows=17_520),
    "debutanizer": Case("debutanizer", "butane", is_series=True),
    "kamyr": Case("kamyr_digester", "Y-Kappa", without=("Observation",), is_series=True),
    "chemical": Case("chemical_manufacturing", "Yield"),
    "covid": Case("covid_einstein", "SARS-Cov-2 exam result", without=("Patient ID",)),
    "horse": Case("horse_colic", "surgical_lesion", without=("hospital_number",)),
    "ames": Case("ames", "SalePrice", without=("Id",)),
}
OTHERS = {
    "air NOx": Case("air_quality", "NOx(GT)", AIR_SENSORS, is_series=True),
    "water": Case("water_treatment", "DQO-S", r"-[EPD]$", is_series=True, sort_by="Date"),
    "boys": Case("mice_boys", "hc"),
    "brandsma": Case("mice_brandsma", "lpo", without=("sch", "pup")),
    "nhanes": Case("nhanes_raw", "Diabetes", without=("ID", "DiabetesAge"), rows=6_000),
    "secom": Case("secom", "Pass/Fail", without=("Time",)),
}


def loss(truth, answers):
    """RMSE, or 1 - AUC."""
    known = ~np.isnan(truth)
    if len(np.unique(truth[known])) == 2:
        return 1 - roc_auc_score(truth[known], np.asarray(answers)[known])
    return float(np.sqrt(np.mean((truth - answers)[known] ** 2)))


def trained(table, folder, **training):
    """Return the outcome of a training through the public functions, and its seconds. Prepare is not counted."""
    table.to_parquet(f"{folder}/source.parquet")
    roles = {"time": "time"} if "time" in table else {}
    dataset = salvage.Dataset(
        source=f"{folder}/source.parquet", output=f"{folder}/out", target="target", training=training, **roles
    )
    salvage.prepare(dataset)
    start = time.perf_counter()
    result = salvage.train(dataset)
    return result, time.perf_counter() - start


def served(table, folder, **training):
    """Return the model, its training's seconds, and whether it had to be forced into service."""
    result, seconds = trained(table, folder, **training)
    if result.outcome != "promoted":
        salvage.train(f"{folder}/out", force=True)
    return salvage.load_model(f"{folder}/out"), seconds, result.outcome != "promoted"


def answers_of(model, new, past):
    scores = model.score(new, history=past if "time" in past else None)
    return scores["probability_1" if model.classes else "prediction"].to_numpy()


def fit_salvage(case, past, new, folder):
    has_delay = case.label_every > 1
    model, seconds, is_forced = served(past, folder, **{"label_delay": "1h"} if has_delay else {})
    answers = answers_of(model, new if has_delay else new.drop(columns="target"), past)
    return {"answers": answers, "seconds": seconds, "forced": is_forced}


def fit_script(case, past, new, folder):
    import lightgbm

    rows = pd.concat([past, new]).drop(columns=["target", "time"], errors="ignore")
    rows = rows.astype({name: "category" for name in rows if not pd.api.types.is_numeric_dtype(rows[name])})
    rows.columns = range(rows.shape[1])  # LightGBM refuses some characters in names
    target = past["target"].dropna()
    is_binary = target.nunique() == 2
    start = time.perf_counter()
    model = (lightgbm.LGBMClassifier if is_binary else lightgbm.LGBMRegressor)(verbose=-1, n_jobs=1)
    model.fit(rows.loc[target.index], target)
    seconds = time.perf_counter() - start
    answers = model.predict_proba(rows.loc[new.index])[:, 1] if is_binary else model.predict(rows.loc[new.index])
    return {"answers": answers, "seconds": seconds}


def fit_autogluon(case, past, new, folder):
    python = SCRATCH / "autogluon/bin/python"
    installed = SCRATCH / "autogluon/installed"
    if not installed.exists():
        uv = [sys.executable, "-m", "uv"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, python.parents[1]], check=True)
        subprocess.run([*uv, "pip", "install", "--python", python, AUTOGLUON, "pyarrow"], check=True)
        installed.touch()
    past.drop(columns="time", errors="ignore").to_parquet(f"{folder}/past.parquet")
    new.drop(columns=["time", "target"], errors="ignore").to_parquet(f"{folder}/new.parquet")
    subprocess.run([python, Path(__file__).with_name("peers") / "fit_autogluon.py", folder], check=True)
    return json.loads(Path(folder, "answers.json").read_text())


def measure(learner, name, case, is_run):
    """Return the mean loss and seconds over the folds, or None for a learner that has never been run."""
    file = SCRATCH / f"models/{learner}-{name}-{case.label_every}.json"
    if is_run:
        fit = {"salvage": fit_salvage, "script": fit_script, "autogluon": fit_autogluon}[learner]
        folds = []
        for past, new, truth in case.folds():
            with TemporaryDirectory() as folder:
                found = fit(case, past, new, folder)
            folds.append({"loss": loss(truth, found["answers"]), "seconds": found["seconds"]})
            folds[-1]["forced"] = found.get("forced", False)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(folds))
    return pd.DataFrame(json.loads(file.read_text())).mean() if file.exists() else None


def compare(title, cases, options, learners=LEARNERS):
    rows = []
    for name, case in cases.items():
        if options.cases and name not in options.cases:
            continue
        found = {learner: measure(learner, name, case, learner in options.learners) for learner in learners}
        found = {learner: figures for learner, figures in found.items() if figures is not None}
        row = {"case": name} | {f"{learner}'s loss": float(figures["loss"]) for learner, figures in found.items()}
        if "salvage" in found:
            ours = found["salvage"]
            row |= {f"÷ {peer}": float(ours["loss"] / found[peer]["loss"]) for peer in found if peer != "salvage"}
            row["folds that needed force"] = round(4 * ours["forced"])
        rows.append(row | {f"{learner}, s": float(figures["seconds"]) for learner, figures in found.items()})
    if rows:
        table = pd.DataFrame(rows)
        overall = {name: float(gmean(table[name])) for name in table if name.startswith("÷")}
        overall |= {name: float(table[name].sum(skipna=False)) for name in table if name.endswith(", s")}
        rows.append(overall | {"case": "geometric mean, or sum"})
        print_table(title, [{name: row.get(name, "") for name in table} for row in rows])


def nine(options):
    compare("The nine cases", NINE, options)


def others(options):
    compare("Other tables", OTHERS, options)


def label_delay(options):
    cases = {name: replace(case, label_every=8) for name, case in NINE.items() if case.is_series}
    compare("A label on every eighth row, known from the next row on", cases, options, LEARNERS[:2])


def sensor(options):
    """On the second fold of each case."""
    rows = []
    for name, case in NINE.items():
        if options.cases and name not in options.cases:
            continue
        past, new, truth = list(case.folds())[1]
        new = new.drop(columns="target")
        with TemporaryDirectory() as folder, TemporaryDirectory() as other:
            model = served(past, folder)[0]
            main = model.features[model.fitted.reliance.argmax()]
            without = served(past.drop(columns=main), other)[0]
        lost = loss(truth, answers_of(model, new.drop(columns=main), past))
        reference = loss(truth, answers_of(without, new.drop(columns=main), past))
        row = {"case": name, "main sensor": main, "with it": loss(truth, answers_of(model, new, past))}
        rows.append(row | {"it is missing": lost, "trained without it": reference, "ratio": lost / reference})
    print_table("The loss when the main sensor is missing", rows)


def simulated(seed, signal, rows=1_000, columns=20):
    """A tenth of the cells are missing. Odd seeds have times, and every other pair of seeds has a rare class."""
    random = np.random.default_rng(seed)
    values = random.standard_normal((rows, columns))
    target = signal * values[:, :3].sum(axis=1) / np.sqrt(3) + random.standard_normal(rows)
    table = pd.DataFrame(np.where(random.random(values.shape) < 0.1, np.nan, values)).add_prefix("sensor_")
    table["target"] = (target > 0.9).astype(int) if seed // 2 % 2 else target
    if seed % 2:
        table["time"] = pd.date_range("2026-01-01", periods=rows, freq="h")
    return table


def promotion(options):
    rows = []
    for name, signal in ("noise", 0), ("a signal of a sixth of the variance", 0.45):
        promoted = 0
        for seed in range(options.seeds):
            with TemporaryDirectory() as folder:
                promoted += trained(simulated(seed, signal), folder)[0].outcome == "promoted"
        rows.append({"simulated tables of 1,000 labels": name, "tables": options.seeds, "promoted": promoted})
    print_table("Promotion", rows)


def speed(options):
    rows = []
    for seed, kind in enumerate(["no time", "a series"]):
        table = simulated(seed, 2, rows=5_000, columns=100)
        if "time" in table:
            table["target"] += 4 * table["sensor_3"].fillna(0).rolling(8, min_periods=1).mean()
        with TemporaryDirectory() as folder:
            model = served(table, folder)[0]
        row = table[-1:]
        history = table[-300:-1] if "time" in table else None
        rows.append(
            {
                "simulated, 100 columns": kind,
                "one row warm, ms": 1000 * best_time(lambda: model.score(row), 30)[0],  # noqa: B023
                "with history, ms": 1000 * best_time(lambda: model.score(row, history=history), 30)[0],  # noqa: B023
                "rows a second": round(len(table) / best_time(lambda: model.score(table), 2)[0]),  # noqa: B023
            }
        )
    print_table("Scoring speed", rows)


def memory(options):
    source = synthetic_parquet("plant", 1_000_000, 500, 0)
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "salvage.cli"]
        run_process([*command, "run", source, "--out", folder, "--target", "defect", "--time", "time"])
        seconds, peak, _ = run_process([*command, "train", folder, "--force"])
    print_table("Training on 1,000,000 × 500, simulated", [{"seconds": seconds, "peak memory, GB": peak}])


def main():
    sections = {one.__name__: one for one in (nine, others, label_delay, sensor, promotion, speed, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", default=list(sections))
    parser.add_argument("--learners", type=lambda names: names.split(","), default=LEARNERS)
    parser.add_argument("--cases", type=lambda names: names.split(","))
    parser.add_argument("--seeds", type=int, default=100)
    options = parser.parse_args()
    if not SHARED.is_dir():
        sys.exit("skipped: benchmarks read their inputs from ../shared, which is absent")
    for name in options.sections:
        sections[name](options)


if __name__ == "__main__":
    main()
