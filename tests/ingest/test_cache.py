import errno
import multiprocessing
import random
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from salvage.core.parts import IngestedTable
from salvage.ingest import ingest, parse_files, prune_parts, unparsed
from salvage.ingest.cache import parsing, writing
from tests.ingest.plant import hours

SETTINGS = {"time": "time", "overlap": "replace", "range": [0, 20]}
# The children start from a fresh process with the product loaded, since forking this one's threads can deadlock.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pandas", "salvage.ingest"])


def export_days(plant, *days):
    for day in days:
        plant.export(f"{day}.csv", time=hours(*range(25), day=day), a=[hour + day / 100 for hour in range(25)])


def elsewhere(plant, name):
    return ingest(plant.source(**SETTINGS), plant.connections.locate(plant.out.parent / name), plant.connections)


def test_a_new_day_is_the_only_file_parsed(plant):
    export_days(plant, 1, 2, 3)
    plant.ingest(**SETTINGS)
    export_days(plant, 4)
    plant.ingest(**SETTINGS)
    assert plant.parsed == ["4.csv"]
    assert elsewhere(plant, "other").table.fingerprint == plant.found.table.fingerprint


def test_only_reading_options_make_files_be_parsed_again(plant):
    export_days(plant, 1)
    plant.ingest(time="time")
    plant.ingest(time="time", window="2h", columns={"a": {"range": [0, 9], "stuck": "1h"}})
    assert plant.parsed == []
    assert plant.ingest(time="time", missing=["0.01"])["a"][0] is None


@pytest.mark.parametrize("pattern", ["*.parquet", "*.entry"])
@pytest.mark.parametrize("harm", [lambda content: None, lambda content: content[:9], lambda content: content[::-1]])
@pytest.mark.parametrize("held_bytes", [0, writing.HELD_BYTES])
def test_a_lost_or_damaged_cache_is_made_again(plant, monkeypatch, pattern, harm, held_bytes):
    monkeypatch.setattr(writing, "HELD_BYTES", held_bytes)
    export_days(plant, 1, 2)
    expected = plant.ingest(**SETTINGS)
    for file in list(plant.out.rglob(pattern)):
        content = harm(file.read_bytes())
        file.unlink() if content is None else file.write_bytes(content)
    assert plant.ingest(**SETTINGS) == expected
    assert plant.parsed == ([] if held_bytes and pattern == "*.parquet" else ["1.csv", "2.csv"])


def test_a_file_that_changes_during_a_run_is_not_taken(plant, monkeypatch):
    monkeypatch.setattr(parsing, "FILES_IN_TURN", 1)  # so that progress is told between the two files
    export_days(plant, 1, 2)
    original = (plant.drop / "2.csv").read_text()
    with pytest.raises(OSError, match=r"2\.csv changed while it was read"):
        ingest(plant.source(), plant.root, plant.connections, progress=lambda *_: plant.export("2.csv", original[:60]))
    plant.export("2.csv", original)
    assert len(plant.ingest()["a"]) == 50


def test_runs_at_once_agree(plant):
    export_days(plant, *range(1, 9))
    with ThreadPoolExecutor(4) as pool:
        fingerprints = {found.table.fingerprint for found in pool.map(elsewhere, [plant] * 4, ["out"] * 4)}
    plant.ingest(**SETTINGS)
    assert fingerprints == {plant.found.table.fingerprint}
    assert plant.parsed == []


def test_runs_killed_at_random_moments_leave_nothing_wrong(plant):
    export_days(plant, *range(1, 29))
    chance, killed = random.Random(0), 0
    for _ in range(10):
        before = len(list(plant.out.rglob("*")))
        child = PROCESSES.Process(target=ingest, args=(plant.source(**SETTINGS), plant.root, plant.connections))
        child.start()
        while child.is_alive() and len(list(plant.out.rglob("*"))) <= before:
            time.sleep(0.002)
        time.sleep(chance.uniform(0, 0.02))
        child.kill()
        child.join()
        killed += child.exitcode < 0
    plant.ingest(**SETTINGS)
    assert killed
    assert plant.found.table.fingerprint == elsewhere(plant, "undisturbed").table.fingerprint


@pytest.mark.parametrize("room", [0, 300, 3000])
def test_a_disk_without_room_is_a_fault_to_retry_and_leaves_no_half_part(plant, room):
    plant.export("a.csv", a=[n / 7 for n in range(2000)], b=range(2000))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as fault:
            plant.ingest()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert fault.value.errno == errno.EFBIG
    assert not list(plant.out.rglob("*.parquet"))
    assert plant.ingest()["b"] == list(range(2000))


def test_workers_can_parse_ahead(plant):
    export_days(plant, 1, 2)
    plant.export("3.csv", "")
    arguments = plant.source(**SETTINGS), plant.root, plant.connections
    assert unparsed(*arguments) == [(file.name, file.stat().st_size) for file in sorted(plant.drop.iterdir())]
    parse_files(*arguments, ["1.csv", "3.csv", "../../elsewhere.csv"])
    assert [name for name, _ in unparsed(*arguments)] == ["2.csv"]
    plant.ingest(**SETTINGS)
    assert plant.parsed == ["2.csv"]


def test_pruning_spares_what_is_kept_and_what_the_next_run_needs(plant):
    export_days(plant, 1, 2, 3, 4)
    plant.ingest(**SETTINGS, window="2d")
    kept = {part.path for part in plant.found.table.parts}
    (plant.drop / "4.csv").unlink()
    expected = plant.ingest(**SETTINGS, window="2d")
    orphan = plant.out / f"parts/{'0' * 32}-{'0' * 12}.parquet"
    orphan.write_bytes(b"PAR1")
    assert prune_parts(plant.root, kept, datetime.now(UTC) - timedelta(hours=1)) == []
    assert prune_parts(plant.root, kept, datetime.now(UTC) + timedelta(hours=1))
    assert not orphan.exists()
    assert all((plant.out / path).exists() for path in kept)
    assert unparsed(plant.source(**SETTINGS), plant.root, plant.connections) == []
    files = set(plant.out.rglob("*"))
    assert plant.ingest(**SETTINGS, window="2d") == expected
    assert set(plant.out.rglob("*")) == files


def test_pruning_removes_only_what_salvage_wrote(plant):
    export_days(plant, 1)
    plant.ingest(**SETTINGS)
    foreign = [plant.out / "parts" / name for name in ("notes.txt", "mine.parquet", "used/mine.json", "old/a.parquet")]
    for file in foreign:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    prune_parts(plant.root, set(), datetime.now(UTC) + timedelta(hours=1))
    assert all(file.exists() for file in foreign)


def test_pruning_removes_nothing_while_it_cannot_tell_what_is_in_use(plant):
    export_days(plant, 1)
    plant.ingest(**SETTINGS)
    [in_use] = plant.out.glob("parts/used/*.json")
    in_use.write_text("{")
    files = set(plant.out.rglob("*"))
    assert prune_parts(plant.root, set(), datetime.now(UTC) + timedelta(hours=1)) == []
    assert set(plant.out.rglob("*")) == files


def test_scoring_parses_again_only_the_files_whose_categories_look_like_numbers(plant):
    plant.export("1.csv", recipe=[None, None], a=[1, 2], y=[0, 1])
    plant.export("2.csv", recipe=["1.10", "2"], a=[3, 4], y=[0, 1])
    plant.ingest(target="y")
    found = ingest(plant.source(), plant.root, plant.connections, text=["recipe", "absent"])
    assert [file.cached for file in found.files] == [True, False]
    assert IngestedTable(plant.root, found.table).read()["recipe"].to_pylist() == [None, None, "1.10", "2"]
