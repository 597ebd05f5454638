import pytest

from salvage.errors import InputError
from tests.ingest.plant import hours


def test_labels_join_by_id_and_a_late_result_parses_nothing_else(plant):
    plant.export("a.csv", batch=["7", "7", "x", None, "9"], a=range(5))
    plant.export("lab1.csv", Batch=[7, 8, None], result=[0.5, 1.5, 2.5], analyst=list("abc"))
    labels = {"source": plant.drop / "lab*", "id": "Batch", "target": "result"}
    table = plant.ingest(id="batch", target="y", labels=labels)
    assert list(table) == ["batch", "a", "y"]
    assert table["y"] == [0.5, 0.5, None, None, None]
    plant.export("lab2.csv", Batch=[7, 9], result=[5.5, 6.5], analyst=list("de"))
    assert plant.ingest(id="batch", target="y", labels=labels)["y"] == [5.5, 5.5, None, None, 6.5]
    assert plant.parsed == ["lab2.csv"]


def test_labels_join_as_of_a_time_within_their_group(plant):
    plant.export("a.csv", time=hours(0, 1, 2, 3, 4, 5, 1), line=list("AAAAAAB"), a=range(7))
    plant.export("lab.csv", time=hours(3, 5, 6, 9), line=list("AAAB"), y=["good", "poor", None, "good"])
    labels = {"source": plant.drop / "lab.csv", "lag": "2h", "tolerance": "1h"}
    table = plant.ingest(time="time", group="line", target="y", labels=labels)
    assert table["y"] == ["good", "good", "good", "poor", "poor", None, None]
    assert plant.found.notes[-1].startswith("2 of 2 results")  # the third is newer than all rows


def test_labels_complete_a_target_that_the_source_has(plant):
    plant.export("a.csv", id=[1, 2, 3], y=[1, None, 3])
    plant.export("lab.csv", id=[2, 3], y=[2.5, 99.5])
    labels = {"source": plant.drop / "lab.csv"}
    assert plant.ingest(id="id", target="y", labels=labels, columns={"y": {"range": [0, 9]}})["y"] == [1, 2.5, None]


def test_labels_with_a_zone_do_not_join_times_without(plant):
    plant.export("a.csv", time=hours(0), a=[1])
    plant.export("lab.csv", time=["2024-03-01T00:00:00Z"], y=[1])
    with pytest.raises(InputError, match="set timezone"):
        plant.ingest(time="time", target="y", labels={"source": plant.drop / "lab.csv", "tolerance": "1h"})


def labelled(plant, labels=None, **settings):
    labels = {"source": plant.drop / "lab"} | (labels or {})
    return plant.ingest(source=plant.drop / "rows", id="batch", target="y", labels=labels, **settings)["y"]


@pytest.mark.parametrize("in_folders", [False, True])
def test_a_label_stays_on_its_own_machine(plant, in_folders):
    for line in "AB":
        columns = {} if in_folders else {"line": [line]}
        plant.export(f"rows/line={line}/a.csv" if in_folders else f"rows/{line}.csv", **columns, batch=[1], a=[1])
    plant.export("lab/1.csv", line=["A", "B"], batch=[1, 1], y=["good", "poor"])
    assert labelled(plant, **({} if in_folders else {"group": "line"})) == ["good", "poor"]


def test_a_label_that_fits_two_machines_is_refused_until_it_is_declared(plant):
    plant.export("rows/a.csv", line=["A", "B", "B"], batch=[1, 1, 2], a=[1, 2, 3])
    plant.export("lab/1.csv", Plant=["B"], batch=[2], y=[0.5])
    assert labelled(plant, group="line") == [None, None, 0.5]
    plant.export("lab/2.csv", Plant=["B"], batch=[1], y=[1.5])
    with pytest.raises(InputError, match="no column 'line', and the id 1 is on several machines"):
        labelled(plant, group="line")
    assert labelled(plant, {"group": "Plant"}, group="line") == [None, 1.5, 0.5]
    assert labelled(plant, {"across_machines": True}, group="line") == [1.5, 1.5, 0.5]


def test_the_newest_files_label_stands_whatever_its_name_and_other_columns(plant):
    plant.export("rows/a.csv", batch=[1, 2], a=[1, 2])
    plant.export("lab/results.csv", batch=[1, 2], analyst=["x", "x"], done=hours(5, 6), y=["poor", "poor"])
    plant.export("lab/correction.csv", batch=[2, 1], analyst=["z", "z"], done=hours(1, 2), y=["good", None])
    assert labelled(plant) == ["poor", "good"]


def test_an_id_is_matched_in_another_spelling_where_only_one_row_can_be_meant(plant):
    plant.export("rows/a.csv", batch=["1002", "007", "08", "008", "9", "09", "x"], a=range(7))
    plant.export("lab/1.csv", batch=["1002.0", "7", "8", "9", "44"], y=[1.5, 2.5, 3.5, 4.5, 5.5])
    assert labelled(plant) == [1.5, 2.5, None, None, 4.5, None, None]
    match = plant.found.labels
    assert (match.keys, match.unmatched_keys, match.examples) == (5, 2, ["batch 8", "batch 44"])


def test_labels_of_rows_outside_the_window_are_not_unmatched(plant):
    for day in (1, 2):
        plant.export(f"rows/{day}.csv", time=hours(0, day=day), batch=[day], a=[1])
    plant.export("lab/1.csv", batch=[1, 2], y=[0.5, 1.5])
    assert labelled(plant, time="time", window="1h") == [1.5]
    assert plant.found.labels.unmatched_keys == 0


def test_a_label_file_that_grows_leaves_the_parts_of_earlier_days_alone(plant):
    seen = []
    for day in range(1, 4):
        plant.export(f"rows/{day}.csv", batch=[day], a=[day])
        plant.export("lab/all.csv", batch=range(day, 0, -1), y=[n + 0.5 for n in range(day, 0, -1)])
        assert labelled(plant) == [n + 1.5 for n in range(day)]
        assert plant.found.table.parts[:-1] == seen
        seen = plant.found.table.parts


def test_a_first_sample_is_not_its_own_label(plant):
    plant.export("rows/a.csv", batch=[1, 1, 2], time=hours(0, 1, 2), temp=[1.5, 2.5, 3.5])
    labels = {"source": plant.drop / "rows", "target": "temp", "later_only": True}
    assert labelled(plant, labels, time="time", aggregate="first") == [2.5, None]
