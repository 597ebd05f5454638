from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from salvage import InputError, load_model
from tests.scoring.mill import simulate, week

SENSORS = ["temp", "pressure", "flow", "humidity", "spare"]


def hidden(share):
    rows = simulate(100, 20)
    rows[SENSORS] = rows[SENSORS].mask(np.random.default_rng(0).random((len(rows), len(SENSORS))) < share)
    return rows


def test_intervals_hold_nine_labels_in_ten_and_widen_with_the_gaps(strength_model):
    widths = []
    for share in 0, 0.3, 0.7:
        rows = hidden(share)
        scores = strength_model.score(rows)
        assert 0.87 < rows["strength"].between(scores["prediction_low"], scores["prediction_high"]).mean() < 0.93
        widths.append((scores["prediction_high"] - scores["prediction_low"]).mean())
    assert widths[0] < widths[1] < widths[2]


def test_a_rows_drivers_do_not_depend_on_how_many_are_explained_with_it(strength_model):
    rows = simulate(100, 20).drop(columns="time")
    model = replace(strength_model, floor=101)
    assert model.score(rows)["drivers"][-20:].tolist() == model.score(rows[-100:])["drivers"][-20:].tolist()


def test_a_rows_interval_follows_its_own_gaps(strength_model):
    row = week(0).dropna()[:1]
    scores = [strength_model.score(row.drop(columns=lacking)) for lacking in ("spare", "temp")]
    narrow, wide = ((each["prediction_high"] - each["prediction_low"]).item() for each in scores)
    assert wide > 2 * narrow


@pytest.mark.parametrize("share", [0, 0.3, 0.7])
def test_probabilities_stay_calibrated_as_sensors_go_missing(mill_once, share):
    rows = hidden(share)
    probabilities = load_model(mill_once.root).predict_proba(rows)[:, 1]
    bins = np.digitize(probabilities, [0.1, 0.3, 0.6])
    assert np.abs(np.bincount(bins, probabilities - rows["fail"])).sum() / len(rows) < 0.03


def test_drivers_give_each_sensors_direction(strength_model):
    row = week(0)[:1].assign(temp=np.nan, pressure=3.4, flow=120.0)
    name, size = strength_model.score(row)["drivers"].item().split(", ")[0].split()
    assert name == "pressure"
    assert float(size) == pytest.approx(-4.5, abs=2)


def test_predict_and_predict_proba_agree_with_score(mill_once, strength_model):
    model = load_model(mill_once.root)
    rows = pl.from_pandas(week(0))
    scores = model.score(rows)
    assert model.predict(rows).tolist() == scores["prediction"].to_list()
    assert model.predict_proba(rows).tolist() == scores["probability_0", "probability_1"].to_numpy().tolist()
    with pytest.raises(InputError, match="predicts a quantity"):
        strength_model.predict_proba(rows)


def test_an_earlier_model_is_loaded_by_its_id(mill):
    first = load_model(mill.root).id
    mill.train(training={"estimator": "LogisticRegression"})
    assert load_model(mill.root).id != first
    assert load_model(mill.root, id=first).id == first
    with pytest.raises(InputError, match="no promoted model 'other'"):
        load_model(mill.root, id="other")


def test_a_what_if_table_has_no_stuck_sensors(strength_model):
    variants = week(0).dropna().iloc[[0] * 20].assign(temp=np.linspace(64, 76, 20))
    alone = [strength_model.predict(variants[row : row + 1])[0] for row in range(20)]
    assert strength_model.predict(variants) == pytest.approx(alone)


def test_a_new_category_of_a_main_feature_is_a_gap_under_review(plant):
    table = plant.simulate().to_pandas()
    table["bad"] = ((table["valve"] == "open") ^ (table["a"] > 1.2)).astype(int)
    plant.train(pa.Table.from_pandas(table))
    scores = load_model(plant.root).score(table[:2].assign(valve=["open", "OFFEN"]))
    assert scores["review_reason"].fillna("").tolist() == ["", "valve is far outside its training range"]
