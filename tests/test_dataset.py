from datetime import timedelta

import pytest

from salvage import Dataset, InputError


def load(tmp_path, text):
    (tmp_path / "mill.yaml").write_text(text)
    return Dataset.from_yaml(tmp_path / "mill.yaml")


def test_yaml_and_python_give_the_same_dataset(tmp_path):
    loaded = load(tmp_path, "source: drop/*.csv\ntarget: y\nmissing: -200\nwindow: 90d\nguards: {min_rows: 5}")
    assert loaded == Dataset(
        name="mill",
        source=f"{tmp_path}/drop/*.csv",
        target="y",
        missing=["-200"],
        window=timedelta(days=90),
        guards={"min_rows": 5},
    )
    assert Dataset.parse(loaded.model_dump(mode="json")) == loaded


def test_names_stay_as_they_are_written(tmp_path):
    dataset = load(tmp_path, "source: a.csv\nrequire: [NO, on, 010, 1.50, 59, 12:30]\nday_first: yes\neffort: 2.5")
    assert dataset.require == ["NO", "on", "010", "1.50", "59", "12:30"]
    assert (dataset.day_first, dataset.effort) == (True, 2.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source: a.csv\ntopk: 2", "no setting 'topk'; the nearest is 'top_k'"),
        ("source: a.csv\nguards: {min_row: 2}", "guards: there is no setting 'min_row'; the nearest is 'min_rows'"),
        ("source: a.csv\ntop_k: 0", "top_k: .*greater than or equal to 1"),
        ("source: a.csv\nwindow: 90", "window: 90 is no duration"),
        ("source: a.csv\nname: ../up", "name: "),
        ("source: a.csv\ntarget: y\nid: y", "cannot have a second role"),
        ("source: a.csv\ntarget: y\ntarget: z", "'target' is given twice"),
        ("source: a.csv\noutput: s3://key:hunter2@bucket/x", "^(?!.*hunter2).*credentials"),
        ("target: y", "give either source"),
        ("source:a.csv", "a space after the colon"),
        ("source: [", "line"),
        ("source: " + "[" * 500, "20 levels"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "1,000,000 values"),
        ("#" * 4_000_001, "4,000,000 bytes"),
    ],
    ids=range(14),
)
def test_bad_settings_are_refused_with_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as refusal:
        load(tmp_path, text)
    assert "mill.yaml" in str(refusal.value)


def test_unnamed_datasets_get_distinct_names_that_last():
    mill = Dataset(source="/data/mill/*.csv", target="y")
    others = [{"source": "/old/mill/*.csv"}, {"target": "z"}, {"filter": {"line": {"one_of": "A"}}}]
    names = {Dataset.parse({"source": mill.source, "target": "y"} | change).name for change in others}
    assert len(names | {mill.name}) == 4
    assert mill.name.startswith("mill-")
    assert Dataset(source="/data/mill/*.csv", target="y", top_k=5).name == mill.updated(source="one.csv").name
