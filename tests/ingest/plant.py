"""A drop folder and an output folder, for the tests of ingesting."""

import os
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq

from salvage.core.parts import IngestedTable
from salvage.core.storage import Connections
from salvage.ingest import ingest, look
from salvage.settings.source import Source

LONG_AGO = datetime(2025, 1, 1).timestamp()


def at(hour, day=1):
    return datetime(2024, 3, day) + timedelta(hours=hour)


def hours(*numbers, day=1):
    return [at(hour, day) for hour in numbers]


class Plant:
    def __init__(self, folder):
        self.drop, self.out, self.connections = folder / "drop", folder / "out", Connections()
        self.drop.mkdir()
        self.clock = LONG_AGO

    @property
    def root(self):
        return self.connections.locate(self.out)

    def export(self, name, text=None, settled=True, **columns):
        """Write text, or columns as CSV or Parquet. Each settled file arrives a minute after the one before."""
        file = self.drop / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix == ".parquet" and text is None:
            pq.write_table(pa.table(columns), file)
        else:
            rows = [list(columns), *zip(*columns.values(), strict=True)]
            lines = (",".join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows)
            file.write_text("".join(lines) if text is None else text)
        if settled:
            self.touch(name)
        return file

    def touch(self, name):
        self.clock += 60
        os.utime(self.drop / name, (self.clock, self.clock))

    def source(self, **settings):
        return Source.parse(({} if "query" in settings else {"source": self.drop}) | settings)

    def ingest(self, settled_only=False, **settings):
        """The table as lists by column. The whole result is left in `found`."""
        self.found = ingest(self.source(**settings), self.root, self.connections, settled_only=settled_only)
        self.table = IngestedTable(self.root, self.found.table).read()
        return self.table.to_pydict()

    def look(self, **settings):
        return look(self.source(**settings), self.root, self.connections)

    @property
    def parsed(self):
        return [file.name for file in self.found.files if not file.cached]
