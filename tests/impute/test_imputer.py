"""The contract that every method keeps."""

import json
from datetime import timedelta
from decimal import Decimal
from typing import get_args

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from salvage import Imputer, InputError
from salvage.impute import TRUSTED_TYPES
from salvage.settings.imputation import Imputation, Method

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
METHODS = get_args(Method)
LARGE = 2**53 + 1


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


@pytest.fixture
def mixed():
    gap = np.arange(40) % 7 == 3
    table = pd.DataFrame(
        {
            "float": np.linspace(0, 1, 40),
            "single": np.linspace(0, 1, 40, dtype=np.float32) ** 2,
            "large": pd.array(LARGE + 2 * np.arange(40), "Int64"),
            "byte": pd.array(np.arange(40) % 5, "UInt8"),
            "arrow": pd.array(np.arange(40), "int32[pyarrow]"),
            "switch": pd.array(np.arange(40) % 3 == 0, "boolean"),
            "valve": pd.array(["open", "shut"] * 20, "string"),
            "grade": pd.Categorical([3, 1, 2, 1] * 10, [3, 2, 1], ordered=True),
            "money": [Decimal(cents) / 4 for cents in range(40)],
            "id": pd.Series([f"{row:03}" for row in range(40)], dtype=object),
        }
    )
    for shift, name in enumerate(table):
        table.loc[np.roll(gap, shift), name] = None
    table = table.assign(whole=np.arange(40), time=pd.date_range("2026-01-01", periods=40, freq="h", tz="CET"))
    return table.set_axis([7, 7, *range(38, 0, -1)])


def test_fills_every_gap_and_changes_nothing_else(method, mixed):
    before = mixed.copy()
    imputer = Imputer(method, time="time")
    filled = imputer.fit_transform(mixed)
    pd.testing.assert_frame_equal(mixed, before)
    assert filled.notna().all(axis=None)
    assert filled.dtypes.equals(mixed.dtypes)
    assert filled.index.equals(mixed.index)
    for name in mixed:
        seen = mixed[name].notna().to_numpy()
        assert filled[name][seen].tolist() == mixed[name][seen].tolist()
    pd.testing.assert_frame_equal(imputer.flags(mixed), mixed.drop(columns="time").isna())


@pytest.mark.parametrize("convert", [pa.table, pl.from_pandas])
def test_other_tables_come_back_as_their_own_kind(method, mixed, convert):
    mixed = mixed.reset_index(drop=True).astype({"valve": "category"}).drop(columns="grade")
    table = convert(mixed)
    filled = Imputer(method).fit_transform(table)
    assert type(filled) is type(table)
    assert list(filled.schema) == list(table.schema)
    assert list(map(str, pa.table(filled).schema.types)) == list(map(str, pa.table(table).schema.types))
    assert pa.table(filled).to_pydict() == pa.table(Imputer(method).fit_transform(mixed)).to_pydict()


def test_arrays(method):
    values = np.array([[1, 2], [np.nan, 4], [3, np.nan], [4, 8]], np.float32)
    imputer = Imputer(method).fit(values)
    filled = imputer.transform(values)
    assert filled.dtype == np.float32
    assert np.array_equal(filled, imputer.transform(pd.DataFrame(values)))
    with pytest.raises(InputError, match="expecting 2 features"):
        imputer.transform(values[:, :1])


def test_every_kind_of_missing_is_filled(method):
    table = pa.table({"x": [1, np.nan, None, np.inf, 1], "word": ["a", "", " ", None, "a"]})
    assert Imputer(method).fit_transform(table).to_pydict() == {"x": [1] * 5, "word": ["a"] * 5}


def test_columns_are_matched_by_name(method, sensors, hide):
    table = hide(sensors())
    imputer, backwards = Imputer(method, time="time").fit(table), list(table)[::-1]
    pd.testing.assert_frame_equal(imputer.transform(table[backwards]), imputer.transform(table)[backwards])


def test_an_absent_column_is_missing_and_an_extra_one_is_carried(method, mixed):
    imputer = Imputer(method).fit(mixed)
    filled = imputer.transform(mixed.drop(columns=["single", "valve", "switch"]).assign(extra=np.nan))
    assert list(filled) == [*mixed, "extra"]
    assert filled["extra"].isna().all()
    assert filled["single"].between(0, 1).all()
    assert set(filled["valve"]) <= {"open", "shut"}
    assert filled["switch"].dtype == bool
    untyped = imputer.transform(mixed.assign(single=None, valve=np.nan, switch=np.nan))
    pd.testing.assert_frame_equal(untyped, filled.drop(columns="extra"))


def test_one_row_and_none(method, mixed):
    imputer = Imputer(method, time="time").fit(mixed)
    assert imputer.transform(mixed.iloc[[3]]).notna().all(axis=None)
    pd.testing.assert_frame_equal(imputer.transform(mixed.iloc[:0]), mixed.iloc[:0])


def test_a_column_that_was_empty_gets_a_constant_and_keeps_its_later_values(method):
    training = pd.DataFrame({"a": [0, 1], "b": np.nan, "word": None})
    with pytest.warns(UserWarning, match="no value to learn from in 'b', 'word'"):
        imputer = Imputer(method, bounds={"b": (0, 9)}).fit(training)
    later = pd.DataFrame({"a": [0, 1], "b": [7, np.nan], "word": ["open", None]})
    assert imputer.transform(later).to_dict("list") == {"a": [0, 1], "b": [7, 0], "word": ["open", "missing_value"]}
    assert imputer.transform(training[["a"]]).to_dict("list") == {"a": [0, 1], "b": [0, 0], "word": [0, 0]}
    assert imputer.flags(later).equals(later.isna())


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, pl.DataFrame])
def test_a_stray_word_among_numbers_is_a_gap(convert):
    imputer = Imputer("mean").fit(pd.DataFrame({"pH": [5.0, 7.0]}))
    batch = convert({"pH": ["5.5", "Não Realizado", None]})
    assert pa.table(imputer.transform(batch))["pH"].to_pylist() == [5.5, 6, 6]
    assert imputer.flags(batch)["pH"].tolist() == [False, True, True]


def test_a_stray_word_does_not_make_a_sensor_a_category():
    table = pd.DataFrame({"flow": [1.5, 2.5] * 10 + ["offline"], "code": ["01", "02"] * 10 + ["spare"]})
    filled = Imputer("mean").fit_transform(table)
    assert filled["flow"].tolist() == [1.5, 2.5] * 10 + [2]
    assert filled["code"].equals(table["code"])


@pytest.mark.parametrize("valve", ["open", "half"])
def test_fewer_or_new_categories_are_accepted(method, valve):
    imputer = Imputer(method).fit(pd.DataFrame({"valve": ["open", "shut"] * 20, "flow": [9.0, 1.0] * 20}))
    filled = imputer.transform(pd.DataFrame({"valve": pd.Categorical([valve, None]), "flow": [np.nan, 1]}))
    assert filled["valve"][0] == valve
    assert filled["valve"][1] in {"open", "shut", valve}
    assert 1 <= filled["flow"][0] <= 9


def test_awkward_scales_stay_finite(method, sensors, hide):
    table = sensors(memory=0.9)
    table = table.assign(huge=table.s0 * 1e11, twin=table.s1, constant=0.1, spike=[1.7e308] * 3 + [1.0] * 397)
    imputer = Imputer(method, time="time").fit(hide(table))
    filled = imputer.transform(hide(table))
    assert np.isfinite(filled.drop(columns="time")).all(axis=None)
    assert (filled["constant"] == 0.1).all()
    json.dumps(imputer.validate(table), allow_nan=False)


def test_fills_stay_within_bounds(method):
    training = pd.DataFrame({"a": np.arange(100.0), "b": 2 * np.arange(100.0)})
    batch = pd.DataFrame({"a": [500.0, 500.0], "b": [1000, np.nan]})
    assert Imputer(method).fit(training).transform(batch[1:])["b"][1] <= 198
    assert Imputer(method, bounds={"b": (None, 50)}).fit(training).transform(batch)["b"].tolist() == [1000, 50]


def test_a_batch_of_whole_readings_does_not_round_a_fractional_sensor(method):
    imputer = Imputer(method, max_gap=0).fit(pd.DataFrame({"x": [0.25, 0.75]}))
    assert imputer.transform(pa.table({"x": [1, None]}))["x"].to_pylist() == [1, 0.5]
    assert imputer.transform(pd.DataFrame({"x": [1, None]}, dtype="Int64"))["x"].tolist() == [1, 0.5]


def test_text_that_never_repeats_stays_out_of_the_model(method, sensors, hide):
    table = hide(sensors(rows=3000).assign(serial=[f"n{row}" for row in range(3000)]))
    imputer = Imputer(method).fit(table)
    assert imputer.transform(table)["serial"].isin(table["serial"].dropna()).all()
    assert len(skops.io.dumps(imputer)) < 200_000


def test_works_in_a_pipeline(method, sensors, hide):
    table = sensors().drop(columns="time")
    pipeline = clone(make_pipeline(Imputer(method, bounds={"s0": (-9, 9)}), Ridge())).set_output(transform="pandas")
    pipeline.fit(hide(table), table.s0)
    assert pipeline.score(table.drop(columns="s5"), table.s0) > 0.8
    assert list(pipeline[0].get_feature_names_out()) == list(table)


@pytest.mark.filterwarnings("ignore:there is no value to learn from")
@pytest.mark.parametrize("output", ["default", "pandas"])
def test_cross_validates_with_roles_and_a_column_that_one_fold_leaves_empty(method, output, sensors, hide):
    true = sensors(memory=0.9)
    table = hide(true).assign(line=["A", "B"] * 200, fitted_late=true.s1.where(true.index >= 350))
    pipeline = make_pipeline(Imputer(method, time="time", group="line"), Ridge()).set_output(transform=output)
    assert cross_val_score(pipeline, table, true.s0, cv=4, error_score="raise").min() > 0.7
    assert list(pipeline.fit(table, true.s0)[0].get_feature_names_out()) == list(table.drop(columns=["time", "line"]))


def test_keep_roles_overrides_the_default(sensors):
    table = sensors()
    assert "time" in Imputer(time="time", keep_roles=True).fit_transform(table, table.s0)
    assert "time" not in Imputer(time="time", keep_roles=False).fit_transform(table)


@parametrize_with_checks([Imputer(), Imputer("mean"), Imputer("auto", causal=True)])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


def test_round_trips_through_skops(method, sensors, hide):
    table = hide(sensors(memory=0.9).assign(valve=["open", "shut"] * 200))
    imputer = Imputer(method, time="time", max_gap=timedelta(minutes=2)).fit(table)
    stored = skops.io.loads(skops.io.dumps(imputer), trusted=TRUSTED_TYPES)
    pd.testing.assert_frame_equal(stored.transform(table), imputer.transform(table), check_exact=True)


def test_batches_give_what_the_whole_table_gives(method, sensors, hide):
    table = hide(sensors(memory=0.9).assign(valve=["open", "shut"] * 200))
    batches = [table[start : start + 70] for start in range(0, 400, 70)]
    whole = Imputer(method, time="time").fit_transform(table)
    imputer = Imputer(method, time="time").fit_batches(iter(batches))
    by_batch = pd.concat(imputer.transform_batches(iter(batches)))
    pd.testing.assert_frame_equal(by_batch, whole, atol=0.01)


@given(
    st.sampled_from(METHODS),
    st.lists(
        st.tuples(
            st.none() | st.integers(0, 5),
            st.none() | st.floats(),
            st.none() | st.integers(-(2**63), 2**63 - 1),
            st.sampled_from([None, "", "a", "b"]),
        ),
        max_size=40,
    ),
)
def test_any_table_is_completed(method, rows):
    table = pa.table(dict(zip(["time", "x", "n", "word"], zip((0, 1.0, 1, "a"), *rows, strict=True), strict=True)))
    imputer = Imputer(method, time="time").fit(table)
    filled, kept = imputer.transform(table), ~imputer.flags(table)
    assert not imputer.flags(filled).any(axis=None)
    assert all(filled[name].filter(kept[name].to_numpy()) == table[name].filter(kept[name].to_numpy()) for name in kept)
    json.dumps(imputer.validate(table), allow_nan=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "knn"}, "method: .*'mice'"),
        ({"time": "Time"}, "nearest is 'time'"),
        ({"time": "valve"}, "'valve' holds no times"),
        ({"group": "valves"}, "nearest is 'valve'"),
        ({"max_gap": "5min"}, "needs a time column"),
        ({"max_gap": -1}, "max_gap"),
        ({"bounds": {"flaot": (0, 1)}}, "nearest is 'float'"),
        ({"bounds": {"float": (1, 0)}}, "reversed"),
        ({"bounds": {"valve": (0, 1)}}, "is a category"),
    ],
)
def test_bad_options_are_refused(mixed, options, message):
    with pytest.raises(InputError, match=message):
        Imputer(**options).fit(mixed)


def test_bad_tables_are_refused(mixed):
    with pytest.raises(NotFittedError):
        Imputer().transform(mixed)
    with pytest.raises(InputError, match="no rows"):
        Imputer().fit(mixed.iloc[:0])
    with pytest.raises(InputError, match="'float' held numbers"):
        Imputer().fit(mixed).transform(mixed.assign(float=mixed["time"]))
    with pytest.raises(InputError, match="with a value to learn from"):
        Imputer().fit(pd.DataFrame({"a": [np.nan]}))
    with pytest.raises(InputError, match="none of the fitted columns"):
        Imputer().fit(mixed).transform(mixed.rename(columns=str.upper))


def test_settings_become_arguments(sensors):
    settings = Imputation.parse({"method": "previous", "max_gap": "1min", "bounds": {"s0": [7, None], "other": [0, 1]}})
    table = sensors(rows=6)[["time", "s0"]].assign(s0=[1, None, 30, None, None, 2])
    filled = Imputer(time="time", **settings.options(["s0"])).fit_transform(table)
    assert filled["s0"].tolist() == [1, 7, 30, 11, 11, 2]
