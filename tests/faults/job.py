"""The tasks of prepare, train and score, fanned out as the DAGs run them, and what a reader of the output sees."""

import multiprocessing
from dataclasses import dataclass, replace

import pyarrow.parquet as pq

from salvage.core.storage import Connections
from salvage.dataset import Dataset
from salvage.errors import InputError
from salvage.ingest import parse_files
from salvage.pipeline import prepare, score, sharing, train
from salvage.pipeline.run import Run
from salvage.pipeline.verifying import verify_output
from salvage.sample import plant
from salvage.store import registry, score_log
from salvage.store.attempt import Attempt
from salvage.store.manifest import Manifest
from salvage.store.publishing import published_runs
from salvage.store.scoring_records import ScoringPlan
from salvage.store.subsets import read_files
from salvage.store.sweep import Sweep
from salvage.store.training_records import TrainingPlan
from tests.prepared import PLANT_ROLES

DAY = 200
SENSORS = ["reactor_temp", "agitator_current", "steam_flow", "cooling_flow", "melt_pressure", "pump_vibration"]
SETTINGS = PLANT_ROLES | {
    "top_k": 2,
    "informative": False,
    "cells_per_task": 2 * DAY * (len(SENSORS) + len(PLANT_ROLES)),
    "retention": "30d",
    "training": {"estimator": "LinearDiscriminantAnalysis"},
    "imputation": {"method": "mean"},
}


def write_days(folder, days):
    folder.mkdir(exist_ok=True)
    table = plant(6 * DAY, seed=1).select([*PLANT_ROLES.values(), *SENSORS])
    for day in days:
        pq.write_table(table.slice(day * DAY, DAY), folder / f"day-{day}.parquet")


@dataclass
class Job:
    """As in Airflow, the first task of each DAG starts a new attempt at every try, and the others continue it."""

    dataset: Dataset
    connections: Connections
    attempt_id: str = ""

    @classmethod
    def of(cls, source, output, connections=None):
        return cls(Dataset.parse(SETTINGS | {"source": source, "output": output}), connections or Connections())

    @property
    def root(self):
        return self.connections.locate(self.dataset.output)

    @property
    def attempt(self):
        return Attempt(self.root, self.attempt_id)

    def start(self, kind):
        self.attempt_id = Attempt.start(self.root, kind, self.dataset).id
        return self.attempt

    def run(self, *tasks):
        for task in tasks or TASKS:
            TASKS[task](self)
        return self

    def forked(self, work, *arguments):
        """A process that does `work(job, ...)`. Forked, it has imported all that this one has."""
        process = multiprocessing.get_context("fork").Process(target=work, args=(replace(self), *arguments))
        process.daemon = True  # one that hangs must not keep the tests from ending
        process.start()
        return process

    def seen(self):
        """All that is published. It raises if any of it is not whole."""
        root = self.root
        root.fs.invalidate_cache()
        newest, runs = Manifest.find(Manifest.location(root)), published_runs(root)
        if (newest or runs) and (found := verify_output(root)[1]):
            raise InputError(f"published, but not whole: {found}")
        return {
            "runs": {run.key: [read_files(root, subset.files) for subset in run.subsets] for run in runs},
            "newest": newest and newest.key,
            "models": [promotion.run for promotion in registry.history(root)],
            "scores": [read_files(root, b.files, ["batch", "prediction"]) for b in score_log.published(root)],
        }


def _parse(job):
    for names in sharing.file_batches(job.dataset, job.root, job.connections, False):
        parse_files(job.dataset, job.root, job.connections, names)


def _stage(name):
    return lambda job: prepare.advance(job.attempt, name)


def _shards(name):
    return lambda job: [sharing.do_shard(job.attempt, name, n) for n in range(len(Run(job.attempt).shards))]


def _publish(job):
    Sweep.location(job.root).remove()  # so that retention's sweep meets every fault too
    prepare.publish(job.attempt)


def _plan_training(job):
    job.attempt_id = train.start(job.root).id
    train.plan(job.attempt)


def _fit(job):
    for candidate in job.attempt.load(TrainingPlan).candidates:
        train.fit_candidate(job.attempt, candidate.name)


def _score_shards(job):
    scoring = job.attempt.find(ScoringPlan)
    for shard in range(len(scoring.shards) if scoring else 0):
        score.score_shard(job.attempt, shard)


PREPARE = {
    "parse": _parse,
    "ingest": lambda job: prepare.ingest(job.start("prepare"), job.connections),
    "scan": _shards("scan"),
    "profile": _stage("profile"),
    "guard source": _stage("guard source"),
    "maximize": _stage("maximize"),
    "write": _shards("write"),
    "materialize": _stage("materialize"),
    "read back": _shards("read_back"),
    "guard sub-sets": _stage("guard sub-sets"),
    "publish": _publish,
}
TRAIN = {
    "plan training": _plan_training,
    "fit": _fit,
    "compare": lambda job: train.compare(job.attempt),
    "promote": lambda job: train.promote(job.attempt),
}
SCORE = {
    "find new rows": lambda job: score.plan(job.start("score"), job.connections),
    "score shards": _score_shards,
    "score": lambda job: score.predict(job.attempt),
    "publish scores": lambda job: score.publish(job.attempt),
}
TASKS = PREPARE | TRAIN | SCORE


def race(job, history):
    """Run prepare twice at once, train, and score twice at once. The two start each task together."""
    barrier = multiprocessing.get_context("fork").Barrier(2)

    def in_step(job, tasks):
        try:
            for task in tasks:
                barrier.wait()
                job.run(task)
        except Exception:
            barrier.abort()
            raise

    def twice(tasks):
        processes = [job.forked(in_step, tasks) for _ in range(2)]
        for process in processes:
            while process.is_alive():
                history.check(job)
                process.join(0.5)
        assert [process.exitcode for process in processes] == [0, 0]

    twice(PREPARE)
    job.run(*TRAIN)
    twice(SCORE)
