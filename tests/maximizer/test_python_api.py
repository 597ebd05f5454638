import inspect
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import salvage
from salvage.settings.search import SearchSettings
from tests.maximizer.plain import generators, random_table, with_gaps


def test_maximize_has_every_search_setting_with_its_default():
    parameters = inspect.signature(salvage.maximize).parameters
    defaults = {name: parameters[name].default for name in SearchSettings.model_fields}
    assert SearchSettings.parse(defaults | {"weights": {}}) == SearchSettings()


@pytest.mark.parametrize(
    ("call", "nearest"),
    [
        (lambda: salvage.maximize(np.ones((2, 2)), min_row=1), "min_rows"),
        (lambda: salvage.greedy(tabel=np.ones((2, 2))), "table"),
        (lambda: salvage.Imputer(metod="mean"), "method"),
    ],
)
def test_a_misspelt_setting_names_the_nearest(call, nearest):
    with pytest.raises(salvage.SalvageError, match=f"the nearest is '{nearest}'"):
        call()


@given(generators)
def test_the_table_of_the_frontier_gives_the_columns_of_every_width(rng):
    seen = random_table(rng, 60, 8)[:, rng.integers(8, size=14)]
    frontier = salvage.maximize(with_gaps(seen), min_columns=int(rng.choice([1, 3])), require=[5] * rng.integers(2))
    table = frontier.to_pandas()
    assert table["rows"].tolist() == frontier.rows
    columns = set()
    for row in table[table["rows"] > 0].itertuples():
        columns = (columns | set(row.added)) - set(row.dropped)
        assert sorted(columns) == frontier.columns(row.width)


def test_reprs_stay_short_on_a_wide_table():
    table = with_gaps(np.random.default_rng(0).random((5, 3000)) > 0.1)
    frontier = salvage.maximize(table)
    assert max(len(repr(shown)) for shown in (frontier, frontier.top(1), salvage.greedy(table))) < 100


def test_a_frontier_draws_itself_and_says_when_there_is_none():
    table = pd.DataFrame({"<b>": [1, None, None, 4], "b": [1, 2, 3, 4]})
    page = ElementTree.fromstring(f"<div>{salvage.maximize(table)._repr_html_()}</div>")
    assert len(page.findall(".//{*}polyline")) == 2
    assert [cell.text for cell in page.find("table/tbody/tr")] == ["1", "1", "4", "4", "True"]
    refusal = salvage.maximize(table, require=["<b>"], min_rows=3)._repr_html_()
    assert "no sub-set meets" in refusal
    assert "<b>" not in refusal
