"""Models from unaligned sources: one Dataset beside a pandas and LightGBM script, judged on the same later rows."""

import shutil
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

import salvage
from benchmarks.harness import SHARED, print_table, synthetic
from salvage.settings.source import Source

TEST_SHARE = 0.25


def boosted(train, test, target):
    """Choose the trees' size and number on the latest training rows, then fit on all and predict the test rows."""
    features = train.drop(columns=target)
    cut = int(0.8 * len(train))
    options = {"learning_rate": 0.02, "subsample": 0.8, "subsample_freq": 1, "colsample_bytree": 0.8}
    options |= {"random_state": 0, "verbose": -1, "n_jobs": 1}
    tried = []
    for leaves in (4, 8, 16, 31):
        data = lightgbm.Dataset(features[:cut].to_numpy(), train[target][:cut])
        held = lightgbm.Dataset(features[cut:].to_numpy(), train[target][cut:])
        stop = lightgbm.early_stopping(100, verbose=False)
        model = lightgbm.train(options | {"num_leaves": leaves}, data, 3000, [held], callbacks=[stop])
        tried.append((model.best_score["valid_0"]["l2"], leaves, model.best_iteration))
    _, leaves, trees = min(tried)
    model = lightgbm.train(
        options | {"num_leaves": leaves}, lightgbm.Dataset(features.to_numpy(), train[target]), trees
    )
    return model.predict(test[features.columns].to_numpy())


def by_salvage(dataset, until):
    """Train on the rows up to `until`, and return all rows with their predictions."""
    salvage.train(dataset, run=salvage.prepare(dataset.updated(until=until)).run)
    settings = dataset.model_dump(exclude_defaults=True, include=set(Source.model_fields) - {"source"})
    rows = salvage.read(dataset.source, **settings)
    predictions = salvage.load_model(dataset.output).predict(rows.drop_columns(dataset.target))
    return rows.to_pandas().assign(prediction=np.asarray(predictions))


def compare(job, truth, predictions):
    return [
        {
            "Job": job,
            "By": name,
            "Test rows": len(truth),
            "MAE": mean_absolute_error(truth, predicted),
            "RMSE": root_mean_squared_error(truth, predicted),
            "r²": r2_score(truth, predicted),
        }
        for name, predicted in predictions.items()
    ]


def ladle_table(folder):
    """One row for each heat that has two valid samples: its first, its treatment, and its last as the target."""
    samples = pd.read_csv(folder / "temp.csv", parse_dates=["sampling_time"])
    samples = samples[samples.Temperature.between(1400, 1800)].sort_values("sampling_time", kind="stable")
    heats = samples.groupby("key").agg(
        start=("sampling_time", "first"),
        end=("sampling_time", "last"),
        first=("Temperature", "first"),
        last=("Temperature", "last"),
    )
    heats = heats[heats.pop("end") > heats.start]
    arc = pd.read_csv(folder / "arc.csv", parse_dates=["Arc heating start", "Arc heating end"])
    arc["reactive_power"] = arc.reactive_power.where(arc.reactive_power >= 0)
    arc["seconds"] = (arc.pop("Arc heating end") - arc.pop("Arc heating start")).dt.total_seconds()
    arc["energy"] = arc.active_power * arc.seconds
    heatings = arc.groupby("key").agg(["sum", "mean"])
    heatings.columns = heatings.columns.map("_".join)
    heats = heats.join(heatings).join(arc.groupby("key").size().rename("heatings"))
    for name in ("bulk", "wire"):
        added = pd.read_csv(folder / f"{name}.csv", index_col="key").reindex(heats.index).fillna(0)
        heats = heats.join(added.assign(**{name: added.sum(axis=1)}))
    return heats.join(pd.read_csv(folder / "gas.csv", index_col="key")).sort_values("start")


def ladle(folder):
    shutil.copytree(SHARED / "data/ladle", folder)
    dataset = salvage.Dataset.from_yaml(shutil.copy(Path(__file__).with_name("ladle.yaml"), folder))
    heats = ladle_table(folder)
    start = heats.pop("start")
    until = start.quantile(1 - TEST_SHARE)
    test = heats[start > until]
    rows = by_salvage(dataset.updated(output=str(folder / "out")), until.to_pydatetime())
    ours = rows.set_index(rows.key.astype(int)).prediction[test.index]
    theirs = boosted(heats[start <= until], test, "last")
    return compare("Ladle: last temperature", test["last"], {"Salvage": ours, "pandas and LightGBM": theirs})


def simulate_rates(folder, seed, days=120):
    """Write minute sensors, an hourly analyser, and a lab value a shift that depends on both."""
    rng = np.random.default_rng(seed)
    times = pd.date_range("2024-01-01", periods=days * 1440, freq="min")
    drift = pd.DataFrame(rng.normal(size=(len(times), 10))).ewm(halflife=240).mean()[::-1].to_numpy()
    drift = drift / drift.std(axis=0)
    sensors = pd.DataFrame(drift[:, :8] + rng.normal(0, 0.2, (len(times), 8))).add_prefix("sensor_")
    sensors = sensors.mask(rng.random(sensors.shape) < 0.02).round(3).assign(time=times)
    analyser = pd.DataFrame({"time": times, "purity": drift[:, 8], "moisture": drift[:, 9]})[17::60]
    quality = drift[:, 0] + 0.7 * np.tanh(2 * drift[:, 1]) + drift[:, 8] * (1 + 0.4 * drift[:, 2]) - 0.5 * drift[:, 9]
    lab = pd.DataFrame({"time": times, "quality": quality + rng.normal(0, 0.7, len(times))})[360::480]
    folder.mkdir()
    for name, frame in {"sensors": sensors, "analyser": analyser, "lab": lab}.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return sensors, analyser, lab


def rates(folder, seed):
    sensors, analyser, lab = simulate_rates(folder, seed)
    dataset = salvage.Dataset(
        source=folder / "sensors.csv",
        output=folder / "out",
        time="time",
        target="quality",
        join=[{"name": "gc", "source": folder / "analyser.csv", "tolerance": "1h"}],
        labels={"source": folder / "lab.csv", "tolerance": "0s"},
    )
    table = pd.merge_asof(pd.merge_asof(lab, sensors, on="time"), analyser, on="time").set_index("time")
    until = lab.time.quantile(1 - TEST_SHARE)
    test = table[table.index > until]
    ours = by_salvage(dataset, until.to_pydatetime()).set_index("time").prediction[test.index]
    theirs = boosted(table[table.index <= until], test, "quality")
    job = f"Three rates, simulated, seed {seed}"
    return compare(job, test.quality, {"Salvage": ours, "merge_asof and LightGBM": theirs})


if __name__ == "__main__":
    synthetic()  # stops here, saying why, where the shared inputs are absent
    with tempfile.TemporaryDirectory() as scratch:
        rows = ladle(Path(scratch) / "ladle")
        for seed in range(3):
            rows += rates(Path(scratch) / f"rates-{seed}", seed)
    print_table("Models from sources that Salvage aligns", rows)
