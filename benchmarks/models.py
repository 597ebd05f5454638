"""The leaderboard on each public table that has a target, error by confidence, and the time to score one row.

    python -m benchmarks.models [TABLE]...

The ensemble was developed on the first three tables and on simulated data, and on none of the others.
"""

import sys
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import SHARED, best_time, print_table, run_process
from salvage import Dataset, load_model, sample
from salvage.core.storage import Connections
from salvage.core.tables import named_columns
from salvage.pipeline import prepare, train
from salvage.store.attempt import Attempt
from salvage.store.manifest import Manifest
from salvage.store.subsets import read_files
from salvage.store.training_records import Leaderboard, TrainingPlan
from salvage.training.data import BASELINES
from salvage.training.features import encode_target

TABLES = {
    "covid_einstein": {"target": "SARS-Cov-2 exam result", "id": "Patient ID"},
    "secom": {"target": "Pass/Fail", "time": "Time"},
    "horse_colic": {"target": "surgical_lesion", "id": "hospital_number"},
    "kamyr_digester": {"target": "Y-Kappa", "id": "Observation"},
    "chemical_manufacturing": {"target": "Yield"},
    "steel_annealing": {"target": "class"},
    "beijing_pm25": {"target": "pm2.5", "id": "No"},
    "nhanes_raw": {"target": "Diabetes", "id": "ID"},
    "ames": {"target": "SalePrice", "id": "Id"},
    "mice_brandsma": {"target": "lpo", "group": "sch", "id": "pup"},
    "simulated plant": {"target": "off_spec", "time": "time", "id": "batch", "group": "line"},
}
COLD = "import sys, salvage, pyarrow.parquet as pq; salvage.load_model(sys.argv[1]).score(pq.read_table(sys.argv[2]))"


def read(name):
    return sample.plant() if name == "simulated plant" else pq.read_table(SHARED / f"data/tables/{name}.parquet")


def trained(name, root):
    pq.write_table(read(name), source := f"{root.path}/source.parquet")
    attempt = Attempt.start(root, "prepare", Dataset(source=source, **TABLES[name]))
    prepare.ingest(attempt, Connections())
    attempt = train.start(root, prepare.publish(attempt).key)
    train.plan(attempt)
    train.compare(attempt)
    train.promote(attempt)
    return attempt


def figures(error):
    return f"{error:,.0f}" if error >= 100 else f"{error:.3g}"


def reported(entry):
    return "-" if entry is None or entry.reporting.value is None else f"{entry.reporting.value:.3f}"


def leaderboard_row(plan, board):
    """All figures are from the reporting rows. The best sub-set is the best on the choosing rows."""
    entries = {entry.name: entry for entry in board.entries}
    subset = next((entry for entry in board.entries if entry.kind == "subset"), None)
    named = {name: reported(entries.get(name)) for name in ("ensemble", "ensemble_filled", *BASELINES)}
    return {"metric": board.metric, "rows": plan.reporting_rows, "best sub-set": reported(subset)} | named


def verdict_row(board):
    """The promoted model beside the baseline that did best on the reporting rows, which favours the baseline."""
    chosen = next(entry for entry in board.entries if entry.name == board.chosen)
    scored = [entry for entry in board.entries if entry.kind == "baseline" and entry.reporting.value is not None]
    best = max(scored, key=lambda entry: entry.reporting.value)
    lead = "-" if best is chosen else str(best.lead)
    return {"promoted": chosen.name, "score": str(chosen.reporting), "best baseline": best.name, "its lead": lead}


def band_row(board):
    def text(bands):
        return ", ".join(f"{band.low:.3g}–{band.high:.3g}: {figures(band.error)} ({band.rows:,})" for band in bands)

    bands = {"by confidence": text(board.by_confidence), "by weighted confidence": text(board.by_weighted_confidence)}
    return {"error (rows)": board.error_name} | bands


def hiding_row(name, attempt):
    """Rows with few readings differ in other ways too, so here the same held-out rows lose more and more cells."""
    root, model, random = attempt.root, load_model(attempt.root), np.random.default_rng(0)
    held = read(name).take(read_files(root, [Manifest.of_run(root).held_out.file])[0])
    held = held.filter(held[TABLES[name]["target"]].is_valid())[:2000]
    target, row = encode_target(held[TABLES[name]["target"]], model.classes), {}
    for share in 0, 0.2, 0.5, 0.8:
        hidden = {n: pc.if_else(random.random(len(held)) < share, None, held[n]) for n in model.fitted.imputer.methods_}
        answers = model.fitted.answer(named_columns(held) | hidden)
        plain, weighted = (confidence.mean() for confidence in model.fitted.confidences(answers.missing))
        row[f"{share:.0%} hidden"] = (
            f"{plain:.0f}, {weighted:.0f}: {figures(model.fitted.metric.error(target, answers.values))}"
        )
    return row


def speed_row(name, attempt):
    """On the row with the most gaps."""
    table, root = read(name), attempt.root
    row = table.slice(int(table.to_pandas().isna().sum(axis=1).argmax()), 1)
    pq.write_table(row, file := f"{root.path}/row.parquet")
    model = load_model(root)
    return {
        "training, s": sum(stage.seconds for stage in attempt.stages),
        "one row warm, ms": 1000 * best_time(lambda: model.score(row), 20)[0],
        "one row in a fresh process, s": run_process([sys.executable, "-c", COLD, root.path, file])[0],
        "rows a second": round(len(table) / best_time(lambda: model.score(table), 1)[0]),
    }


def main(names):
    if not SHARED.is_dir():
        sys.exit("skipped: benchmarks read their inputs from ../shared, which is absent")
    hiding = "The same rows with cells hidden: mean confidence, mean weighted confidence, and error"
    titles = ["Leaderboard", "Promoted models", "Held-out error by confidence", hiding, "Speed"]
    sections = {title: [] for title in titles}
    for name in names or TABLES:
        with TemporaryDirectory() as folder:
            attempt = trained(name, Connections().locate(folder))
            board = attempt.load(Leaderboard)
            rows = [leaderboard_row(attempt.load(TrainingPlan), board)]
            rows += (
                [verdict_row(board), band_row(board), hiding_row(name, attempt), speed_row(name, attempt)]
                if board.chosen
                else []
            )
            for section, row in zip(sections.values(), rows, strict=False):
                section.append({"table": name} | row)
    for title, rows in sections.items():
        print_table(title, rows)


if __name__ == "__main__":
    main(sys.argv[1:])
