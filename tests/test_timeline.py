from datetime import date, datetime, time

import pyarrow as pa
import pytest

from salvage.core.time import timeline
from salvage.errors import InputError

TABLE = pa.table(
    {
        "day": [date(2024, 3, 1), date(2024, 3, 2)],
        "midnight": pa.array([datetime(2024, 3, 1), datetime(2024, 3, 2)], pa.timestamp("ns")),
        "clock": pa.array([time(6, 17), None], pa.time32("s")),
        "cycle": [1, 2],
        "note": ["a", "b"],
    }
)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (["day"], [datetime(2024, 3, 1), datetime(2024, 3, 2)]),
        (["cycle"], [1, 2]),
        (["clock"], [datetime(1970, 1, 1, 6, 17), None]),
        (["day", "clock"], [datetime(2024, 3, 1, 6, 17), None]),
        (["midnight", "clock"], [datetime(2024, 3, 1, 6, 17), None]),
    ],
)
def test_timeline(columns, expected):
    assert timeline(TABLE, columns).to_pylist() == expected


@pytest.mark.parametrize(
    ("columns", "message"),
    [(["note"], "'note' holds string"), (["day", "cycle"], "not times of day"), (["dya"], "the nearest is 'day'")],
)
def test_refusals(columns, message):
    with pytest.raises(InputError, match=message):
        timeline(TABLE, columns)
