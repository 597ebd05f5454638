import json
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.signal import lfilter

from benchmarks.mechanism import SENSORS, simulate
from salvage.profile.bias import compare_rows
from salvage.profile.mechanism import Mechanism, explain_gaps
from salvage.profile.variables import MAX_FEATURES

pytestmark = pytest.mark.filterwarnings("error")


def explain(columns, **roles):
    return explain_gaps(pa.table(columns), list(columns), **roles)


def verdicts(tables, **scenario):
    simulated = (simulate(seed, **scenario) for seed in range(1000, 1000 + tables))
    return [explain_gaps(table, SENSORS, time, target).verdict for table, _, time, target in simulated]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    "scenario",
    [
        {},
        {"skewed": True, "defects": 0.01},
        {"memory": 0.9, "run": 5},
        {"memory": 0.98, "run": 30},
        {"memory": 1, "run": 99},
    ],
    ids=str,
)
def test_random_gaps_seldom_raise_an_alarm(scenario):
    found = verdicts(100, rows=1000, **scenario)
    assert found.count("related") <= 7
    assert found.count("no_evidence") >= 93


def test_machines_that_take_turns_seldom_raise_an_alarm():
    turns, time, alarms = np.arange(4000).reshape(4, -1).T.ravel(), pa.array(np.arange(4000) // 4), 0
    for seed in range(0, 120, 4):
        machines = pa.concat_tables(simulate(seed + i, rows=1000, memory=0.98, run=30)[0] for i in range(4))
        alarms += explain_gaps(machines.take(turns), SENSORS, time).verdict == "related"
    assert alarms <= 3
    assert explain_gaps(simulate(0, rows=4000, cause="s5")[0], SENSORS, time).verdict == "related"


def test_a_plant_wide_outage_counts_once_for_all_machines():
    alarms = 0
    for seed in range(30):
        table, _, time, _ = simulate(seed, rows=500, memory=0.98, run=30)
        alarms += (
            explain_gaps(pa.concat_tables([table] * 8), SENSORS, pa.concat_arrays([time] * 8)).verdict == "related"
        )
    assert alarms <= 3


@pytest.mark.parametrize("cause", ["s5", "target", "time"])
def test_gaps_with_a_recorded_cause_are_traced_to_it(cause):
    table, _, time, target = simulate(0, cause=cause, related=0)
    mechanism = explain_gaps(table, SENSORS, time, target)
    first = mechanism.relations[0]
    assert (mechanism.verdict, first.columns, first.other or first.role) == ("related", ["s0"], cause)
    assert first.effect > 0.5
    assert first.sentence in mechanism.summary


def test_runs_of_gaps_with_a_cause_are_found():
    assert verdicts(20, cause="s5", memory=0.9, run=5).count("related") >= 18


def test_gaps_that_depend_on_the_unseen_value_are_never_called_random():
    table, *_ = simulate(0, cause="s0", related=0)
    mechanism = explain_gaps(table, SENSORS)
    assert mechanism.verdict == "no_evidence"
    assert "random" not in mechanism.summary
    assert "MAR against MNAR" in mechanism.caveat


def test_a_relation_gives_the_shares_of_gaps(rng):
    line = rng.permutation(["a"] * 600 + ["b"] * 400)
    gone = (line == "b") & (np.cumsum(line == "b") % 2 == 0)
    readings = {name: np.where(gone, np.inf, rng.normal(size=1000)) for name in ("flow", "level")}
    (relation,) = explain({"line": line, **readings}).relations
    assert relation.columns == ["flow", "level"]
    assert relation.effect == pytest.approx((1 - 0.25) / np.sqrt(0.4 * 0.6), rel=1e-4)
    assert relation.sentence == (
        "'flow' and 1 more are missing in 50% of the rows where 'line' is 'b', against 0% of the others."
    )


def test_nightly_gaps_are_tied_to_the_clock(rng):
    hours = np.arange(24 * 60)
    time = pa.array(np.datetime64("2026-01-01T00:00:00") + hours * 3600)
    (relation,) = explain({"lab": np.where(hours % 24 < 6, np.nan, rng.normal(size=len(hours)))}, time=time).relations
    assert (relation.level, relation.missing_when_high, relation.missing_when_low) == ("from 00:00 to 06:00", 1, 0)


def test_one_long_outage_is_weak_evidence():
    drift = np.arange(5000.0)
    mechanism = explain({"wear": drift, "late": np.where(drift < 2000, np.nan, drift % 7)}, time=pa.array(drift))
    assert mechanism.verdict == "no_evidence"
    assert "weak evidence" in mechanism.summary
    assert mechanism.little.p_value is None
    assert "independent rows" in mechanism.little.reason


def test_littles_statistic_agrees_with_a_direct_fit_of_the_likelihood(rng):
    cells = rng.integers(0, 4, (400, 3)) + rng.integers(0, 3, (400, 1)).astype(float)  # no outliers to pull in
    cells[rng.random(cells.shape) < 0.15] = np.nan
    seen = ~np.isnan(cells)
    blocks = [(p, cells[(seen == p).all(axis=1)][:, p]) for p in np.unique(seen, axis=0) if p.any()]

    def normals(parameters):
        factor = np.zeros((3, 3))
        factor[np.tril_indices(3)] = parameters[3:]
        return [(block, parameters[:3][p], (factor @ factor.T)[np.ix_(p, p)]) for p, block in blocks]

    def misfit(parameters):
        return -sum(stats.multivariate_normal(m, c).logpdf(block).sum() for block, m, c in normals(parameters))

    fitted = normals(optimize.minimize(misfit, [2, 2, 2, 1, 0, 1, 0, 0, 1]).x)
    expected = sum(len(b) * (b.mean(axis=0) - m) @ np.linalg.solve(c, b.mean(axis=0) - m) for b, m, c in fitted)
    little = explain(dict(zip("abc", cells.T, strict=True))).little
    assert little.statistic == pytest.approx(expected, rel=1e-3)
    assert little.degrees_of_freedom == 9
    assert little.p_value == pytest.approx(stats.chi2.sf(expected, 9), rel=1e-2)


def test_units_do_not_matter():
    table, *_ = simulate(0, cause="s5")
    scaled = {name: table[name].to_numpy() for name in SENSORS}
    scaled |= {"s5": scaled["s5"] + 1e11, "s1": scaled["s1"] * 1e300, "s2": scaled["s2"] * 1e-20, "k": np.ones(2000)}
    plain, odd = explain_gaps(table, SENSORS), explain(scaled)
    assert odd.relations[0].effect == pytest.approx(plain.relations[0].effect, rel=1e-3)
    assert odd.little.statistic == pytest.approx(plain.little.statistic, rel=1e-3)


def test_twin_columns_leave_littles_test_undefined():
    table, *_ = simulate(0, cause="s5")
    mechanism = explain_gaps(table.append_column("twin", table["s5"]), [*SENSORS, "twin"])
    assert mechanism.verdict == "related"
    assert mechanism.little.statistic is None
    assert mechanism.little.reason == "some columns are copies or sums of others"


@pytest.mark.parametrize(
    ("columns", "verdict"),
    [
        ({"a": [1.0, 2.0, 3.0]}, "no_gaps"),
        ({"a": [None]}, "untestable"),
        ({"a": [None, 1, 2] * 20, "b": [7] * 60}, "untestable"),
    ],
)
def test_tables_without_anything_to_test(columns, verdict):
    mechanism = explain(columns)
    assert (mechanism.verdict, mechanism.p_value, mechanism.relations) == (verdict, None, [])


def test_a_very_wide_table_is_tested_in_part_and_says_so(rng):
    cells = np.where(rng.random((MAX_FEATURES + 50, 100)) < 0.3, np.nan, rng.normal(size=(MAX_FEATURES + 50, 100)))
    mechanism = explain({f"s{i}": column for i, column in enumerate(cells)})
    assert mechanism.columns_tested == 500
    assert "500 of 2,050 features" in mechanism.summary


KINDS = [
    (st.floats(), pa.float64()),
    (st.floats(width=32), pa.float32()),
    (st.integers(-(2**63), 2**63 - 1), pa.int64()),
    (st.integers(0, 2), pa.uint8()),
    (st.booleans(), pa.bool_()),
    (st.sampled_from(["", " ", "a", "b"]), pa.string()),
    (st.sampled_from(["", "a", "b"]), pa.dictionary(pa.int8(), pa.string())),
    (st.sampled_from([Decimal("1.5"), Decimal(2)]), pa.decimal128(5, 1)),
    (st.dates(date(2000, 1, 1), date(2001, 1, 1)), pa.date32()),
    (st.integers(0, 10**9), pa.timestamp("s", "Europe/Berlin")),
    (st.sampled_from([timedelta(1), timedelta(2)]), pa.duration("s")),
    (st.just([1]), pa.list_(pa.int8())),
    (st.none(), pa.null()),
]


@given(st.data(), st.sampled_from([0, 1, 11, 60]))
def test_any_table_gives_results_that_load_again(data, rows):
    rng = np.random.default_rng(rows)

    def column():
        cells, kind = data.draw(st.sampled_from(KINDS))
        return pa.array([None, *data.draw(st.lists(cells, min_size=3, max_size=4))], kind).take(
            rng.integers(0, 4, rows)
        )

    table, time, target = pa.table({name: column() for name in "abc"}), column(), column()
    mechanism = explain_gaps(table, "abc", time, target)
    assert Mechanism.model_validate_json(mechanism.to_bytes()) == mechanism  # NaN would come back as null
    bias = compare_rows(table, "abc", rng.random(rows) < 0.5, time, target)
    assert json.loads(bias.to_bytes()) == bias.model_dump()


def test_real_gaps_with_a_known_cause(shared):
    table = pq.read_table(shared / "data/tables/ames.parquet")
    first = explain_gaps(table, table.column_names).relations[0]
    assert (first.columns, first.other, first.missing_when_low) == (["FireplaceQu"], "Fireplaces", 1)


def machines_in_turn(seed, machines, cuts_out_when_hot=False):
    """Each machine has drifting sensors and outages of its own, and no two rows share a time."""
    rng = np.random.default_rng(seed)
    values = lfilter([0.14], [1, -0.99], rng.normal(size=(1000, machines, 5)), axis=0)
    is_hot = values[:, :, 1] > 0.5
    for machine, sensor, _ in np.ndindex(machines, 5, 3):
        start = rng.integers(1000)
        values[start : start + rng.integers(20, 120), machine, sensor] = np.nan
    if cuts_out_when_hot:
        values[:, :, 0] = np.where(is_hot, np.nan, 1 + rng.normal(size=is_hot.shape))
    table = pa.table({f"s{sensor}": values[:, :, sensor].ravel() for sensor in range(5)})
    return explain_gaps(table, table.column_names, time=pa.array(np.arange(len(table))))


@pytest.mark.parametrize("machines", [2, 5])
def test_machines_that_take_turns_without_a_group_give_no_false_evidence(machines):
    assert sum(machines_in_turn(seed, machines).verdict == "related" for seed in range(20)) <= 2


def test_a_real_relation_still_shows_among_machines_that_take_turns():
    assert sum(machines_in_turn(seed, 5, cuts_out_when_hot=True).verdict == "related" for seed in range(10)) >= 8
