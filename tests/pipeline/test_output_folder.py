"""Who may write to an output folder, and what may be deleted from it."""

from datetime import UTC, datetime, timedelta

import pytest

import salvage
from salvage.core.storage import Connections
from salvage.pipeline import prepare
from salvage.pipeline.retention import prune
from salvage.pipeline.verifying import verify_output
from salvage.sample import plant
from salvage.store.attempt import Attempt
from salvage.store.manifest import Manifest
from tests.prepared import PLANT_ROLES, publish, start


@pytest.fixture
def root(tmp_path):
    return Connections().locate(tmp_path / "out")


def prune_much_later(root):
    prune(root, timedelta(days=7), datetime.now(UTC) + timedelta(days=100))


def test_retention_leaves_files_that_are_not_its_own(tmp_path, root):
    old = publish(tmp_path, {"a": [0, 1]})
    newest = publish(tmp_path, {"a": [1, 2]})
    names = ["runs/notes.txt", "runs/mine/a.parquet", "attempts/notes/a.json"]
    names += [f"runs/{old.key}/analysis.parquet", f"runs/{newest.key}/subset-1-copy.parquet"]
    for name in names:
        (root / name).replace(b"the user's")
    prune_much_later(root)
    assert [name for name in names if (root / name).read() is None] == []
    assert (root / old.subsets[0].path).read() is None
    assert verify_output(root)[1] == []


def test_retention_keeps_the_newest_run_although_its_own_manifest_is_lost(tmp_path, root):
    newest = publish(tmp_path, {"a": [1, 2]})
    Manifest.location(root, newest.key).remove()
    prune_much_later(root)
    assert salvage.load(root)["a"].tolist() == [1, 2]


def test_retention_deletes_nothing_while_a_manifest_is_unreadable(tmp_path, root):
    publish(tmp_path, {"a": [0, 1]})
    damaged = publish(tmp_path, {"a": [1, 2]})
    publish(tmp_path, {"a": [2, 3]})
    Manifest.location(root, damaged.key).replace(b"{")
    before = root.fs.find(root.path)
    with pytest.raises(salvage.InputError, match="is damaged"):
        prune_much_later(root)
    assert root.fs.find(root.path) == before


def test_an_output_refuses_a_second_dataset(tmp_path, root):
    mill = start(tmp_path, {"a": [1, 2]}, name="mill").dataset
    kiln = mill.updated(name="kiln")
    for kind in "prepare", "score":
        with pytest.raises(salvage.InputError, match=r"belongs to the Dataset 'mill'.*`name: mill`"):
            Attempt.start(root, kind, kiln)
    with pytest.raises(salvage.InputError, match="belongs to the Dataset 'mill'"):
        Attempt.start(root, "prepare", kiln, is_bare_file=True)
    assert len(Attempt.newest_first(root)) == 1


def test_bare_files_share_an_output(root):
    for source in "a.csv", "b.csv":
        Attempt.start(root, "prepare", salvage.Dataset(source=source), is_bare_file=True)
    assert len(Attempt.newest_first(root)) == 2


def test_a_narrowed_run_does_not_become_the_newest(tmp_path, root):
    whole = publish(tmp_path, {"a": [1, 2, 3]})
    (tmp_path / "day.csv").write_text("a\n1\n")
    dataset = salvage.Dataset.parse(whole.settings).updated(source=str(tmp_path / "day.csv"))
    attempt = Attempt.start(root, "prepare", dataset, is_narrowed=True)
    prepare.ingest(attempt, Connections())
    narrowed = prepare.publish(attempt)
    assert len(salvage.load(root, run=narrowed.key)) == 1
    assert len(salvage.load(root)) == 3


def test_load_marks_or_drops_the_held_out_rows(tmp_path, root):
    publish(tmp_path, plant(300), **PLANT_ROLES)
    marked = salvage.load(root, held_out="mark")
    training = salvage.load(root, held_out="drop")
    assert len(marked) == len(salvage.load(root))
    assert training["_row"].tolist() == marked.loc[~marked["_held_out"], "_row"].tolist()
    assert training["time"].max() < marked.loc[marked["_held_out"], "time"].min()
