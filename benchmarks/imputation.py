"""Time, error and memory of `salvage.Imputer` and its peers on the real tables, with 10% of the known cells hidden.

    python -m benchmarks.imputation [--full]

`--full` adds the pairs of peer and table that take longest, more interval levels, and a table of 20,000 columns.
"""

import json
import sys
import time
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import salvage
from benchmarks.harness import SHARED, best_time, print_table, run_process, synthetic, synthetic_parquet

IDS = ["Id", "ID", "No", "hospital_number", "pup", "sch", "Pass/Fail"]
TIMES = {
    "air_quality": ["Date", "Time"],
    "beijing_pm25": ["No"],
    "secom": ["Time"],
    "wastewater_historian": ["Time"],
    "water_treatment": ["Date"],
}
LONG = {"air_quality", "beijing_pm25", "covid_einstein", "nhanes_raw", "wastewater_historian"}
SLOW = {
    "IterativeImputer": {"secom"},
    "KNNImputer": LONG,
    "miceforest": LONG | {"ames", "chemical_manufacturing", "secom", "water_treatment"},
    "datafiller": {"secom", "nhanes_raw"},
    "datafiller with lags": set(TIMES),
}


def load(name):
    """The varying numeric columns, standardised; the same with cells hidden; and the time columns."""
    source = pd.read_parquet(SHARED / "data" / "tables" / f"{name}.parquet")
    true = source.drop(columns=IDS, errors="ignore").select_dtypes("number").astype(float)
    true = true.loc[:, (true.nunique() > 1) & (true.count() >= 20)]
    true = ((true - true.mean()) / true.std()).set_axis([f"x{at}" for at in range(true.shape[1])], axis=1)
    return true, true.mask(np.random.default_rng(0).random(true.shape) < 0.1), source[TIMES.get(name, [])]


def ours(method, timed):
    def fill(table, times):
        times = times if timed else times[[]]
        return salvage.Imputer(method, time=list(times)).fit_transform(table.join(times))[table.columns]

    return fill


def iterative(table, times):
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    return IterativeImputer(max_iter=10, random_state=0).fit_transform(table)


def nearest(table, times):
    from sklearn.impute import KNNImputer

    return KNNImputer().fit_transform(table)


def forest(table, times):
    from miceforest import ImputationKernel

    # Without mean matching it fills with its predictions, which is its most accurate setting by RMSE.
    kernel = ImputationKernel(table, mean_match_candidates=0, random_state=0)
    kernel.mice(2)
    return kernel.complete_data()


def filler(table, times):
    from datafiller import MultivariateImputer

    return MultivariateImputer(rng=0)(table)


def filler_with_lags(table, times):
    from datafiller import TimeSeriesImputer

    rows = times.sort_values(list(times)).index if len(times.columns) else table.index
    even = table.loc[rows].set_axis(pd.date_range("2026-01-01", periods=len(table), freq="h"))
    return TimeSeriesImputer(lags=(1, -1), add_time_features=False, rng=0)(even).set_axis(rows).sort_index()


IMPUTERS = {
    "mice": ours("mice", timed=False),
    "mice with time": ours("mice", timed=True),
    "auto": ours("auto", timed=True),
    "IterativeImputer": iterative,
    "KNNImputer": nearest,
    "miceforest": forest,
    "datafiller": filler,
    "datafiller with lags": filler_with_lags,
}


def measure(imputer, *names):
    """In a process of its own: seconds and RMSE on each table, once imports and compilation are paid for."""
    warnings.simplefilter("ignore")
    fill = IMPUTERS[imputer]
    results = {}
    fill(*load("mice_boys")[1:])
    for name in names:
        true, table, times = load(name)
        seconds, filled = best_time(lambda: fill(table, times), 1)  # noqa: B023
        if seconds < 0.2:
            seconds, _ = best_time(lambda: fill(table, times))  # noqa: B023
        errors = (np.asarray(filled) - true.to_numpy())[table.isna() & true.notna()]
        results[name] = seconds, float(np.sqrt(np.mean(errors**2)))
    print(json.dumps(results))


def stream(path):
    """In a process of its own: fit on a Parquet file and fill it, batch by batch, keeping no filled batch."""

    def batches():
        return pq.ParquetFile(path, pre_buffer=False).iter_batches(16_384, use_threads=False)

    start = time.perf_counter()
    imputer = salvage.Imputer(time="time").fit_batches(batches())
    fitted = time.perf_counter()
    rows = 0
    gaps = 0
    for filled in imputer.transform_batches(batches()):
        rows, gaps = rows + len(filled), gaps + sum(column.null_count for column in filled.columns)
    print(
        json.dumps({"rows": rows, "gaps left": gaps, "fit s": fitted - start, "fill s": time.perf_counter() - fitted})
    )


def in_process(*arguments):
    _, peak, printed = run_process([sys.executable, "-m", "benchmarks.imputation", *arguments])
    return json.loads(printed.splitlines()[-1]), peak


def compare(names, full):
    results = {}
    peaks = []
    for imputer in IMPUTERS:
        slow = set() if full else SLOW.get(imputer, set())
        chosen = [name for name in names if name not in slow and (name in TIMES or " with " not in imputer)]
        if chosen:
            results[imputer], peak = in_process("measure", imputer, *chosen)
            peaks.append({"imputer": imputer, "tables": len(chosen), "peak GB": peak})
    for side, title in enumerate(["Seconds to fit and fill", "RMSE in standard deviations"]):
        rows = []
        for name in names:
            found = {imputer: result[name][side] for imputer, result in results.items() if name in result}
            row = {"table": name, "shape": "{:,} × {}".format(*load(name)[0].shape)}
            row |= {imputer: found.get(imputer, "") for imputer in results}
            for own in "mice", "mice with time":
                ratio = found[own] / found["IterativeImputer"] if {own, "IterativeImputer"} <= found.keys() else None
                row[f"{own}: {'error ratio' if side else 'speed-up'}"] = (ratio if side else 1 / ratio) if ratio else ""
            rows.append(row)
        print_table(title, rows)
    print_table("Peak memory of each imputer's process, imports included", peaks)


def coverage(name, levels):
    true, table, times = load(name)
    hidden = table.isna() & true.notna()
    shown = table.join(times)
    imputer = salvage.Imputer(time=list(times)).fit(shown)
    row = {"table": name}
    for level in levels:
        low, high = (side[true.columns] for side in imputer.intervals(shown, level))
        row[f"{level:.0%} interval"] = float(((low <= true) & (true <= high)).to_numpy()[hidden].mean())
    return row


def one_row(columns):
    table = synthetic().table("scattered", 5_000, columns)
    imputer = salvage.Imputer(time="time").fit(table)
    row = table.slice(0, 1)
    row = row.set_column(1, row.field(1), pa.nulls(1, pa.float32()))
    return {"columns": columns} | {
        f"{kind} ms": 1000 * best_time(lambda given=given: imputer.transform(given), 20)[0]
        for kind, given in [("Arrow", row), ("pandas", row.to_pandas())]
    }


def main(full):
    synthetic()  # stops, saying why, where the inputs are absent
    names = sorted(path.stem for path in (SHARED / "data" / "tables").glob("*.parquet"))
    compare(names, full)
    levels = [0.8, 0.9, 0.95] if full else [0.9]
    print_table("Share of hidden cells inside the intervals of mice", [coverage(name, levels) for name in names])
    print_table("Filling one simulated row", [one_row(columns) for columns in (50, 500)])
    streamed = []
    for rows, columns in [(1_000_000, 500), *([(2_000, 20_000)] if full else [])]:
        figures, peak = in_process("stream", synthetic_parquet("plant", rows, columns, 0))
        streamed.append({"columns": columns, **figures, "peak GB": peak})
    print_table("mice on a simulated plant, streamed from Parquet", streamed)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["measure", *arguments]:
            measure(*arguments)
        case ["stream", path]:
            stream(path)
        case options:
            main("--full" in options)
