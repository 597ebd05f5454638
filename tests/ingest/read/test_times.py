from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from salvage.core.time import timeline
from salvage.errors import InputError


def times(*cells, name="t"):
    return f"{name};x\n" + "".join(f"{cell};{row}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y/%m/%d %H:%M:%S,000",
        "%Y%m%d %H:%M:%S",
        "%d.%m.%Y %H.%M.%S",
        "%d-%m-%y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%y %H:%M:%S",
        "%d%b%Y:%H:%M:%S",
        "%A, %B %d, %Y %H:%M:%S",
    ],
)
def test_spellings(read, spelling):
    seconds = np.random.default_rng(0).integers(0, 50 * 365 * 86_400, 300)
    moments = [datetime(1985, 1, 1) + timedelta(seconds=int(second)) for second in seconds]
    assert read(times(*(moment.strftime(spelling) for moment in moments))).cells["t"] == moments


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1. März 2024", "2 déc. 2024"], [date(2024, 3, 1), date(2024, 12, 2)]),
        (["01.02.2024"], [date(2024, 2, 1)]),
        (["1/1/2024", "2/2/2024"], [date(2024, 1, 1), date(2024, 2, 2)]),
        (["2024-02-28 24:00", "2024-03-01", "-"], [datetime(2024, 2, 29), datetime(2024, 3, 1), None]),
        (["2024-03-01 10:00:00.123456789"], [datetime(2024, 3, 1, 10, 0, 0, 123456)]),
        (
            ["2024-03-01T10:00Z", "2024-03-01 15:30:00 +05:30", "2024-03-01T02:00-08"],
            [datetime(2024, 3, 1, 10, tzinfo=UTC)] * 3,
        ),
        (["18.00.00", "6:05 pm", "12:00:00.5 AM"], [time(18), time(18, 5), time(0, 0, 0, 500_000)]),
        (["2023-02-29", "2023-02-28"], ["2023-02-29", "2023-02-28"]),
    ],
)
def test_values(read, cells, values):
    assert read(times(*cells)).cells["t"] == values


def test_day_or_month_first_is_never_guessed(read):
    text = times("01/02/2024", "02/02/2024")
    with pytest.raises(InputError, match="'01/02/2024' could be day first or month first; set day_first"):
        read(text)
    assert read(text, day_first=True).cells["t"][0] == date(2024, 2, 1)
    assert read(text, day_first=False).cells["t"][0] == date(2024, 1, 2)
    assert read(times("01/02/2024", name="Day (mm/dd/yyyy)")).table[0][0].as_py() == date(2024, 1, 2)
    found = read("start,end\n01/02/2024,01/13/2024\n")
    assert found.cells["start"] == [date(2024, 1, 2)]
    with pytest.raises(InputError, match="'01/13/2024' is no date with day_first: true"):
        read(times("01/13/2024"), day_first=True)


def test_one_day_with_dashes_and_a_short_year_is_not_guessed(read):
    text = times("24-01-15 06:00", "24-01-15 07:00")
    with pytest.raises(InputError, match="could start with its year"):
        read(text)
    assert read(text, day_first=True).cells["t"][0] == datetime(2015, 1, 24, 6)
    assert read(text, time="t", time_format="%y-%m-%d %H:%M").cells["t"][0] == datetime(2024, 1, 15, 6)
    assert read(times("24-01-15 23:00", "25-01-15 00:00")).cells["t"][0] == datetime(2015, 1, 24, 23)


def test_a_short_year_first_needs_its_format(read):
    text = times("24-01-15", "24-01-16")
    with pytest.raises(InputError, match="could start with its year"):
        read(text)
    with pytest.raises(InputError, match="could start with its year"):
        read(times("23-12-30", "23-12-31", "24-01-01"))
    assert read(text, time="t", time_format="%y-%m-%d").cells["t"] == [datetime(2024, 1, 15), datetime(2024, 1, 16)]


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        ("soon", {}, "time column 't' holds 'soon'"),
        ("2024-02-30", {}, "time column 't' holds '2024-02-30'"),
        ("soon", {"time_format": "%Y-%m-%d"}, "'soon' does not fit time_format"),
        ("2024-02-01", {"time": ["t", "x"]}, "time column 'x' holds .* no time of day"),
    ],
)
def test_a_declared_time_must_be_one(read, cell, options, message):
    with pytest.raises(InputError, match=message):
        read(times("2024-01-01", cell, "2024-01-03", "2024-01-04"), **{"time": "t"} | options)


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize(("minutes", "tags", "pair"), [(60, 1, False), (60, 3, True), (1, 2, False), (15, 1, True)])
@pytest.mark.parametrize("day", [datetime(2024, 10, 26, 20, tzinfo=UTC), datetime(2024, 3, 30, 20, tzinfo=UTC)])
def test_daylight_saving_loses_no_row(read, small_blocks, day, minutes, tags, pair, step):
    instants = [day + timedelta(minutes=n) for n in range(0, 600, minutes) for _ in range(tags)][::step]
    names, spelling = (["d", "t"], "%d.%m.%Y;%H:%M") if pair else (["t"], "%Y-%m-%d %H:%M")
    cells = [instant.astimezone(ZoneInfo("Europe/Berlin")).strftime(spelling) for instant in instants]
    table = read(times(*cells, name=";".join(names)), time=names, timezone="Europe/Berlin").table
    assert [moment.astimezone(UTC) for moment in timeline(table, names).to_pylist()] == instants


def test_a_time_in_the_skipped_hour_keeps_the_winter_offset(read):
    cells = read(times("2024-03-31 02:15", "2024-03-31 02:30", ""), timezone="Europe/Berlin").cells["t"]
    assert cells == [datetime(2024, 3, 31, 1, 15, tzinfo=UTC), datetime(2024, 3, 31, 1, 30, tzinfo=UTC), None]


def test_the_hour_24_belongs_to_the_next_day(read):
    text = "d,t\n2024-01-31,23:00\n2024-01-31,24:00\n"
    assert read(text, time=["d", "t"]).cells == {"d": [date(2024, 1, 31), date(2024, 2, 1)], "t": [time(23), time(0)]}
    assert read(text).cells["t"] == ["23:00", "24:00"]


@pytest.mark.parametrize(("clock", "first_hour"), [(["02:00", "02:30", "03:00"], 1), (["02:00", "02:30"], 0)])
def test_a_file_that_starts_in_the_repeated_hour(read, clock, first_hour):
    cells = read(times(*(f"2024-10-27 {cell}" for cell in clock)), timezone="Europe/Berlin").cells["t"]
    assert cells[0].astimezone(UTC) == datetime(2024, 10, 27, first_hour, tzinfo=UTC)
