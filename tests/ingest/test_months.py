"""Months of a simulated feed, played file by file against a plain reference."""

import csv
import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import salvage
from salvage.errors import InputError
from tests.ingest.plant import Plant

ZONE = ZoneInfo("Europe/Berlin")
START = datetime(2024, 9, 1, tzinfo=UTC)
# Two readings a day for four months, and one every half hour through the night on which the clocks go back.
NIGHT = [datetime(2024, 10, 26, 23, tzinfo=UTC) + timedelta(minutes=30 * n) for n in range(9)]
TIMES = sorted({START + timedelta(hours=12 * n) for n in range(240)} | set(NIGHT))
MACHINES = ["A", "B", "C"]
SENSORS = ["flow", "heat", "count"]


def batch_of(time):
    """Every machine counts its batches alike."""
    return 1000 + (time - START).days


@dataclass
class Feed:
    """Writes files, and remembers what each holds, in the order of their arrival."""

    plant: Plant
    rng: random.Random
    long: bool
    in_folders: bool
    overlap: str

    def __post_init__(self):
        self.files = {}
        self.labels = {}
        self.written = 0
        self.reached = dict.fromkeys(MACHINES, 0)
        self.truth = {(m, t): self.readings() for m in MACHINES for t in TIMES}

    def readings(self):
        values = {"flow": self.rng.randrange(400) / 4, "heat": self.rng.randrange(900) / 2}
        values = {name: value for name, value in values.items() if self.rng.random() > 0.15}
        return values | {"count": self.rng.randrange(50)}

    @property
    def settings(self):
        settings = {"source": self.plant.drop / "rows", "time": "time", "id": "batch", "timezone": ZONE.key}
        settings |= {"overlap": self.overlap} | ({} if self.in_folders else {"group": "machine"})
        if self.long:
            settings["long"] = {"tag": "tag", "value": "value"}
        if self.labels:
            settings |= {"target": "y", "labels": {"source": self.plant.drop / "lab"}}
        return settings

    def write(self, machine, rows, name=None):
        """`rows` has the readings by time. Each file spells its ids and times in one of several ways."""
        self.written += 1
        folder = f"rows/machine={machine}" if self.in_folders else "rows"
        name = name or f"{folder}/{self.rng.randrange(10**6)}.{self.rng.choice(['csv', 'parquet'])}"
        spell = self.rng.choice([int, float, str])
        # A wall clock shows which pass of the repeated hour it means only in a file that has both.
        is_plain = name.endswith("csv") and (set(NIGHT) <= set(rows) or set(NIGHT).isdisjoint(rows))
        records = []
        for time, values in rows.items():
            local = time.astimezone(ZONE)
            key = {"time": local.replace(tzinfo=None) if is_plain else local, "batch": spell(batch_of(time))}
            key |= {} if self.in_folders else {"machine": machine}
            if self.long:
                records += [key | {"tag": tag, "value": float(value)} for tag, value in values.items()]
            else:
                records.append(key | {name: values.get(name) for name in SENSORS})
        file = self.plant.drop / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("csv"):
            with file.open("w", newline="") as stream:
                writer = csv.DictWriter(stream, self.rng.sample(list(records[0]), len(records[0])))
                writer.writeheader()
                writer.writerows(records)
        else:
            pq.write_table(pa.Table.from_pylist(records), file)
        self.plant.touch(name)
        self.files.pop(name, None)
        self.files[name] = machine, rows

    def export(self, machine, first, stop):
        self.write(machine, {time: self.truth[machine, time] for time in TIMES[max(first, 0) : stop]})

    def next_export(self):
        """It may overlap the one before, or leave a gap for a late file to fill."""
        machine = min(MACHINES, key=self.reached.get)
        first = min(self.reached[machine] + self.rng.choice([-6, -1, 0, 0, 4]), len(TIMES) - 1)
        self.reached[machine] = first + self.rng.randrange(40, 70)
        self.export(machine, first, self.reached[machine])

    def late_export(self):
        machine = self.rng.choice(MACHINES)
        first = self.rng.randrange(min(self.reached[machine] + 1, len(TIMES)))
        self.export(machine, first, first + self.rng.randrange(1, 30))

    def correct(self):
        """Send a few rows again with other values, or overwrite a whole file."""
        name = self.rng.choice(list(self.files))
        machine, rows = self.files[name]
        changed = {time: self.readings() for time in self.rng.sample(list(rows), min(2, len(rows)))}
        if self.rng.random() < 0.5:
            self.write(machine, rows | changed, name)
        else:
            self.write(machine, dict(sorted(changed.items())))

    def delete(self, name=None):
        name = name or self.rng.choice(list(self.files))
        if len(self.files) > 1:
            (self.plant.drop / name).unlink()
            del self.files[name]

    def label(self):
        """Results come late, for any earlier batch, and some replace earlier ones."""
        newest = batch_of(TIMES[min(max(self.reached.values()), len(TIMES) - 1)])
        keys = [(self.rng.choice(MACHINES), self.rng.randint(1000, newest)) for _ in range(25)]
        results = {key: self.rng.randrange(1000) + 0.5 for key in keys}
        spell = self.rng.choice([int, float])
        self.plant.export(
            f"lab/{self.rng.randrange(10**6)}.csv",
            machine=[machine for machine, _ in results],
            batch=[spell(batch) for _, batch in results],
            y=results.values(),
        )
        self.labels |= results

    def act(self):
        actions = [self.next_export, self.late_export, self.correct, self.delete, self.label]
        self.rng.choices(actions, [6, 2, 2, 1, 2])[0]() if self.files else self.next_export()

    def expected(self):
        """The readings and label of each machine and time, and the pairs of files that disagree."""
        table = {}
        seen = {}
        conflicts = set()
        for name, (machine, rows) in self.files.items():
            for time, values in rows.items():
                table.setdefault((machine, time), {}).update(values)
                for sensor, value in values.items():
                    earlier = seen.setdefault((machine, time, sensor), {})
                    conflicts |= {(other, name) for other, theirs in earlier.items() if theirs != value}
                    earlier[name] = value
        for (machine, time), values in table.items():
            if (machine, batch_of(time)) in self.labels:
                values["y"] = self.labels[machine, batch_of(time)]
        return table, conflicts

    def ingested(self):
        self.plant.ingest(**self.settings)
        assert not self.plant.found.skipped
        table = {}
        for row in self.plant.table.to_pylist():
            key = row.pop("machine"), row.pop("time").astimezone(UTC)
            assert key not in table
            assert float(row.pop("batch")) == batch_of(key[1])
            table[key] = {name: value for name, value in row.items() if value is not None}
        return table

    def settled(self):
        """Return the expected table. A refusal must name two files that disagree, and the newer one is taken away."""
        table, conflicts = self.expected()
        while conflicts and self.overlap == "auto":
            with pytest.raises(InputError, match="disagree") as refusal:
                self.ingested()
            named = {f"rows/{name}" for name in str(refusal.value).split(" disagree")[0].split(" and ")}
            [(_, newer)] = [pair for pair in conflicts if set(pair) == named]
            self.delete(newer)
            table, conflicts = self.expected()
        return table


@pytest.mark.parametrize("overlap", ["auto", "replace"])
@pytest.mark.parametrize("in_folders", [False, True])
@pytest.mark.parametrize("long", [False, True])
def test_every_reading_and_label_stands_once_on_its_own_row(plant, long, in_folders, overlap):
    feed = Feed(plant, random.Random(f"{long} {in_folders} {overlap}"), long, in_folders, overlap)
    while min(feed.reached.values()) < len(TIMES):
        for _ in range(3):
            feed.act()
        expected = feed.settled()
        assert feed.ingested() == expected

    # The same rows, cut into other files.
    old = list(feed.files)
    for machine in MACHINES:
        rows = [(time, values) for (own, time), values in sorted(expected.items()) if own == machine]
        rows = [(time, {name: values[name] for name in SENSORS if name in values}) for time, values in rows]
        size = feed.rng.randrange(50, 200)
        for first in range(0, len(rows), size):
            feed.write(machine, dict(rows[first : first + size]))
    for name in old:
        feed.delete(name)
    assert feed.ingested() == expected


@pytest.mark.parametrize(("long", "in_folders"), [(False, True), (True, False)])
def test_every_row_has_one_standing_score_which_follows_its_readings(plant, long, in_folders):
    feed = Feed(plant, random.Random(f"scores {long}"), long, in_folders, "replace")
    for action in [feed.next_export] * 3 + [feed.label] * 3:
        action()

    def dataset():
        training = {"estimator": "Ridge"}
        ignore = ["machine"] if in_folders else []
        return salvage.Dataset(**feed.settings, name="feed", output=plant.out, ignore=ignore, training=training)

    salvage.prepare(dataset())
    salvage.train(dataset(), force=True)
    model = salvage.load_model(plant.out)
    ever = set()
    while min(feed.reached.values()) < len(TIMES):
        for _ in range(7):
            feed.act()
        salvage.score(dataset())
        expected = feed.settled()
        ever |= set(expected)
        scores = salvage.load_scores(plant.out).set_index(["machine", "time"])
        assert sorted(scores.index) == sorted(ever)
        complete = {key: row for key, row in expected.items() if set(SENSORS) <= set(row)}
        predicted = model.score(pd.DataFrame(complete.values())[SENSORS])["prediction"]
        assert list(scores.prediction[list(complete)]) == pytest.approx(list(predicted))
    assert salvage.score(dataset()).rows == 0
