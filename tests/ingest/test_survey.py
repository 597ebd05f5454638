import os
import shutil
from datetime import UTC, datetime

import pytest

from salvage.core.storage import Location
from tests.ingest.plant import hours


def test_the_state_changes_with_the_content_only(plant):
    file = plant.export("a.csv", a=[1], b=[2])
    first = plant.look()
    assert first.newest == datetime.fromtimestamp(plant.clock, UTC)
    plant.touch("a.csv")
    shutil.copy(file, plant.drop / "again.csv")
    plant.touch("again.csv")
    assert plant.look() == first
    plant.export("b.csv", a=[3], b=[4])
    added = plant.look()
    plant.export("b.csv", a=[3], b=[5])
    assert len({first.state, added.state, plant.look().state}) == 3
    assert plant.look().newest > added.newest > first.newest
    assert not list(plant.out.rglob("*.parquet"))


def test_labels_are_part_of_the_state(plant):
    settings = {"id": "id", "target": "y", "labels": {"source": plant.drop / "lab*.csv"}}
    plant.export("a.csv", id=[1], a=[2])
    assert plant.look(**settings).state is None
    plant.export("lab1.csv", id=[1], y=[0])
    first = plant.look(**settings)
    plant.export("lab2.csv", id=[2], y=[1])
    assert plant.look(**settings).state != first.state
    assert plant.look(**settings).newest == first.newest


def test_a_fresh_file_waits_for_the_watcher_but_not_for_a_manual_run(plant):
    plant.export("a.csv", a=[1], b=[2])
    before = plant.look()
    plant.export("b.csv", a=[3], b=[4], settled=False)
    assert plant.ingest(settled_only=True)["a"] == [1]
    assert plant.found.waiting == ["b.csv"]
    assert plant.ingest()["a"] == [1, 3]
    assert plant.look() == before.model_copy(update={"waiting": ["b.csv"]})
    assert plant.look(settle="0s").state != before.state


def test_a_file_being_overwritten_keeps_its_old_rows_until_it_settles(plant):
    plant.export("a.csv", a=[1], b=[2])
    plant.ingest()
    state = plant.look().state
    plant.export("a.csv", "a,b\n7,", settled=False)
    assert plant.look().state == state
    assert plant.ingest(settled_only=True)["a"] == [1]
    plant.export("a.csv", a=[7], b=[8])
    assert plant.ingest(settled_only=True)["a"] == [7]


def test_a_source_whose_only_file_waits_is_retried(plant):
    plant.export("a.csv", a=[1], b=[2], settled=False)
    with pytest.raises(OSError, match="still being written"):
        plant.ingest(settled_only=True)


def test_touching_or_resending_a_file_does_not_undo_its_correction(plant):
    plant.export("b.csv", time=hours(0, 1), a=[1.5, 2.5])
    plant.export("a.csv", time=hours(0, 1), a=[1.5, 9.5])
    assert plant.ingest(time="time", overlap="replace")["a"] == [1.5, 9.5]
    plant.touch("b.csv")
    plant.export("c.csv", time=hours(0, 1), a=[1.5, 2.5])
    assert plant.ingest(time="time", overlap="replace")["a"] == [1.5, 9.5]
    assert plant.found.dropped_rows == {"repeated file": 2, "in more than one file": 2}


def test_a_clean_parquet_file_is_hashed_once_and_copied(plant, monkeypatch):
    hashed, checksum = [], Location.checksum
    monkeypatch.setattr(Location, "checksum", lambda file: hashed.append(file.name) or checksum(file))
    file = plant.export("a.parquet", time=hours(0, 1), a=[1.5, None])
    for _ in range(2):
        plant.ingest(time="time", window="9d", range=[0, 2])
    assert hashed == ["a.parquet"]
    assert (plant.out / plant.found.table.parts[0].path).read_bytes() == file.read_bytes()


def test_a_change_that_keeps_size_and_time_is_seen(plant):
    file = plant.export("a.csv", a=[1], b=[2])
    plant.ingest()
    file.write_text("a,b\n3,4\n")
    os.utime(file, (plant.clock, plant.clock))
    assert plant.ingest()["a"] == [3]
