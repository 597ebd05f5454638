from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from salvage.core.keys import RowKey, numbered, value_hashes
from salvage.settings.roles import Roles


@pytest.mark.parametrize("cell", [1002, 1002.0, "1002", " 1002 ", "1002.0", Decimal("1002.00")])
def test_an_id_is_the_same_in_any_type(cell):
    key = RowKey(id="batch")
    assert key.cells(pa.table({"batch": [cell]})) == pa.table({"batch": ["1002"]})
    assert key.hashes(pa.table({"batch": [cell]})) == key.hashes(pa.table({"batch": [1002]}))


def test_ids_that_look_alike_stay_apart():
    ids = ["7", "007", "1.1", "1.10", "9007199254740993", "9007199254740992", None]
    assert len(set(RowKey(id="id").hashes(pa.table({"id": ids})))) == len(ids)


def test_a_date_is_its_midnight_and_a_pair_is_one_time():
    midnight = RowKey(time=["t"]).hashes(pa.table({"t": pa.array([datetime(2024, 3, 1)], pa.timestamp("s"))}))
    assert RowKey(time=["day"]).hashes(pa.table({"day": [date(2024, 3, 1)]})) == midnight
    assert RowKey(time=["day", "at"]).hashes(pa.table({"day": [date(2024, 3, 1)], "at": [time(0)]})) == midnight


def test_the_two_passes_of_a_repeated_hour_differ():
    passes = [datetime(2024, 10, 27, hour, 30, tzinfo=UTC) for hour in (0, 1)]
    rows = pa.table({"t": pa.array(passes, pa.timestamp("ms", "Europe/Berlin"))})
    assert RowKey(time=["t"]).cells(rows) == pa.table({"t": pa.array(passes, pa.timestamp("us", "UTC"))})


def test_the_machine_is_the_partition_keys_and_the_group():
    key = RowKey.of(Roles(group="line", id="part"), ["site", "line"])
    rows = pa.table({"site": ["A", "B", "A"], "line": ["B", "A", "A"], "part": [1, 1, 1]})
    assert key.machine == ["site", "line"]
    assert len(set(key.hashes(rows))) == 3


def test_repeated_keys_keep_their_numbers_as_rows_are_added():
    keys = np.array([5, 7, 5, 5], np.uint64)
    assert len(set(numbered(keys))) == 4
    assert numbered(keys[:3]).tolist() == numbered(keys)[:3].tolist()


def test_values_hash_alike_in_wider_types_and_beside_new_empty_columns():
    wider = {"new": pa.nulls(2, pa.float64()), "a": pa.array([1.0, float("nan")])}
    assert value_hashes({"a": pa.array([1, None])}, 2).tolist() == value_hashes(wider, 2).tolist()
