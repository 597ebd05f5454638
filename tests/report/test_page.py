import re
import tarfile
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import salvage
from salvage.core.storage import Connections
from salvage.dataset import Dataset
from salvage.errors import GuardError, InputError
from salvage.pipeline import health, prepare
from salvage.pipeline.figures import Figures
from salvage.report import write_report
from salvage.report.overview import DatasetView, dataset_page
from salvage.report.page import attempt_page
from salvage.sample import plant
from salvage.store.attempt import Attempt, Progress, StageStatus
from tests.prepared import PLANT_ROLES, start
from tests.report.reading import text_of, words

GAPPY = {"a": [1, 2, 3, 4, 5], "b": [1, 2, 3, 4, None], "c": [None, None, 3, None, 5]}


def published(folder, source, **settings):
    attempt = start(folder, source, **settings).attempt
    prepare.publish(attempt)
    return attempt


def test_the_verdict_sets_the_sub_set_against_plain_deletion(tmp_path):
    file = write_report(published(tmp_path, GAPPY))
    assert str(file) == str(tmp_path / "out/report.html")
    text = text_of(file.read().decode())
    assert "Salvaged 2 columns × 4 rows" in text
    assert "Deleting incomplete rows would have left 3 columns × 1 row." in text
    assert "Deleting incomplete columns would have left 1 column × 5 rows." in text
    assert "Fix first c Without this sensor's gaps, sub-set 1 would gain 4 cells (50%)." in text


def test_plain_deletion_gets_no_credit_for_what_the_search_had_to_set_aside(tmp_path):
    columns = GAPPY | {"still": [7] * 5, "y": [0.1, 0.7, 0.3, 0.9, None]}
    figures = published(tmp_path, columns, target="y", training={"task": "regression"}).load(Figures)
    assert figures.column_deletion.model_dump() == {"rows": 4, "columns": 2, "cells": 8}
    assert figures.row_deletion.model_dump() == {"rows": 1, "columns": 3, "cells": 3}


@pytest.mark.parametrize("rows", [1, 3])
def test_a_complete_table(tmp_path, rows):
    text = words(published(tmp_path, {"a": range(rows), "b": range(rows)}))
    assert "there was nothing to salvage" in text
    assert "Why data is missing" not in text


def test_an_unproved_frontier_shows_its_bound(tmp_path, plant_file):
    text = words(published(tmp_path, plant_file, method="greedy", **PLANT_ROLES))
    assert "Upper bound" in text
    assert "Not proved: at most" in text


def test_what_changed_since_the_last_run(tmp_path):
    table = plant(600)
    published(tmp_path, table[:300], time="time")
    dying = pa.array([*table["feed_flow"][:300].to_pylist(), *[None] * 300])
    text = words(published(tmp_path, table.drop(["feed_flow"]).append_column("feed_flow", dying), time="time"))
    assert "Rows 300 → 600" in text
    assert "Stopped reporting feed_flow" in text
    assert "feed_flow (+50 points)" in text
    assert "Warning newly_dead_sensors" in text


def test_a_column_that_becomes_an_alias_has_not_died(tmp_path):
    table = plant(300).rename_columns({"feed_flow": "FI_1"})
    published(tmp_path, table, time="time")
    text = words(published(tmp_path, table, time="time", columns={"feed_flow": {"aliases": ["FI_1"]}}))
    assert "New in the source feed_flow" in text
    assert "Warning newly_dead_sensors" not in text


def test_a_repeat_shows_the_run_that_stands(tmp_path):
    first = published(tmp_path, GAPPY)
    text = words(published(tmp_path, GAPPY))
    assert all(part in text for part in ("Unchanged", "published nothing new", "Salvaged 2 columns", first.id))


def test_a_failed_guard_shows_both_values_and_the_map(tmp_path):
    attempt = start(tmp_path, GAPPY, guards={"min_rows": 77}).attempt
    with pytest.raises(GuardError):
        prepare.publish(attempt)
    text = words(attempt)
    assert "A guard failed, so nothing was published." in text
    assert "Failed row_count source enough rows (min_rows: 77) 5" in text
    assert "Where the gaps are" in text


def test_a_source_that_cannot_be_read(tmp_path):
    attempt = Attempt.start(Connections().locate(tmp_path), "prepare", Dataset(source=str(tmp_path / "no.csv")))
    assert "It stopped before its first stage" in words(attempt)
    with pytest.raises(InputError) as raised:
        prepare.ingest(attempt, Connections())
    assert f"The ingest stage failed, so nothing was published. {raised.value}" in words(attempt)


def test_there_is_a_page_after_each_stage_and_none_claims_a_publication(tmp_path):
    attempt = start(tmp_path, GAPPY).attempt
    for stage in prepare.STAGES:
        prepare.advance(attempt, stage)
        assert f"It is still running, after the {stage} stage." in words(attempt, has_ended=False)
        text = words(attempt)
        assert f"It stopped after the {stage} stage, so nothing was published." in text
        assert "Salvaged" not in text


def test_a_stage_that_runs_again_hides_what_came_after_it(tmp_path):
    attempt = start(tmp_path, GAPPY, "report").attempt
    assert "Sub-sets" in words(attempt)
    prepare.advance(attempt, "profile")
    assert "Sub-sets" not in words(attempt)


def test_figures_that_killed_their_process_are_not_drawn_again(tmp_path):
    attempt = start(tmp_path, GAPPY, "guard sub-sets").attempt
    attempt.save(Progress(stages=[*attempt.stages, StageStatus(stage="report", state="running")]))
    text = words(attempt)
    assert "It stopped in the report stage" in text
    assert "Where the gaps are" not in text


def test_a_failure_while_publishing_does_not_claim_that_nothing_was_published(tmp_path):
    attempt = published(tmp_path, GAPPY)
    with suppress(OSError), attempt.stage("publish"):
        raise OSError(28, "full")
    assert "The publish stage failed. No space left on device" in words(attempt)


def test_a_damaged_record_is_named(tmp_path):
    attempt = published(tmp_path, GAPPY)
    (attempt.folder / "profile.json").replace(b"{")
    assert "profile.json is damaged" in words(attempt)


def test_a_published_runs_page_reads_no_data(tmp_path):
    attempt = published(tmp_path, GAPPY)
    before = words(attempt)
    for file in [*tmp_path.rglob("*.arrow"), *tmp_path.rglob("*.parquet")]:
        file.unlink()
    assert words(attempt) == before


def test_a_failed_guard_names_the_users_own_key_and_the_line_to_paste_at_the_top(tmp_path):
    times = pa.array(range(0, 5 * 3600, 3600), pa.timestamp("s"))
    attempt = start(tmp_path, GAPPY | {"time": times}, time="time", guards={"max_outage": "1h"}).attempt
    with pytest.raises(GuardError):
        prepare.publish(attempt)
    top = text_of(attempt_page(attempt, has_ended=True).split("</header>")[0])
    assert "max_outage: 1h" in top
    assert "max_duration" not in top
    relaxed = yaml.safe_load(re.search(r"guards: \{.*?\}\}", top)[0])["guards"] | {"max_outage": "1h"}
    published(tmp_path, GAPPY | {"time": times}, time="time", guards=relaxed)


def test_a_bare_file_is_titled_by_its_name(tmp_path):
    pq.write_table(pa.table(GAPPY), tmp_path / "kiln 3.parquet")
    result = salvage.prepare(tmp_path / "kiln 3.parquet", output=tmp_path / "out")
    assert "<title>kiln 3.parquet: Published" in Path(result.report).read_text()


def test_attempts_stored_by_the_first_release_open(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "packaging/format-1-roles.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    headlines = {"prepare": "Published", "train": "Promoted a new model.", "score": "Scored"}
    folders = sorted(tmp_path.rglob("attempts"))
    assert folders
    for folder in folders:
        root = Connections().locate(folder.parent)
        for attempt in Attempt.newest_first(root):
            assert headlines[attempt.kind] in words(attempt)
        status = health.refresh(root)
        assert "damaged_record" not in [problem.kind for problem in status.problems]
        assert "Model in service" in text_of(dataset_page(DatasetView(status, "", "/", lambda *_: "/"), root))


def test_an_outage_of_all_sensors_is_the_first_thing_to_fix(tmp_path):
    columns = {
        name: [None if 30 <= row < 60 else row * step for row in range(100)] for step, name in enumerate("abc", 1)
    }
    text = words(published(tmp_path, columns | {"time": range(100)}, time="time"))
    assert "Fix first The outage of all sensors No sensor has a value in 30 rows" in text
    assert "would gain 90 cells" in text


def test_a_slow_sensor_gets_the_line_that_aligns_it(tmp_path):
    columns = {"time": pa.array(range(0, 600 * 60, 60), pa.timestamp("s")), "a": range(600)}
    columns["analyser"] = [None if row % 60 else row for row in range(600)]
    text = words(published(tmp_path, columns, time="time"))
    assert "Fix first Align the sources" in text
    assert "hold: 1h" in text


def test_a_backfill_says_that_it_is_not_the_present(tmp_path):
    times = pa.array(range(0, 5 * 3600, 3600), pa.timestamp("s"))
    attempt = published(tmp_path, GAPPY | {"time": times}, time="time", until="1970-01-01T03:00")
    assert "covers the rows until 1970-01-01 03:00, so it does not show" in words(attempt)
