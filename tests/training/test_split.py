import numpy as np
import pyarrow as pa
import pytest

from salvage import Dataset, InputError
from salvage.core.target import task_of
from salvage.training.split import hold_out


def held(task="classification", **columns):
    roles = {role: role for role in columns}
    return hold_out(
        pa.table(columns), Dataset(source="x", **roles), task, pa.array(columns["time"]) if "time" in columns else None
    )


@pytest.mark.parametrize(
    ("values", "declared", "task"),
    [
        (["ok", "bad", None], None, "classification"),
        ([0.0, 1.0, float("nan")], None, "classification"),
        ([1, 2, 3] * 5, None, "classification"),
        ([1, 2, 3] * 5, "regression", "regression"),
        ([1.5, 2, 3] * 5, None, "regression"),
        (list(range(30)) * 5, None, "regression"),
        (list(range(30)) * 5, "classification", "classification"),
    ],
)
def test_task(values, declared, task):
    assert task_of(pa.array(values), declared) == task


def test_a_quantity_read_as_text_is_refused():
    with pytest.raises(InputError, match="200 classes"):
        task_of(pa.array([str(n) for n in range(200)]), None)
    with pytest.raises(InputError, match="holds text"):
        task_of(pa.array(["1", "Bad"]), "regression")


def test_the_latest_period_is_held_out_with_its_unlabelled_rows_in_any_order():
    time = np.random.default_rng(0).permutation(200)
    flags, method = held(time=time, target=pa.array(time % 3, mask=time % 2 == 1))
    assert method == "the latest period"
    assert sorted(time[flags]) == list(range(139, 200))


def test_rows_of_one_moment_stay_together_and_timeless_rows_train():
    flags, _ = held(time=[1, 1, 2, 2, 2, 2, None], target=[0, 1, 0, 1, 0, 1, 0])
    assert flags.tolist() == [False, False, True, True, True, True, False]


def test_one_moment_is_no_period():
    flags, method = held(time=[5] * 20, target=[0, 1] * 10)
    assert (flags.sum(), method) == (6, "a stratified split")


def test_each_class_gives_its_share_and_a_lone_row_trains():
    target = np.repeat([0, 1, 2, 3], [900, 20, 2, 1])
    assert np.bincount(target[held(target=target)[0]], minlength=4).tolist() == [270, 6, 1, 0]


def test_groups_stay_whole():
    group = np.arange(600) % 30
    flags, _ = held("regression", group=group.astype(str), target=np.random.default_rng(0).random(600))
    assert 0 < flags.sum() < 300
    assert not set(group[flags]) & set(group[~flags])


def test_a_lone_group_is_split_by_rows():
    assert held(group=["A"] * 20, target=[0, 1] * 10)[0].sum() == 6


def test_added_and_reordered_rows_move_few_old_ones():
    ids, target = np.arange(4000).astype(str), np.arange(4000) % 7 == 0
    before = held(id=ids[:2000], target=target[:2000])[0]
    after = held(id=ids[::-1], target=target[::-1])[0][::-1]
    assert (before != after[:2000]).mean() < 0.02
