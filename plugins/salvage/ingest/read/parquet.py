"""Parquet files. Most are parts as they stand, and only the columns that could need cleaning are looked at."""

import re
from collections.abc import Iterator, Mapping
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from salvage.core.storage import Location
from salvage.core.tables import is_number, is_text, value_type
from salvage.errors import InputError
from salvage.ingest.read.convert import Converter, FileReading
from salvage.ingest.read.evidence import STORED, Evidence, Form, RulesByColumn
from salvage.ingest.read.numbers import has_plain_ends, stored_traits
from salvage.ingest.read.raw_table import TYPED, Block, RawTable, check_width, distinct_names
from salvage.settings.reading import Reading

BLOCK_CELLS = 8_000_000
BLOCK_ROWS = (1024, 1 << 18)


class ParquetTable(RawTable):
    def __init__(self, file: Location, options: Reading) -> None:
        self.file = file
        self.options = options
        with self.open() as opened:
            self.schema = opened.schema_arrow
            self.footer = opened.metadata
            leaves = list(opened.schema)
        check_width(len(self.schema))
        self.leaves = {leaf.path: number for number, leaf in enumerate(leaves)}
        self.groups = [self.footer.row_group(number) for number in range(self.footer.num_row_groups)]
        self.int96 = {leaf.path for leaf in leaves if leaf.physical_type == "INT96"}
        # pandas stores the row labels of a filtered frame as a column. Numbers there are no readings, but times are.
        stored = self.schema.names
        labels = {name for name in stored if re.fullmatch(r"__index_level_\d+__", name)}
        self.places = [n for n, name in enumerate(stored) if not (name in labels and is_number(self.schema[n].type))]
        given = [stored[place] for place in self.places]
        self.names, renamed = distinct_names(["index" if name in labels else name for name in given])
        renamed |= {name: old for name, old in zip(self.names, given, strict=True) if old in labels}
        self.empty = set(self.names)
        """The columns in which neither the statistics nor the blocks read so far have shown a value."""
        super().__init__(partial(self._blocks, None), ["Parquet"], TYPED, renamed)

    def reading_as_it_stands(self, rules: RulesByColumn, fixed: Mapping[str, Form]) -> FileReading | None:
        """Return how the file reads, unless converting it would change a name, a type or a cell."""
        options = self.options
        fills = options.empty is not None or any(own.empty is not None for own in options.columns.values())
        lacks_zone = options.timezone and any(pa.types.is_timestamp(kind) and not kind.tz for kind in self.schema.types)
        if self.names != self.schema.names or self.int96 or fills or lacks_zone:
            return None
        if options.timezone and len(options.time) == 2:
            return None
        known = {field.name: seen for field in self.schema if (seen := self._evidence(field, rules))}
        others = [name for name in self.names if name not in known]
        raw = RawTable(partial(self._blocks, others), self.how, TYPED)
        converter = Converter(raw, rules, fixed)
        _, reading = converter.convert(lambda tables: any(converter.markers for _ in tables))
        if reading.markers or not {form.kind for form in converter.forms.values()} <= {"stored", "text"}:
            return None
        forms = dict.fromkeys(known, Form("stored")) | reading.forms
        return reading.model_copy(update={"evidence": reading.evidence | known, "forms": forms})

    def _evidence(self, field: pa.Field, rules: RulesByColumn) -> Evidence | None:
        """Return the evidence of a column whose type or statistics show that it needs no cleaning."""
        kind = field.type
        time = self.options.time
        if field.name in time and not ([field.name] == time and pa.types.is_timestamp(kind)):
            return None
        if is_text(value_type(kind)):
            return None
        leaf = self.leaves.get(field.name)  # lists and records have leaves of other names
        statistics = [None if leaf is None else group.column(leaf).statistics for group in self.groups]
        filled = [found for found in statistics if (found is None or found.num_values) and kind != pa.null()]
        if filled and (not is_number(kind) or all(filled)):
            self.empty.discard(field.name)
        if not filled or not is_number(kind):
            return Evidence(some=STORED) if is_number(kind) else Evidence(*stored_traits(kind))
        ranged = [found for found in filled if found and found.has_min_max]
        if rules[field.name].numbers or kind == pa.float16() or len(ranged) < len(filled):
            return None
        low = float(min(found.min for found in ranged))
        high = float(max(found.max for found in ranged))
        count = sum(found.num_values for found in ranged)
        return Evidence(*stored_traits(kind), count, low, high) if has_plain_ends(low, high) else None

    def open(self, **settings: object) -> pq.ParquetFile:
        self.file.fs.invalidate_cache()
        # In nanoseconds, INT96's 9999-12-31 would overflow. Buffering bounds the memory for a huge row group.
        settings |= {"coerce_int96_timestamp_unit": "us", "pre_buffer": False, "buffer_size": 1 << 14}
        return pq.ParquetFile(self.file.path, filesystem=self.file.fs, **settings)

    def _blocks(self, columns: list[str] | None) -> Iterator[Block]:
        if columns == []:
            yield lambda _: pa.table({})
            return
        size = min(BLOCK_ROWS[1], max(BLOCK_ROWS[0], BLOCK_CELLS // max(1, len(columns or self.names))))
        rows = 0
        with self.open() as opened:
            for batch in opened.iter_batches(size, columns=columns) if self.footer.num_rows else [opened.read(columns)]:
                table = batch if isinstance(batch, pa.Table) else pa.Table.from_batches([batch])
                rows += len(table)
                self.empty -= {name for name in columns or () if table[name].null_count < len(table)}
                yield partial(self._named, table, columns is None)
        if rows != self.footer.num_rows:
            raise InputError(f"it is damaged ({rows} of {self.footer.num_rows} rows are there); export it again")

    def _named(self, table: pa.Table, is_whole: bool, _: object) -> pa.Table:
        zone = self.options.timezone
        for place, field in enumerate(table.schema) if zone and self.int96 else ():
            if field.name in self.int96:  # these are instants in UTC, though they name no zone
                table = table.set_column(place, field.name, table[place].cast(pa.timestamp("us", zone)))
        return table.select(self.places).rename_columns(self.names) if is_whole else table
