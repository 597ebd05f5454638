"""What ingest finds wrong stays an open problem until it is mended."""

from datetime import datetime

import numpy as np

import salvage
from tests.ingest.plant import hours


def export(plant, name, parts, **columns):
    rng = np.random.default_rng(0)
    plant.export(name, part=parts, **{name: rng.normal(size=len(parts)).round(3) for name in "ab"}, **columns)


def test_skipped_files_stray_times_and_unmatched_rows_are_open_until_mended(plant):
    export(plant, "rows/1.csv", range(60), time=hours(*range(60)))
    export(plant, "rows/typo.csv", [60], time=[datetime(2099, 1, 1)])
    plant.export("rows/empty.csv", "")
    export(plant, "oven.csv", [f"P{n}" for n in range(60)])
    plant.export("lab.csv", part=[*range(60), 77], y=np.arange(61) / 7)
    dataset = salvage.Dataset(
        source=plant.drop / "rows",
        output=plant.out,
        time="time",
        id="part",
        target="y",
        join=[{"name": "oven", "source": plant.drop / "oven.csv"}],
        labels={"source": plant.drop / "lab.csv"},
    )

    def causes():
        salvage.prepare(dataset)
        kinds = {"skipped_file", "stray_time", "unmatched_labels", "unmatched_join"}
        return {problem.key: problem.cause for problem in salvage.status(dataset) if problem.kind in kinds}

    found = causes()
    assert "empty.csv" in found.pop("skipped_file:empty.csv")
    assert found == {
        "stray_time:typo.csv": "typo.csv has 1 row dated 2099-01-01 00:00:00, far from all other rows.",
        "unmatched_labels:": f"1 of 61 results in {dataset.labels.source} match no row: part 77.",
        "unmatched_join:oven": "The join oven matches only 0 of 61 rows.",
    }
    (plant.drop / "rows/empty.csv").unlink()
    export(plant, "rows/typo.csv", [77], time=hours(60))
    export(plant, "oven.csv", range(60))
    assert causes() == {}
