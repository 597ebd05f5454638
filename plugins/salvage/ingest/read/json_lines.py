"""JSON Lines. A key can hold a number on one line and a word on the next, which Arrow's reader refuses."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from pydantic_core import from_json

from salvage.core.arrays import from_strings
from salvage.errors import InputError
from salvage.ingest.read.raw_table import (
    NO_COMMAS,
    RESPELLED,
    Block,
    PlainColumns,
    RawTable,
    check_width,
    distinct_names,
    tidy_name,
)
from salvage.ingest.read.sheets import spell
from salvage.ingest.read.streams import Content
from salvage.settings.reading import Reading

BLOCK_BYTES = 4 << 20
BLOCK_CELLS = 8_000_000

Record = dict[str, Any]


def open_json_lines(content: Content, options: Reading) -> RawTable:
    renamed: dict[str, str] = {}

    def blocks() -> Iterator[Block]:
        keys: Record = {}
        number = 0
        for block in content.lines(BLOCK_BYTES):
            records = []
            for line in block.splitlines():
                number += 1
                if line.strip():
                    records.append(_record(line, number))
                    keys.update(records[-1])
                    check_width(len(keys))
                if len(records) * len(keys) > BLOCK_CELLS:  # lines with few keys each make a much larger table
                    yield partial(split, list(keys), records)
                    records = []
            yield partial(split, list(keys), records)

    def split(keys: list[str], records: list[Record], _: PlainColumns) -> pa.Table:
        names, changed = distinct_names(list(map(tidy_name, keys)))
        renamed.update(changed)
        columns = [[_text(record.get(key), options.decimal or ".") for record in records] for key in keys]
        return pa.Table.from_arrays(list(map(from_strings, columns)), names)

    return RawTable(blocks, ["JSON Lines"], RESPELLED | NO_COMMAS, renamed)


def _text(cell: Any, decimal: str) -> str:
    if cell is None:
        return ""
    return json.dumps(cell, ensure_ascii=False) if type(cell) is list else spell(cell, decimal)


def _record(line: bytes, number: int) -> Record:
    try:
        record = from_json(line)
    except ValueError:
        record = None
    if not isinstance(record, dict):
        raise InputError(f"line {number} is not one whole JSON object; if the file was cut short, copy it again")
    return dict(_flat(record)) if line.count(b"{") > 1 else record


def _flat(record: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
