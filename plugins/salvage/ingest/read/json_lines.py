"""JSON Lines. A key can hold a number on one line and a word on the next, which Arrow's reader refuses."""

import json
from collections.abc import Iterator
from functools import partial
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from salvage.core.arrays import from_numpy, from_strings
from salvage.errors import InputError
from salvage.ingest.read import limits, names
from salvage.ingest.read.sheets import spell
from salvage.ingest.read.source import Block, Decimals, Permit, Rows, Source
from salvage.ingest.read.streams import Content
from salvage.settings.reading import Reading

BLOCK_BYTES = 4 << 20
BLOCK_CELLS = 8_000_000

Record = dict[str, Any]


def source(content: Content, options: Reading) -> Source:
    decimals = Decimals(options.decimal or ".")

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
                    limits.check_width(len(keys))
                if len(records) * len(keys) > BLOCK_CELLS:  # lines with few keys each make a much larger table
                    yield partial(rows, list(keys), records)
                    records = []
            yield partial(rows, list(keys), records)

    def rows(keys: list[str], records: list[Record], permit: Permit) -> Rows:
        chosen, renamed = names.distinct(list(map(names.tidy, keys)))
        found.renamed.update(renamed)
        columns = {name: [record.get(key) for record in records] for name, key in zip(chosen, keys, strict=True)}
        kinds = {name: set(map(type, cells)) - {NoneType} for name, cells in columns.items()}
        floats = {name for name in chosen if kinds[name] == {float}}
        floats &= permit(floats, decimals)
        arrays = [_column(cells, name in floats, decimals.mark) for name, cells in columns.items()]
        return Rows(pa.Table.from_arrays(arrays, chosen), decimals)

    found = Source(blocks, ["JSON Lines"], delimiter="\t", spelled=True)
    return found


def _column(cells: list[Any], floats: bool, mark: str) -> pa.Array:
    if floats:
        values = np.array(cells, np.float64)
        valid = np.isfinite(values)
        # Whole numbers are integers however they are written, and a NaN is a marker to be counted.
        if (values[valid] % 1).any() and valid.sum() + cells.count(None) == len(cells):
            return from_numpy(values, pa.float64(), valid)
    return from_strings([_text(cell, mark) for cell in cells])


def _text(cell: Any, mark: str) -> str:
    return "" if cell is None else json.dumps(cell, ensure_ascii=False) if type(cell) is list else spell(cell, mark)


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
