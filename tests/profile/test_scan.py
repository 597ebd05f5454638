import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from salvage.core.parts import IngestedTable
from salvage.core.storage import Connections
from salvage.pipeline import prepare
from salvage.pipeline.profiling import scan_shard
from salvage.pipeline.run import Run
from salvage.profile import scan
from salvage.profile.ranges import Ranges
from salvage.profile.saved_scans import load_sample
from salvage.profile.suspects import Suspects
from salvage.store.tables import save_table
from tests.prepared import start

ROWS = 1_237  # no multiple of 64, so that a mask's bits must be shifted


def add_day(folder, day, **changed):
    random = np.random.default_rng(day)
    columns = {
        "time": np.datetime64("2026-01-01", "s") + day * 86_400 + np.arange(ROWS) * 60,
        "flow": pa.array(random.normal(-day, size=ROWS), mask=random.random(ROWS) < 0.1),
        "load": pa.array(random.normal(day, size=ROWS), mask=np.arange(ROWS) < 100 * day),
        "grade": ["A" if day else "B"] * ROWS,
    }
    pq.write_table(pa.table(columns | changed), folder / f"{day}.parquet")


@pytest.fixture
def feed(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "_MAX_SAMPLE_ROWS", 500)
    monkeypatch.setattr("salvage.core.parts.BATCH_CELLS", 16_000)  # two days
    (tmp_path / "feed").mkdir()
    for day in range(6):
        add_day(tmp_path / "feed", day)
    prepare.publish(start(tmp_path, tmp_path / "feed", time="time").attempt)
    return tmp_path / "feed"


def days_read_for_the_same_profile(feed, monkeypatch, **settings):
    """Profile the feed in the output that has seen some of it, and in a new one."""
    read = []
    original = IngestedTable._read

    def counting(table, span, schema, size):
        read.extend([span.rows] * ("flow" in schema.names))
        return original(table, span, schema, size)

    (feed.parent / "new").mkdir()
    first = start(feed.parent / "new", feed, "profile", time="time", **settings)
    attempt = start(feed.parent, feed, time="time", **settings).attempt
    monkeypatch.setattr(IngestedTable, "_read", counting)
    if settings:
        for shard in range(len(Run(attempt).shards)):
            scan_shard(Run(attempt), shard)
    prepare.advance(attempt, "profile")
    again = Run(attempt)
    assert again.profile == first.profile
    assert attempt.load(Suspects) == first.attempt.load(Suspects)
    assert np.array_equal(again.mask().bits, first.mask().bits)
    assert np.array_equal(again.sample.rows, first.sample.rows)
    assert again.sample.table == first.sample.table
    days = sum(read) / ROWS
    assert again.sample.table == again.table.read().take(again.sample.rows)
    return days


@pytest.mark.parametrize("settings", [{}, {"cells_per_task": 8 * ROWS}], ids=["one task", "shards"])
def test_only_a_new_day_is_read(feed, monkeypatch, settings):
    add_day(feed, 6)
    assert days_read_for_the_same_profile(feed, monkeypatch, **settings) == 1


def test_a_dropped_day_leaves_the_ranges(feed, monkeypatch):
    add_day(feed, 6)
    (feed / "0.parquet").unlink()
    assert days_read_for_the_same_profile(feed, monkeypatch) == 2


def test_a_corrected_day_is_read_again(feed, monkeypatch):
    add_day(feed, 3, flow=np.full(ROWS, 1.5))
    assert days_read_for_the_same_profile(feed, monkeypatch) == 2


def test_days_are_read_again_for_a_larger_share_of_their_rows(feed, monkeypatch):
    for day in range(3):
        (feed / f"{day}.parquet").unlink()
    assert days_read_for_the_same_profile(feed, monkeypatch) == 3


def test_a_damaged_scan_is_not_used(feed, monkeypatch):
    (sample,) = feed.parent.glob("out/attempts/*/sample.arrow")
    content = bytearray(sample.read_bytes())
    content[len(content) // 2] ^= 1
    sample.write_bytes(content)
    add_day(feed, 6)
    assert days_read_for_the_same_profile(feed, monkeypatch) == 7


@pytest.mark.parametrize("repeats", [1, 4_000], ids=["short", "long"])
def test_ranges_leave_out_missing_cells_and_tell_large_integers_apart(repeats):
    columns = {
        "zero": [0.0, -0.0, None],
        "infinite": [np.inf, 2.5, np.nan],
        "empty": [np.nan, None, None],
        "serial": [2**53, 2**53 + 1, None],
        "word": [" ", "a", ""],
        "tags": [["a"], ["a"], ["b"]],
    }
    table = pa.table({name: cells * repeats for name, cells in columns.items()})
    ranges = Ranges.of(table.column_names, table.columns)
    assert ranges.numbers == {"zero": (0, 0), "infinite": (2.5, 2.5), "serial": (2**53, 2**53)}
    assert ranges.constant == {"zero", "infinite", "word"}


def test_the_sample_of_an_attempt_that_stored_no_row_numbers_is_still_matched_to_its_rows(tmp_path):
    rows = np.sort(np.random.default_rng(0).choice(5_000, 100, replace=False, shuffle=False))
    folder = Connections().locate(tmp_path)
    save_table(folder / "sample.arrow", pa.table({"row": rows}))
    numbers, sample = load_sample(folder, 5_000)
    assert numbers.tolist() == sample["row"].to_pylist()
