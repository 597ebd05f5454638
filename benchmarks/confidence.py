"""Whether faults are noticed, what they cost, whether intervals hold, and what the safeguards add to scoring's time.

    python -m benchmarks.confidence [CASE]...

Each case trains on the first 70% of its rows, through the public commands. The rest is cut into batches of two days.
Faults are injected into each sensor that has a fifth of the reliance or more, one batch at a time.
"""

import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.signal import lfilter

import salvage
from benchmarks.harness import SHARED, print_table
from salvage.core.parts import IngestedTable, PartList
from salvage.core.storage import Connections
from salvage.core.tables import named_columns
from salvage.guard.evidence import Evidence
from salvage.guard.suite import Suite, load_suite
from salvage.guard.validation import validate
from salvage.scoring.monitoring import Monitor, NewReadings
from salvage.store.registry import card_file
from salvage.store.scoring_records import Batch
from salvage.store.subsets import write_table
from salvage.store.training_records import ModelCard

BATCH_ROWS = 48
FAULTY_BATCHES = 6
HIDDEN_SHARES = (0, 0.3, 0.7)
RUN_ROWS = 50_000
AIR = ["PT08.S1(CO)", "PT08.S2(NMHC)", "PT08.S3(NOx)", "PT08.S4(NO2)", "PT08.S5(O3)", "T", "RH", "AH"]
SERIES = {
    "air CO": ("air_quality", "CO(GT)", AIR),
    "air NO2": ("air_quality", "NO2(GT)", AIR),
    "beijing": ("beijing_pm25", "pm2.5", ["month", "day", "hour", "DEWP", "TEMP", "PRES", "cbwd", "Iws", "Is", "Ir"]),
    "debutanizer": ("debutanizer", "butane", None),
    "kamyr": ("kamyr_digester", "Y-Kappa", None),
}
PLANTS = {"simulated, 6 sensors": (6, 0.7), "simulated, 30 sensors": (30, 0.7), "simulated, independent rows": (12, 0)}
FAULTS = {
    "°C to °F": lambda readings: readings * 1.8 + 32,
    "× 1,000": lambda readings: readings * 1000,
    "÷ 1,000": lambda readings: readings / 1000,
    "bar to psi": lambda readings: readings * 14.5,
    "psi to bar": lambda readings: readings / 14.5,
    "stuck": lambda readings: readings * 0 + readings.median(),
    "dead": lambda readings: readings * np.nan,
}


def simulated(sensors, memory, rows=6000):
    """A stationary plant whose target follows three sensors. Every second sensor reads around zero."""
    random = np.random.default_rng(sensors)
    states = lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.standard_normal((sensors, rows)))
    target = states[0] + 0.6 * states[1] + 0.3 * np.tanh(states[2]) + random.normal(0, 0.3, rows)
    readings = states * random.uniform(1, 5, (sensors, 1)) + 60 * (np.arange(sensors)[:, None] % 2)
    readings[3:][random.random((sensors - 3, rows)) < 0.1] = np.nan
    return pd.DataFrame(readings.T.round(2), columns=[f"s{number}" for number in range(sensors)]).assign(y=target)


def read(case):
    if case in PLANTS:
        rows = simulated(*PLANTS[case])
    else:
        table, target, features = SERIES[case]
        rows = pd.read_parquet(SHARED / f"data/tables/{table}.parquet")[:17_520].rename(columns={target: "y"})
        rows = rows[[*features, "y"]] if features else rows.select_dtypes("number")
    return rows.assign(time=pd.date_range("2020-01-06", periods=len(rows), freq="h"))


def trained(folder, rows):
    folder.mkdir()
    rows.to_parquet(folder / "rows.parquet")
    dataset = salvage.Dataset(source=folder / "rows.parquet", output=folder / "out", time="time", target="y")
    salvage.prepare(dataset)
    salvage.train(dataset, force=True)
    return salvage.load_model(folder / "out")


class Feed:
    """Runs the default suite's checks of sensors on one batch, without publishing it."""

    def __init__(self, folder, model):
        self.root = Connections().locate(folder)
        self.model = model
        rules = load_suite(salvage.Dataset(source="rows").guards, "scores").rules
        self.suite = Suite(rules=[rule for rule in rules if rule.type.endswith(("_sensors", "_gap_patterns"))])

    def check(self, rows, start, previous):
        """Return whether the rows from `start` on get a warning, and the state that the next batch starts from."""
        arrow = pa.Table.from_pandas(rows[max(0, start - 1000) :], preserve_index=False)
        table = IngestedTable(self.root, PartList.of(arrow.schema, [write_table(self.root, self.root / "rows", arrow)]))
        new = NewReadings.read(self.model, table, np.arange(len(arrow)) >= min(start, 1000))
        report = Monitor(self.model, table, new, [], set(rows), previous).report()
        state = Batch.model_construct(faults=report.open_faults, machines=report.machines)
        if not report.faults and not report.new_pattern_share:
            return False, state
        checks = validate(self.suite, {}, replace(Evidence.of_frame(rows[:1]), sensors=report), "scores")
        return not all(check.success for check in checks), state


def sound_row(case, feed, rows, split):
    """Also returns the state before each batch, by its first row."""
    model = feed.model
    starts = range(split, len(rows) - BATCH_ROWS + 1, BATCH_ROWS)
    states = {split: None}
    warned = 0
    warned_in_outages = 0
    for start in starts:
        is_warned, states[start + BATCH_ROWS] = feed.check(rows[: start + BATCH_ROWS], start, states[start])
        warned += is_warned
        # The real series have outages of their own, in which every sensor is dead.
        warned_in_outages += is_warned and rows[start : start + BATCH_ROWS][model.features].isna().all(axis=1).any()
    flagged = model.score(rows[split:], history=rows[:split])["review"].mean()
    sound = {"case": case, "rows flagged, %": 100 * flagged, "batches": len(starts), "warned": warned}
    sound["of those, in a real outage"] = int(warned_in_outages)
    return sound, {start: states[start] for start in starts}


def fault_rows(case, feed, rows, states):
    model = feed.model
    starts = list(states)
    relied = [name for name, share in zip(model.features, model.fitted.reliance, strict=True) if share >= 0.2]
    found = []
    for sensor in (name for name in relied if pd.api.types.is_numeric_dtype(rows[name])):
        for number in np.unique(np.linspace(0, len(starts) - 1, FAULTY_BATCHES).astype(int)):
            start = starts[number]
            for fault, spoil in FAULTS.items():
                spoilt = rows[: start + BATCH_ROWS].astype({sensor: float})
                spoilt.loc[start:, sensor] = spoil(spoilt.loc[start:, sensor])
                review = model.score(spoilt[start:], history=spoilt[max(0, start - 200) : start])["review"]
                noticed = feed.check(spoilt, start, states[start])[0]
                found.append({"case": case, "fault": fault, "noticed": noticed, "flagged": review.mean()})
    return found


def error_row(folder, model, rows, split):
    """The RMSE with the main sensor faulty throughout, over that of a model trained without it."""

    def rmse(judged, later):
        return np.sqrt(np.nanmean((judged.predict(later) - later["y"]) ** 2))

    sensor = model.features[model.fitted.reliance.argmax()]
    later = rows[split:]
    without = rmse(trained(folder, rows[:split].drop(columns=sensor)), later)
    row = {"main sensor": sensor, "sound": rmse(model, later) / without}
    for fault in "× 1,000", "stuck", "dead":
        row[fault] = rmse(model, later.assign(**{sensor: FAULTS[fault](later[sensor])})) / without
    return row


def season_row(folder):
    """A model that has seen two winter months meets the rest of the year."""
    rows = read("beijing")[:8760]
    model = trained(folder / "winter", rows[:1400])
    return sound_row("beijing, trained on winter", Feed(folder, model), rows, 1400)[0]


def hidden(rows, features, share):
    is_hidden = np.random.default_rng(0).random((len(rows), len(features))) < share
    return rows.assign(**rows[features].mask(is_hidden))


def probability_rows(folder):
    """The calibration error is the mean distance between predicted and observed shares, in ten steps."""
    rows = read("simulated, 30 sensors")
    rows["y"] = (rows["y"] > 1.3).astype(int)
    model = trained(folder, rows[:3000])
    later = rows[3000:]
    found = []
    for share in HIDDEN_SHARES:
        probabilities = model.predict_proba(hidden(later, model.features, share))[:, 1]
        errors = np.bincount((10 * probabilities).astype(int), probabilities - later["y"])
        found.append({"hidden": f"{share:.0%}", "calibration error": np.abs(errors).sum() / len(later)})
    return found


def interval_row(model, later):
    row = {}
    for share in HIDDEN_SHARES:
        scores = model.score(hidden(later, model.features, share))[later["y"].notna()]
        covered = later["y"].dropna().between(scores["prediction_low"], scores["prediction_high"]).mean()
        width = (scores["prediction_high"] - scores["prediction_low"]).mean()
        row[f"{share:.0%} hidden: covered, width"] = f"{covered:.1%}, {width:.3g}"
    return row


def time_row(model, later):
    """CPU time with all safeguards, over that of the bare prediction."""

    def seconds(function):
        times = []
        for _ in range(5):
            start = time.process_time()
            function()
            times.append(time.process_time() - start)
        return min(times)

    row = {}
    sensor = model.features[model.fitted.reliance.argmax()]
    for name, rows in {"one row": later[:1], "all rows": later, "all under review": later.drop(columns=sensor)}.items():
        table = pa.Table.from_pandas(rows, preserve_index=False)
        bare = seconds(lambda table=table: model.fitted.answer(named_columns(table)))
        row[name] = seconds(lambda table=table: model.score(table)) / bare
    return row


def run_time_row(folder, model, later):
    """CPU time of a scoring run on a new file, over that of the same run with the model's safeguards taken off."""
    rows = pd.concat([later] * (RUN_ROWS // len(later) + 1))[:RUN_ROWS].drop(columns="y")
    rows["time"] = pd.date_range("2024-01-01", periods=RUN_ROWS, freq="min")
    sensor = model.features[model.fitted.reliance.argmax()]
    file = card_file(Connections().locate(folder / "out"), model.id)
    card = ModelCard.load(file)

    def seconds(safeguards):
        card.model_copy(update={"safeguards": safeguards}).save(file)
        shutil.rmtree(folder / "out/scores", ignore_errors=True)
        start = time.process_time()
        salvage.score(folder / "new.parquet", output=folder / "out")
        return time.process_time() - start

    row = {}
    for name, table in {"a run": rows, "a run, all under review": rows.drop(columns=sensor)}.items():
        table.to_parquet(folder / "new.parquet")
        seconds(None)  # it fills the caches
        without = seconds(None)
        row[name] = seconds(card.safeguards) / without
    return row


def shares_by(found, column):
    means = pd.DataFrame(found).groupby(column, sort=False)[["noticed", "flagged"]].agg(["mean", "size"])
    return [
        {column: name, "cases": int(row.iloc[1]), "noticed, %": 100 * row.iloc[0], "rows flagged, %": 100 * row.iloc[2]}
        for name, row in means.iterrows()
    ]


def main(cases):
    if not SHARED.is_dir():
        sys.exit("skipped: benchmarks read their inputs from ../shared, which is absent")
    sound, faults, errors, intervals, times = ([] for _ in range(5))
    for case in cases or [*PLANTS, *SERIES]:
        rows = read(case)
        split = len(rows) * 7 // 10
        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            model = trained(folder / "with", rows[:split])
            feed = Feed(folder, model)
            without_faults, states = sound_row(case, feed, rows, split)
            sound.append(without_faults)
            faults += fault_rows(case, feed, rows, states)
            errors.append({"case": case} | error_row(folder / "without", model, rows, split))
            intervals.append({"case": case} | interval_row(model, rows[split:]))
            timed = run_time_row(folder / "with", model, rows[split:]) | time_row(model, rows[split:])
            times.append({"case": case} | timed)
    if not cases:
        with TemporaryDirectory() as scratch:
            sound.append(season_row(Path(scratch)))
            print_table(
                "Probabilities, on the simulated plant of 30 sensors", probability_rows(Path(scratch) / "classes")
            )
    print_table("Without a fault", sound)
    if faults:
        everything = [fault | {"case": "all"} for fault in faults]
        print_table("Faults in the first batch, by case", shares_by(faults + everything, "case"))
        print_table("Faults in the first batch, by kind", shares_by(faults, "fault"))
    print_table("Error with the main sensor faulty, over that of a model trained without it", errors)
    print_table("90% intervals", intervals)
    print_table(
        "Time with the safeguards over that without: of a run, and of model.score over the bare prediction", times
    )


if __name__ == "__main__":
    main(sys.argv[1:])
