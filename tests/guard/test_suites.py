import json
from pathlib import Path

import great_expectations as gx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import salvage
from salvage.errors import GuardError, InputError
from salvage.guard.results import GuardResult
from salvage.pipeline import prepare
from tests.prepared import publish, start

_ = None
TABLE = {"a": [1.5, _, _, 4.5], "b": [1, 2, 3, 4], "c": [_, 2, 3, 5]}
INCLUDED = Path(__file__).parents[2] / "include/expectations"


def failed(run, scope):
    return {check.name: check for check in run.attempt.load(GuardResult, scope).checks if not check.success}


def test_the_editable_suites_start_as_the_defaults():
    defaults = Path(salvage.__file__).parent / "guard/suites"
    assert {f.name: f.read_text() for f in INCLUDED.iterdir()} == {f.name: f.read_text() for f in defaults.iterdir()}


@pytest.mark.parametrize(
    ("guards", "name", "observed"),
    [
        ({"columns": ["a", "z"]}, "schema", "missing: [z]"),
        ({"min_rows": 5}, "row_count", "4"),
        ({"max_missing_share": 0.2}, "missing_share", "0.25"),
        ({"max_column_missing_share": 0.3}, "column_missing_share", "a: 0.5"),
        ({"max_outage_rows": 1}, "outage_rows", "a: 2"),
        ({"max_outage": "1h"}, "outage", "time column"),
        ({"together": [["a", "c"]]}, "together", "together in 1 of the 4"),
    ],
)
def test_a_threshold_stops_the_run_and_leaves_its_result(tmp_path, guards, name, observed):
    run = start(tmp_path, TABLE, guards=guards)
    with pytest.raises(GuardError, match=name):
        prepare.publish(run.attempt)
    assert list(failed(run, "source")) == [name]
    assert observed in failed(run, "source")[name].observed
    assert not list(tmp_path.rglob("manifest.json"))


def test_a_warning_lets_the_run_go_on(tmp_path):
    manifest = publish(tmp_path, TABLE, guards={"min_rows": 5, "severity": {"row_count": "warn"}})
    assert manifest.warnings == ["source, row_count: expected enough rows (min_rows: 5); observed 4"]


def test_an_edited_suite_replaces_the_default_and_makes_a_new_run(tmp_path):
    first = publish(tmp_path, TABLE)
    rule = {"type": "expect_table_column_count_to_equal", "kwargs": {"value": 9}, "severity": "warning"}
    (tmp_path / "source.json").write_text(json.dumps({"expectations": [rule]}))
    second = publish(tmp_path, TABLE, guards={"folder": str(tmp_path)})
    assert second.key != first.key
    assert [warning[-10:] for warning in second.warnings] == ["observed 3"]


@pytest.mark.parametrize(
    ("expectation", "observed"),
    [
        (gx.expectations.ExpectColumnValuesToBeBetween(column="c", max_value=4), "1 unexpected values, such as [5]"),
        (gx.expectations.ExpectColumnPairValuesToBeEqual(column_A="b", column_B="c"), "2 unexpected"),
        (gx.expectations.ExpectColumnMeanToBeBetween(column="nowhere", max_value=4), "an error"),
        (
            gx.expectations.ExpectColumnValuesToNotBeNull(
                column="a", row_condition=gx.expectations.row_conditions.Column("b") > 2
            ),
            "1 unexpected",
        ),
    ],
)
def test_a_suite_saved_by_great_expectations_sees_the_real_values(tmp_path, expectation, observed):
    (tmp_path / "own.json").write_text(json.dumps(gx.ExpectationSuite("own", [expectation]).to_json_dict()))
    with pytest.raises(GuardError) as failure:
        publish(tmp_path, TABLE, guards={"suites": {"source": str(tmp_path / "own.json")}})
    assert observed in str(failure.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "is not a suite"),
        ('{"expectations": [{"type": "expect_magic"}]}', "expect_magic is not valid"),
        ('{"expectations": [{"type": "x", "kwargs": {"a": {"$PARAMETER": "featurs"}}}]}', "nearest is 'features'"),
    ],
)
def test_a_broken_suite_is_refused(tmp_path, content, message):
    (tmp_path / "own.json").write_text(content)
    with pytest.raises(InputError, match=message):
        publish(tmp_path, TABLE, guards={"suites": {"source": str(tmp_path / "own.json")}})


@pytest.mark.parametrize(
    ("spoil", "names"),
    [
        (lambda table: table.set_column(0, "a", pa.array([_, 2.5, 3.5, 4.5])), {"complete"}),
        (lambda table: table.set_column(0, "a", pa.array([np.nan, 2.5, 3.5, 4.5])), {"complete"}),
        (lambda table: table.set_column(0, "a", pa.array([0, 2.5, 3.5, 4.5])), set()),
        (lambda table: table.slice(0, 2), {"planned_rows", "classes"}),
        (lambda table: table.drop(["a"]), {"planned_columns", "complete"}),
        (lambda table: table.set_column(3, "_confidence", pa.array([101.0] * 4)), {"confidence"}),
    ],
)
def test_a_spoilt_subset_is_never_published(tmp_path, spoil, names):
    run = start(tmp_path, {"a": [1.5, 2.5, 3.5, 4.5], "y": list("ppqq")}, "materialize", target="y")
    (file,) = tmp_path.rglob("subset-1-*")
    pq.write_table(spoil(pq.read_table(file)), file)
    with pytest.raises(GuardError):
        prepare.publish(run.attempt)
    assert set(failed(run, "subsets")) == names | {"changed_files"}
    assert not list(tmp_path.rglob("manifest.json"))
    prepare.advance(run.attempt, "materialize")
    assert prepare.publish(run.attempt).subsets[0].rows == 4


def test_guards_compare_with_the_previous_run(tmp_path):
    rng, row = np.random.default_rng(0), np.arange(200)
    sensors = {name: rng.normal(size=200) for name in "abcd"}
    assert publish(tmp_path, sensors).warnings == []
    worse = {name: pa.array(values, mask=(row >= 100) & (name in "ab")) for name, values in sensors.items()}
    assert [warning.split("observed ")[1] for warning in publish(tmp_path, worse).warnings] == [
        "a, b stopped reporting",
        "the missing share rose from 0.0% to 25.0%",
        "a, b go missing together",
        "it has 400 cells, where the previous run's had 800",
    ]
    assert publish(tmp_path, worse, top_k=1).warnings == []


def test_a_guard_can_act_on_bias(tmp_path):
    hot = np.random.default_rng(0).normal(size=2000)
    table = {"temperature": hot} | {name: pa.array(hot * 0 + np.arange(2000) % 7, mask=hot > 0.3) for name in "abc"}
    with pytest.raises(GuardError, match=r"bias.*temperature"):
        publish(tmp_path, table, guards={"max_bias": 0.3})
