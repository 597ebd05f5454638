import pyarrow as pa
import pytest

from salvage.errors import InputError
from salvage.ingest.read import clean
from salvage.settings.reading import Reading


def column(*cells, delimiter=";"):
    return f"n{delimiter}x\n" + "".join(f'{row}{delimiter}"{cell}"\n' for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.2", "", "Bad"], [1.2, None, None]),
        (["1", "", "9007199254740993"], [1, None, 9007199254740993]),
        (["007", "12"], ["007", "12"]),
        (["9223372036854775808", "1"], ["9223372036854775808", "1"]),
        (["01234.5", "0", "-.5", "1e3", "+2"], [1234.5, 0.0, -0.5, 1000.0, 2.0]),
        (["0,125", "1,243"], [0.125, 1.243]),
        (["1,234.5", "1,243"], [1234.5, 1243.0]),
        (["1.234,5", "1.243", "-4,3E-04"], [1234.5, 1243.0, -0.00043]),
        (["1,234,567", "12"], [1234567, 12]),
        (["1\u00a0234,5", "1'000", "\u22122", "3-"], [1234.5, 1000.0, -2.0, -3.0]),
        (["TRUE", "false", "?"], [True, False, None]),
        (["1.5", "inf", "NAN", "#DIV/0!", "i/o timeout", "[-11059] No Good Data", "-"], [1.5, *[None] * 6]),
        (["None", "NA", "Bad", "-", "Na", " open "], ["None", None, "Bad", "-", "Na", "open"]),
        (["1.2.10", "1.2.11"], ["1.2.10", "1.2.11"]),
    ],
)
def test_values_and_types(read, cells, values):
    found = read(column(*cells)).cells["x"]
    assert [(type(value), value) for value in found] == [(type(value), value) for value in values]


def test_a_column_of_status_words_is_an_empty_sensor(read):
    table, reading = read(column("Bad", "Bad", "No Data"))
    assert (table["x"].type, table["x"].null_count) == (pa.float64(), 3)
    assert reading.markers == {"x": {"Bad": 2, "No Data": 1}}


@pytest.mark.parametrize(("cell", "point", "comma"), [("1,243", 1243, 1.243), ("1.243", 1.243, 1243)])
def test_a_mark_before_three_digits_is_never_guessed(read, cell, point, comma):
    with pytest.raises(InputError, match=f"'x', '{cell}' .* set decimal"):
        read(column("987", cell))
    assert read(column("987", cell), decimal=".").cells["x"] == [987, point]
    assert read(column("987", cell), decimal=",").cells["x"] == [987, comma]
    assert read(f"x;y\n{cell};0.5\n").cells["x"] == [point]
    assert read(f"x;y\n{cell};0,5\n").cells["x"] == [comma]


def test_points_between_commas_are_decimal(read):
    assert read(column("987", "1.243", delimiter=",")).cells["x"] == [987, 1.243]


def test_mixed_decimal_marks(read):
    with pytest.raises(InputError, match="'x' mixes decimal points and decimal commas"):
        read(column("1.5", "2,5"))
    assert read(column("1.5", "2,5"), decimal=".").reading.words == {"x": {"2,5": 1}}


def test_an_unlisted_word_is_kept_and_reported_until_declared(read):
    text = column("1.5", "offline", "Bad", "offline", "2", "3")
    found = read(text)
    assert found.cells["x"] == ["1.5", "offline", None, "offline", "2", "3"]
    assert found.reading.words == {"x": {"offline": 2}}
    found = read(text, missing="offline")
    assert found.cells["x"] == [1.5, None, None, None, 2, 3]
    assert (found.reading.words, found.reading.markers) == ({}, {"x": {"offline": 2, "Bad": 1}})


def test_a_declared_number_matches_by_value(read):
    found = read("a;b;c\n-200,0;-200;-200,0\n-2E2;5;high\n1,5;6;1\n2,5;7;2\n", missing=-200)
    assert found.cells == {"a": [None, None, 1.5, 2.5], "b": [None, 5, 6, 7], "c": [None, "high", "1", "2"]}
    assert found.reading.markers == {"a": {"-200": 2}, "b": {"-200": 1}, "c": {"-200": 1}}


def test_markers_by_column(read):
    rules = {"country": {"keep": "NA"}, "a": {"missing": 0}, "b": {"keep": -1}}
    found = read("country,a,b\nNA,0,0\nDE,-1,-1\nn/a,2,2\n", missing=-1, columns=rules)
    assert found.cells == {"country": ["NA", "DE", None], "a": [None, None, 2], "b": [0, -1, 2]}


def test_ids_groups_and_declared_text_keep_their_text(read):
    found = read("a,b,c\n1.10,1e3,2024-01-01\n1.1,5,\n", id="a", group="b", columns={"c": {"text": True}})
    assert found.cells == {"a": ["1.10", "1.1"], "b": ["1e3", "5"], "c": ["2024-01-01", None]}


def test_free_text_with_thousands_of_shapes(read):
    notes = ["".join("ab"[int(bit)] for bit in f"{number:b}") for number in range(3000)]
    assert read(column(*notes, "NA", " ")).cells["x"] == [*notes, None, None]


def test_tables_in_memory_are_cleaned_alike():
    table = pa.table({"a": ["x", "1.2", "", "Bad"], "b": pa.array([0, -9999, 1, None], pa.int16()), "c": list("xyz ")})
    cleaned, reading = clean(table[1:], Reading(missing=["-9999", "1e30"]))
    assert cleaned.to_pydict() == {"a": [1.2, None, None], "b": [None, 1, None], "c": ["y", "z", None]}
    assert cleaned["b"].type == pa.int16()
    assert reading.markers == {"a": {"Bad": 1}, "b": {"-9999": 1}}
    assert clean(table[:0], Reading())[0].shape == (0, 3)
