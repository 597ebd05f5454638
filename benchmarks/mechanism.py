"""How often the tests of gaps and of bias raise an alarm on simulated tables whose mechanism is known.

python -m benchmarks.mechanism [TABLES]
"""

import sys

import numpy as np
import pyarrow as pa
from scipy.signal import lfilter

from benchmarks.harness import print_table
from salvage.profile.bias import compare_rows
from salvage.profile.mechanism import explain_gaps

SENSORS = [f"s{i}" for i in range(8)]


def outages(rng, rows, length, share=0.05):
    """Runs of a mean length, at random places."""
    gone = np.zeros(rows, bool)
    count = max(1, rng.poisson(rows * share / length))
    for start, run in zip(rng.integers(0, rows, count), rng.geometric(1 / length, count), strict=True):
        gone[start : start + run] = True
    return gone


def simulate(seed, rows=2000, memory=0.0, run=1, related=0.5, skewed=False, defects=0.2, cause=None):
    """Sensors that share a factor and keep `memory` of their last reading; a target; gaps at random.

    With a cause (a sensor, the target or the time), s0 has more gaps: they start more often where the cause is high.
    """
    rng = np.random.default_rng(seed)
    series = lfilter([1], [1, -memory], rng.standard_normal((len(SENSORS) + 2, rows + 500)))[:, 500:]
    series = (series - series.mean(axis=1, keepdims=True)) / series.std(axis=1, keepdims=True)
    sensors = np.sqrt(related) * series[0] + np.sqrt(1 - related) * series[2:]
    quality = series[1] + rng.standard_normal(rows) / 2
    target = quality > np.quantile(quality, 1 - defects)
    gaps = np.array([outages(rng, rows, run) for _ in SENSORS])
    if cause:
        drivers = {"target": target, "time": np.linspace(-2, 2, rows), **dict(zip(SENSORS, sensors, strict=True))}
        odds = np.exp(1.5 * drivers[cause])
        starts = rng.random(rows) < 0.15 / run * odds / odds.mean()
        gaps[0] |= np.convolve(starts, np.ones(run))[:rows] > 0
    readings = np.exp(1.5 * sensors) if skewed else sensors
    table = pa.table({name: np.where(gone, np.nan, x) for name, x, gone in zip(SENSORS, readings, gaps, strict=True)})
    time = pa.array(np.datetime64("2026-01-01T00:00:00") + np.arange(rows) * 3600)
    return table, ~gaps[:3].any(axis=0), time, pa.array(target.astype(np.int8))


def alarm_rates(tables, **scenario):
    """The shares of tables on which each test finds something.

    The pair is the gaps of s0 against s5, as the only test. The sub-set is the complete rows of s0, s1 and s2.
    """
    single = []
    gaps = []
    little = []
    differ = []
    guard = []
    for seed in range(tables):
        table, kept, time, target = simulate(seed, **scenario)
        mechanism = explain_gaps(table, SENSORS, time, target)
        bias = compare_rows(table, SENSORS, kept, time, target)
        alone = compare_rows(table, ["s5"], np.isfinite(table["s0"].to_numpy()))
        single.append(any(each.p_value < 0.05 for each in alone.features))
        gaps.append(mechanism.verdict == "related")
        little += [] if mechanism.little.p_value is None else [mechanism.little.p_value < 0.05]
        differ.append(any(each.p_value < 0.05 for each in (bias.target, bias.time, *bias.features) if each))
        guard.append(bias.effect > 0)
    return {
        "One pair alone": np.mean(single),
        "Gaps not random": np.mean(gaps),
        "Little's test": np.mean(little) if len(little) >= tables / 2 else None,
        "Kept rows differ": np.mean(differ),
        "Bias above 0": np.mean(guard),
    }


FALSE_ALARMS = {
    "MCAR": {},
    "MCAR, 200 rows": {"rows": 200},
    "MCAR, skewed sensors, 1% defects": {"skewed": True, "defects": 0.01},
    "MCAR, drifting sensors": {"memory": 0.98},
    "MCAR in runs of 5, drifting sensors": {"memory": 0.9, "run": 5},
    "MCAR in runs of 30, drifting sensors": {"memory": 0.98, "run": 30},
    "MCAR in runs of 30, skewed, 1% defects": {"memory": 0.98, "run": 30, "skewed": True, "defects": 0.01},
    "MCAR in runs of 200, random walks": {"memory": 1, "run": 200},
}
DETECTIONS = {
    "MAR on a sensor": {"cause": "s5"},
    "MAR on a sensor, 200 rows": {"cause": "s5", "rows": 200},
    "MAR on the target": {"cause": "target"},
    "MAR on time": {"cause": "time"},
    "MAR on time, 200 rows": {"cause": "time", "rows": 200},
    "MAR in runs of 5, drifting sensors": {"cause": "s5", "memory": 0.9, "run": 5},
    "MAR in runs of 30, drifting sensors": {"cause": "s5", "memory": 0.98, "run": 30},
    "MAR in runs of 30, 10,000 rows": {"cause": "s5", "memory": 0.98, "run": 30, "rows": 10_000},
    "MNAR, correlated sensors": {"cause": "s0"},
    "MNAR, independent sensors (no test can see it)": {"cause": "s0", "related": 0},
}


def main(tables=300):
    for title, scenarios, count in ("False alarms", FALSE_ALARMS, tables), ("Detections", DETECTIONS, tables // 3):
        rows = []
        for name, scenario in scenarios.items():
            rates = alarm_rates(count, **scenario)
            rows.append({"Gaps": name} | {k: "undefined" if v is None else f"{v:.1%}" for k, v in rates.items()})
        print_table(f"{title} at a nominal 5%, on {count} simulated tables each", rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
