import numpy as np
import pyarrow as pa
import pytest

from salvage.core.keys import RowKey
from salvage.training.folds import make_folds
from salvage.training.metrics import Metric, Trial


def folds_of(target, times=None, delay=0, **columns):
    key = RowKey(machine=["line"] * ("line" in columns), id="id" if "id" in columns else None)
    times = None if times is None else np.asarray(times, float)
    return make_folds(pa.table(columns), key, np.asarray(target, float), times, delay)


@pytest.mark.parametrize("delay", [0, 7])
def test_forward_folds_learn_only_from_labels_known_before_they_start(delay):
    rng = np.random.default_rng(0)
    times = rng.permutation(300) // 3
    folds = folds_of(rng.random(300), times, delay)
    assert (folds.method, len(folds.learns), (folds.fold >= 0).sum()) == ("forward folds in time", 3, 180)
    for fold, learns in enumerate(folds.learns):
        start = times[folds.fold == fold].min()
        assert times[learns].max() == start - max(1, delay)


def test_overlapping_batches_that_share_a_label_stay_whole_and_apart():
    batch = np.arange(1800) // 60
    times = np.arange(1800) - 20 * batch
    folds = folds_of(batch % 2, times, id=batch)
    assert all(len(set(folds.blocks[batch == one])) == 1 for one in range(30))
    for fold, learns in enumerate(folds.learns):
        assert times[learns].max() <= times[folds.fold == fold].min()
        assert not set(batch[learns]) & set(batch[folds.fold == fold])


def test_ids_that_span_all_the_time_with_one_label_each_are_folded_whole():
    machine = np.arange(600) % 20
    folds = folds_of(machine % 2, np.arange(600) // 20, id=machine)
    assert folds.method == "folds of whole ids, by id"
    assert all(len(set(folds.fold[machine == one])) == 1 for one in range(20))


@pytest.mark.parametrize("groups", [2, 4, 40])
def test_groups_stay_whole(groups):
    line = np.arange(600) % groups
    folds = folds_of(np.random.default_rng(0).random(600), line=line.astype(str))
    assert all(len(set(folds.fold[line == one])) == 1 for one in range(groups))
    assert all(len(set(folds.fold[folds.blocks == one])) == 1 for one in set(folds.blocks))
    assert len(set(folds.blocks)) >= 20


def test_every_fold_gets_its_share_of_a_rare_class_also_at_one_moment():
    target = np.arange(900) < 9
    folds = folds_of(target, np.zeros(900))
    assert (folds.method, np.bincount(folds.fold[target]).tolist()) == ("stratified folds", [3, 3, 3])


def test_intervals_follow_labels_rather_than_rows():
    """One coin toss for each batch of 60 rows, and answers that know the batch but not its toss."""
    batch = np.arange(1800) // 60
    excluded = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        target = rng.integers(2, size=30)[batch].astype(float)
        score = rng.random(30)[batch] + rng.normal(0, 0.05, 1800)
        folds = folds_of(target, np.arange(1800), id=batch)
        trial = Trial(Metric("roc_auc", np.full(2, 0.5)), target, folds.blocks, folds.fold >= 0, folds.fold)
        found = trial.score(trial.replicates(np.column_stack([1 - score, score])))
        excluded += found.low is not None and not found.low <= 0.5 <= found.high
    assert excluded <= 8
