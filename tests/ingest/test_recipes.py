"""The manual's recipes, as they are printed there."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

import salvage
from salvage.dataset import settings_from_yaml

PAGE = Path(__file__).parents[2] / "docs/aligning.md"


def recipe(number):
    settings = settings_from_yaml(re.findall(r"^```yaml\n(.*?)^```", PAGE.read_text(), re.M | re.S)[number])
    return salvage.read(settings.pop("source"), **settings).to_pandas()


def test_the_ladle_recipe_gives_a_row_a_heat_that_never_sees_its_last_sample(shared, monkeypatch):
    monkeypatch.chdir(shared / "data/ladle")
    heats = recipe(1)
    heats = heats.set_index(heats.key.astype(int))
    samples = pd.read_csv("temp.csv").dropna().groupby("key").Temperature
    assert heats.index.is_unique
    assert len(heats) == 3216
    np.testing.assert_array_equal(heats.last_temperature, samples.last().where(samples.count() > 1)[heats.index])
    np.testing.assert_array_equal(heats.Temperature, samples.apply(lambda t: t[t >= 1400].iloc[:1].mean())[heats.index])
    arc = pd.read_csv("arc.csv", parse_dates=[1, 2], index_col="key")
    seconds = (arc.iloc[:, 1] - arc.iloc[:, 0]).dt.total_seconds().groupby("key").sum()
    np.testing.assert_allclose(heats["arc.duration.sum"], seconds.reindex(heats.index))
    bulk = pd.read_csv("bulk.csv", index_col="key").reindex(heats.index).fillna(0)
    np.testing.assert_allclose(heats.filter(like="bulk."), bulk)


def test_the_recipe_for_different_rates_labels_one_step_a_shift(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    minutes = pd.DataFrame({"time": pd.date_range("2024-03-01", periods=1440, freq="min"), "n": np.arange(1440)})
    minutes.rename(columns={"n": "flow"}).to_csv("sensors.csv", index=False)
    minutes[17::60].rename(columns={"n": "purity"}).to_csv("analyser.csv", index=False)
    minutes[361::480].rename(columns={"n": "quality"}).to_csv("lab.csv", index=False)
    table = recipe(0)
    assert len(table) == 288
    assert table.dropna().drop(columns="time").to_numpy().tolist() == [[n + 2, n - 43, n + 1] for n in (360, 840, 1320)]
