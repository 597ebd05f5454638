import gzip
import random
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from salvage.ingest import ingest, parse_files, prune_parts, unparsed
from salvage.ingest.cache import bundles
from tests.ingest.plant import at

FILES = 40


@pytest.fixture(autouse=True)
def short_batches(monkeypatch):
    monkeypatch.setattr(bundles, "FEW", 4)
    monkeypatch.setattr(bundles, "USUAL_RUN", 12)


def text_of(number, clock="%Y-%m-%d %H:%M", day=1):
    times = (at(12 * number + row, day) for row in range(3))
    rows = (f"{time:{clock}};{number}.{row}5;{row or 'Bad'};Run\n" for row, time in enumerate(times))
    return "time;flow;count;state\n" + "".join(rows)


def export_feed(plant, spell=text_of, numbers=range(FILES)):
    for number in numbers:
        content = spell(number)
        plant.export(f"{number}.csv", "").write_bytes(content.encode() if isinstance(content, str) else content)
        plant.touch(f"{number}.csv")


def outcome(plant, **settings):
    shutil.rmtree(plant.out, ignore_errors=True)
    plant.ingest(**settings)
    found = plant.found.model_dump(include={"skipped", "schema_changes", "markers", "words", "dropped_rows", "notes"})
    return plant.table.to_pydict(), plant.table.schema, found, [(file.name, file.rows) for file in plant.found.files]


def assert_same_as_alone(plant, monkeypatch, **settings):
    together = outcome(plant, **settings)
    assert list(plant.out.glob("parts/batch*.parquet"))
    monkeypatch.setattr(bundles, "FEW", 1000)
    assert together == outcome(plant, **settings)


FEEDS = {
    "plain": text_of,
    "titles and units": lambda n: f"Export {n:03}\n" + text_of(n).replace("state\n", "state\n;m3/h;1/s;\n"),
    "totals": lambda n: text_of(n) + f"Total;{n}.5;3;\n",
    "decimal commas": lambda n: text_of(n).replace(".", ","),
    "no last line end": lambda n: text_of(n).replace("\n", "\r\n").rstrip(),
    "gzip": lambda n: gzip.compress(text_of(n).encode(), mtime=0),
    "utf-16": lambda n: text_of(n).encode("utf-16"),
    "cp1252": lambda n: text_of(n).replace("flow", "Füllstand").encode("cp1252"),
    "day first": lambda n: text_of(n, "%d/%m/%Y %H:%M"),
    "names out of time order": lambda n: text_of(n * 7 % FILES),
    "overlapping": lambda n: text_of(n) + text_of(n + 1).splitlines(keepends=True)[1],
}


@pytest.mark.parametrize("spell", FEEDS.values(), ids=FEEDS)
def test_a_batch_reads_as_its_files_do_alone(plant, monkeypatch, spell):
    export_feed(plant, spell)
    assert_same_as_alone(plant, monkeypatch, time="time")


ODD = {
    "empty": lambda text: "",
    "no rows": lambda text: text.splitlines(keepends=True)[0],
    "cut": lambda text: text[:-9],
    "open quote": lambda text: text.replace("Run", '"Run', 1),
    "line break in a cell": lambda text: text.replace("Run", '"Run\non"', 1),
    "blank line": lambda text: text.replace("Run\n", "Run\n\n", 1),
    "total": lambda text: text + "Total;1.5;3;\n",
    "no time": lambda text: text + ";1.5;3;Run\n",
    "new sensor": lambda text: text.replace("\n", ";7\n").replace("state;7", "state;ph"),
    "columns swapped": lambda text: text.replace("flow;count", "count;flow"),
    "word": lambda text: text.replace("Bad", "Maint"),
    "code": lambda text: text.replace("Bad", "007"),
    "decimals among integers": lambda text: text.replace("Bad", "0.5"),
    "dead sensor": lambda text: text.replace(";1;", ";;").replace(";2;", ";;"),
    "status as category": lambda text: text.replace("Run", "Shutdown"),
    "number as category": lambda text: text.replace("Run", "1.10"),
    "decimal comma": lambda text: text.replace(".", ","),
    "thousands or decimals": lambda text: text.replace("5;", "55;"),
    "zone": lambda text: text.replace(":00;", ":00Z;"),
    "correction": lambda text: text_of(3).replace("3.15", "9.15"),
}


@pytest.mark.parametrize("change", ODD.values(), ids=ODD)
@pytest.mark.parametrize("settings", [{"time": "time"}, {}], ids=["time", "no roles"])
def test_an_odd_file_is_read_or_refused_as_it_is_alone(plant, monkeypatch, change, settings):
    odd = random.Random(change(text_of(0))).randrange(5, FILES)
    export_feed(plant, lambda number: change(text_of(number)) if number == odd else text_of(number))
    assert_same_as_alone(plant, monkeypatch, **settings)


def test_a_batch_lends_no_date_order_that_another_file_contradicts(plant, monkeypatch):
    export_feed(plant, lambda n: text_of(n, "%m/%d/%Y %H:%M" if n == FILES - 1 else "%d/%m/%Y %H:%M"))
    assert_same_as_alone(plant, monkeypatch, time="time")
    assert len(plant.found.skipped) == 22


def test_a_repeated_hour_is_told_by_the_order_within_each_file(plant, monkeypatch):
    times = [datetime(2024, 10, 26, 20) + timedelta(minutes=10 * step) for step in range(2 * FILES)]
    export_feed(plant, lambda n: "time,a\n" + "".join(f"{time},{time.minute}\n" for time in times[n : n + 3]))
    assert_same_as_alone(plant, monkeypatch, time="time", timezone="Europe/Berlin")


def test_a_window_and_rules_cut_through_batches(plant):
    export_feed(plant)
    table = plant.ingest(time="time", window="25h", until=at(12 * 20 + 1), columns={"count": {"range": [0, 1]}})
    assert table["flow"] == [18.15, 18.25, 19.05, 19.15, 19.25, 20.05, 20.15]
    assert table["count"] == [1, None, None, 1, None, None, 1]


def test_a_new_file_has_only_its_batch_parsed_and_pruning_keeps_the_others(plant):
    export_feed(plant)
    plant.ingest(time="time")
    prune_parts(plant.root, set(), datetime.now(UTC) + timedelta(hours=1))
    export_feed(plant, numbers=[FILES])
    assert len(plant.ingest(time="time")["flow"]) == 3 * (FILES + 1)
    assert plant.parsed == [f"{number}.csv" for number in range(FILES + 1)][-len(plant.parsed) :]
    assert len(plant.parsed) < FILES / 2


def test_workers_share_batches_without_changing_the_table(plant):
    export_feed(plant)
    arguments = plant.source(time="time"), plant.root, plant.connections
    names = [name for name, _ in unparsed(*arguments)]
    for share in names[25:], names[:25]:
        parse_files(*arguments, share)
    assert (len(names), unparsed(*arguments)) == (FILES, [])
    plant.ingest(time="time")
    alone = ingest(arguments[0], plant.connections.locate(plant.out / "other"), plant.connections)
    assert (plant.parsed, plant.found.table.fingerprint) == ([], alone.table.fingerprint)


def test_a_file_being_overwritten_keeps_its_rows_while_its_batch_grows(plant):
    export_feed(plant)
    before = plant.ingest(time="time")["flow"]
    plant.export(f"{FILES - 1}.csv", "time;fl", settled=False)
    export_feed(plant, numbers=[FILES])
    assert plant.ingest(settled_only=True, time="time")["flow"] == [*before, 40.05, 40.15, 40.25]
