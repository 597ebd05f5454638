from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from salvage.core.storage import Connections
from salvage.errors import InputError
from salvage.ingest.read import FileReading, delimited, json_lines, parquet
from tests.ingest.read.files import read_file


class Read(NamedTuple):
    table: pa.Table
    reading: FileReading

    @property
    def cells(self):
        return self.table.to_pydict()


@pytest.fixture
def read(tmp_path):
    """Parse a path, or text, bytes or a table as the content of a file."""
    locate = Connections().locate

    def read(content, **options):
        file = tmp_path / "export.dat"
        file.unlink(missing_ok=True)
        if isinstance(content, pa.Table):
            pq.write_table(content, file)
        elif isinstance(content, str | bytes):
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            file = content
        try:
            return Read(*read_file(locate(file), **options))
        except InputError as error:
            raise InputError(f"{file}: {error}") from None

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a file of some kilobytes take the ways of one of gigabytes."""
    for name, value in {"HEAD_BYTES": 2048, "BLOCK_BYTES": 4096}.items():
        monkeypatch.setattr(delimited, name, value)
    monkeypatch.setattr(json_lines, "BLOCK_BYTES", 2048)
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 1)
