"""Parquet files. Most are parts as they stand, and only the columns that could need cleaning are looked at."""

import math
import re
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from salvage.core import grammar
from salvage.core.storage import Location
from salvage.core.tables import is_number, is_text, value_type
from salvage.errors import InputError
from salvage.ingest.read.evidence import STORED, Evidence, RulesByColumn
from salvage.ingest.read.gap_codes import is_round
from salvage.ingest.read.raw_table import TYPED, Block, RawTable, check_width, distinct_names

BLOCK_CELLS = 8_000_000
BLOCK_ROWS = (1024, 1 << 18)


class ParquetTable:
    def __init__(self, file: Location, rules: RulesByColumn) -> None:
        self.file = file
        self.rules = rules
        with self._open() as opened:
            self.schema = opened.schema_arrow
            self.footer = opened.metadata
            self.leaves = [opened.schema.column(leaf) for leaf in range(self.footer.num_columns)]
        check_width(len(self.schema))
        self.int96 = {leaf.path for leaf in self.leaves if leaf.physical_type == "INT96"}
        # pandas stores the row labels of a filtered frame as a column. Numbers there are no readings, but times are.
        labels = {name for name in self.schema.names if re.fullmatch(r"__index_level_\d+__", name)}
        self.places = [n for n, f in enumerate(self.schema) if not (f.name in labels and pa.types.is_integer(f.type))]
        given = [self.schema.field(place).name for place in self.places]
        self.names, self.renamed = distinct_names(["index" if name in labels else name for name in given])
        self.renamed |= {name: old for name, old in zip(self.names, given, strict=True) if old in labels}

    def raw(self, columns: list[str] | None = None) -> RawTable:
        return RawTable(partial(self._blocks, columns), ["Parquet"], TYPED, self.renamed)

    def can_be_copied(self) -> bool:
        """Tell whether nothing but the cells can keep the file from being a part as it stands."""
        options = self.rules.options
        lacks_zone = any(pa.types.is_timestamp(f.type) and f.type.tz is None for f in self.schema)
        needs_zone = options.timezone and (lacks_zone or len(options.time) == 2)
        fills = options.empty is not None or any(own.empty is not None for own in options.columns.values())
        return self.names == self.schema.names and not (needs_zone or fills or self.int96)

    def evidence_without_reading(self) -> dict[str, Evidence]:
        """Return the evidence of the columns that their type or statistics show to need no cleaning."""
        groups = [self.footer.row_group(number) for number in range(self.footer.num_row_groups)]
        leaves = {leaf.path: number for number, leaf in enumerate(self.leaves)}
        time = self.rules.options.time
        known = {}
        for field in self.schema:
            is_plain_time = [field.name] == time and pa.types.is_timestamp(field.type)
            if is_text(value_type(field.type)) or (field.name in time and not is_plain_time):
                continue
            if not is_number(field.type):
                known[field.name] = Evidence(some=STORED)
            elif not self.rules[field.name].missing_numbers:
                statistics = [group.column(leaves[field.name]).statistics for group in groups]
                seen = _from_statistics(statistics, field.type)
                known |= {field.name: seen} if seen else {}
        return known

    def _open(self) -> pq.ParquetFile:
        self.file.fs.invalidate_cache()
        # In nanoseconds, INT96's 9999-12-31 would overflow. Buffering bounds the memory for a huge row group.
        settings = {"coerce_int96_timestamp_unit": "us", "pre_buffer": False, "buffer_size": 1 << 14}
        return pq.ParquetFile(self.file.path, filesystem=self.file.fs, **settings)

    def _blocks(self, columns: list[str] | None) -> Iterator[Block]:
        size = min(BLOCK_ROWS[1], max(BLOCK_ROWS[0], BLOCK_CELLS // max(1, len(columns or self.names))))
        rows = 0
        with self._open() as opened:
            for batch in opened.iter_batches(size, columns=columns) if self.footer.num_rows else [opened.read(columns)]:
                table = batch if isinstance(batch, pa.Table) else pa.Table.from_batches([batch])
                rows += len(table)
                yield partial(self._named, table, columns is None)
        if rows != self.footer.num_rows and columns != []:
            raise InputError(f"it is damaged ({rows} of {self.footer.num_rows} rows are there); export it again")

    def _named(self, table: pa.Table, is_whole: bool, _: object) -> pa.Table:
        zone = self.rules.options.timezone
        for place, field in enumerate(table.schema) if zone and self.int96 else ():
            if field.name in self.int96:  # these are instants in UTC, though they name no zone
                table = table.set_column(place, field.name, table[place].cast(pa.timestamp("us", zone)))
        return table.select(self.places).rename_columns(self.names) if is_whole else table


def _from_statistics(statistics: list[pq.Statistics | None], kind: pa.DataType) -> Evidence | None:
    """Return None where the statistics are lacking, or show a number that could be a gap code."""
    filled = [found for found in statistics if found is None or found.num_values]
    if not filled:
        return Evidence(some=STORED)
    if kind == pa.float16() or not all(found and found.has_min_max for found in filled):
        return None
    low = float(min(found.min for found in filled if found))
    high = float(max(found.max for found in filled if found))
    if not math.isfinite(high - low) or is_round(low) or is_round(high):
        return None
    some = grammar.NUMBER | STORED | (0 if pa.types.is_integer(kind) else grammar.EXPONENT)
    return Evidence(grammar.NUMBER, some, sum(found.num_values for found in filled if found), low, high, units=("",))
