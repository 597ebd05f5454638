"""A task may die at any write. Each trial stops one at its n-th, looks as a reader would, and runs it again."""

import itertools

import pytest

from salvage import load_model
from salvage.core.storage import Location
from salvage.pipeline import score, train
from salvage.store import registry, score_log
from salvage.store.attempt import Attempt


class Killed(BaseException):
    pass


def kill_at_each_write(plant, attempt, task, look):
    """Gives the number of trials."""
    start = plant.folder / "start"
    plant.root.fs.copy(plant.root.path, str(start), recursive=True)
    for survived in range(100):
        writes = itertools.count()

        def sync(location, writes=writes, survived=survived):  # each write syncs; once dead, nothing more is written
            if next(writes) >= survived:
                raise Killed

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Location, "sync", sync)
            try:
                task(Attempt(plant.root, attempt.id))
                return survived
            except Killed:
                pass
        look(finished=False)
        task(Attempt(plant.root, attempt.id))
        look(finished=True)
        plant.root.remove()
        plant.root.fs.copy(str(start), plant.root.path, recursive=True)
    pytest.fail("the task never ends")


def test_promotion(trained):
    old, attempt = trained.attempt.id, trained.propose()

    def look(finished):
        models = [entry.model for entry in registry.history(trained.root)]
        assert models == [old, attempt.id] or (models == [old] and not finished)
        assert load_model(trained.root).id == models[-1]

    assert kill_at_each_write(trained, attempt, train.promote, look) >= 8


def test_scoring(trained):
    attempt = trained.plan_scoring(trained.simulate(30, start=400))

    def look(finished):
        if finished or score_log.published(trained.root):
            assert score_log.load_scores(trained.root)["_row"].tolist() == list(range(30))

    assert kill_at_each_write(trained, attempt, score.publish, look) >= 12
