"""Untouched exports of real systems."""

from datetime import date, datetime

import numpy as np
import pyarrow.parquet as pq
import pytest

from salvage.errors import InputError

# The options, the shape, the missing cells, and the first cell of the first column.
EXPORTS = [
    ("covid_einstein.xlsx", {}, (5644, 111), 551_683, "44477f75e8169d2"),
    ("secom.csv.zip", {}, (1567, 592), 41_951, datetime(2008, 7, 19, 11, 55)),
    ("air_quality.csv", {}, (9357, 15), 16_701, date(2004, 3, 10)),
    ("air_quality.xlsx", {}, (9357, 15), 16_701, date(2004, 3, 10)),
    ("kamyr_digester.csv", {}, (301, 23), 352, "31-00:00"),
    ("ames.csv", {}, (1460, 81), 6965, 1),
    ("water_treatment.data", {}, (527, 39), 591, "D-1/3/90"),
    ("water_treatment.data", {"time": "column_1", "time_format": "D-%d/%m/%y"}, (527, 39), 591, datetime(1990, 3, 1)),
    ("wastewater_historian.txt", {}, (8640, 49), 156_934, datetime(2013, 1, 1, 0, 5)),
    ("pi_french.csv", {}, (46_415, 2), 60, datetime(2013, 6, 6, 0, 4)),
    ("pi_datalink.csv", {"table": 1}, (108_326, 2), 2, datetime(2011, 5, 14)),
    ("pi_datalink.csv", {"table": 2}, (4513, 2), 20, datetime(2011, 5, 14)),
    ("toa5.txt", {}, (11_163, 50), 75_243, datetime(2022, 5, 16, 12, 30)),
    ("alsoenergy.csv", {}, (1440, 20), 16, datetime(1990, 10, 9)),
    ("sma_portal.csv", {"decimal": "."}, (663, 5), 1050, datetime(2024, 7, 26, 0, 15)),
    ("ysi_exo.csv", {}, (1149, 26), 0, date(2021, 9, 8)),
]


@pytest.mark.parametrize(("name", "options", "shape", "missing", "first"), EXPORTS, ids=[row[0] for row in EXPORTS])
def test_reading(read, shared, name, options, shape, missing, first):
    table = read(shared / "data/files" / name, **options).table
    assert (table.shape, sum(column.null_count for column in table.columns)) == (shape, missing)
    assert table[0][0].as_py() == first


@pytest.mark.parametrize("name", ["wastewater_historian.txt", "secom.csv.zip", "air_quality.csv", "kamyr_digester.csv"])
def test_values_equal_those_of_the_typed_table(read, shared, name):
    table = read(shared / "data/files" / name).table
    expected = pq.read_table(shared / "data/tables" / f"{name.split('.')[0]}.parquet")
    assert table.column_names == [name.strip() for name in expected.column_names]
    for ours, theirs in zip(table.columns, expected.columns, strict=True):
        if theirs.type == "double":
            np.testing.assert_allclose(ours.to_numpy(), theirs.to_numpy(), rtol=1e-12)
        elif "secom" not in name:  # whoever saved it swapped days and months
            assert ours.to_pylist() == theirs.to_pylist()


@pytest.mark.parametrize(("name", "setting"), [("pi_datalink.csv", "set table"), ("sma_portal.csv", "set decimal")])
def test_ambiguous_exports_name_their_setting(read, shared, name, setting):
    with pytest.raises(InputError, match=f"{name}: .*{setting}"):
        read(shared / "data/files" / name)


@pytest.mark.parametrize(
    ("name", "rows", "first"),
    [
        ("wincc_es.csv", 20_639, datetime(2025, 11, 10, 0, 0, 57)),
        ("wincc_us.csv", 460, datetime(2023, 2, 10, 17, 45, 20)),
    ],
)
def test_wincc_dates_are_settled_by_their_day_count(read, shared, name, rows, first):
    table = read(shared / "data/files" / name).table
    assert (len(table), table["TimeString"][0].as_py()) == (rows, first)


def test_a_stray_word_among_numbers_is_counted(read, shared):
    assert read(shared / "data/files/covid_einstein.xlsx").reading.markers["Urine - pH"] == {"Não Realizado": 1}
