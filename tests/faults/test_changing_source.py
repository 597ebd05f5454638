"""A source file is rewritten while a run is under way."""

import shutil

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from salvage.ingest.cache import file_job
from tests.faults.job import PREPARE, Job


def rewrite(file):
    """In place, with other readings and other gaps."""
    table = pq.read_table(file)
    changed = pc.if_else(pc.greater(table["reactor_temp"], 187), None, pc.add(table["reactor_temp"], 1))
    pq.write_table(table.set_column(table.column_names.index("reactor_temp"), "reactor_temp", changed), file)


@pytest.fixture
def job(history, tmp_path):
    return Job.of(shutil.copytree(history.source, tmp_path / "source"), tmp_path / "out")


def newest(job):
    seen = job.seen()
    return seen["runs"][seen["newest"]]


def test_after_ingest_the_run_keeps_the_rows_that_it_read(history, job, tmp_path):
    job.run("ingest")
    for task in list(PREPARE)[2:]:
        rewrite(tmp_path / "source/day-1.parquet")
        job.run(task)
    assert newest(job) == history.after["runs"][history.after["newest"]]


@pytest.mark.parametrize("moment", ["before it is opened", "once it is opened", "between parse and ingest"])
def test_during_ingest_the_retry_reads_the_new_content(job, tmp_path, monkeypatch, moment):
    file = tmp_path / "source/day-1.parquet"
    open_table = file_job.open_table

    def open_meanwhile(source, options):
        if source.name == file.name and moment == "before it is opened":
            rewrite(file)
        table = open_table(source, options)
        if source.name == file.name and moment == "once it is opened":
            rewrite(file)
        return table

    if moment == "between parse and ingest":
        job.run("parse")
        rewrite(file)
    else:
        with monkeypatch.context() as patch:
            patch.setattr(file_job, "open_table", open_meanwhile)
            with pytest.raises(OSError, match=r"day-1\.parquet changed"):
                job.run("ingest")
        assert not job.seen()["runs"]
    fresh = Job.of(file.parent, tmp_path / "fresh")
    assert job.run("ingest", "publish").seen() == fresh.run("ingest", "publish").seen()
