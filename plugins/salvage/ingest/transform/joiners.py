"""From the settings of a join, of the labels, or of `aggregate` by id, to the join that does the work."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from salvage.core.tables import is_number, observed_flags
from salvage.errors import InputError, require_columns
from salvage.ingest.cache.parts import Part
from salvage.ingest.checks import require_rows
from salvage.ingest.results import Findings, JoinMatch
from salvage.ingest.transform.columns import moments, ticks
from salvage.ingest.transform.frames import Output
from salvage.ingest.transform.join import Joiner, join
from salvage.ingest.transform.matching import ById, ByTime, Side, known_ids, require_same_clock, respell
from salvage.ingest.transform.table import CachedTable, Cursor, fingerprint
from salvage.settings.source import Join, Labels, Source

EXAMPLES = 5
# A part may be measured again after rework. With more rows than this, an id is a batch that is followed over time.
MOST_ROWS_AN_ID = 2


class FeedJoin:
    """The join of `right`, which is the table of `feed`, to `left`.

    `outside` has the files outside the window, whose ids are known though their rows are left out.
    """

    def __init__(
        self, left: CachedTable, outside: CachedTable, right: CachedTable, source: Source, feed: Join | Labels
    ) -> None:
        self.feed = feed
        self.name = feed.name if isinstance(feed, Join) else "labels"
        self.by_id = feed.tolerance is None
        if isinstance(feed, Join) and feed.duration:
            right = _with_duration(right, *feed.duration)
        if not self.by_id or (isinstance(feed, Labels) and feed.later_only):
            require_same_clock(left, right, feed.title)
        theirs = {name: feed.group if name == source.group and feed.group else name for name in left.key.machine}
        on = {ours: name for ours, name in theirs.items() if name in right.key.machine and name not in right.calendar}
        if left.key.id and right.key.id and (self.by_id or (isinstance(feed, Join) and feed.id)):
            on[left.key.id] = right.key.id
        self.left = Side(left, list(on))
        self.right = Side(right, list(on.values()))
        index = self.right.all_keys(self.by_id)
        self.known = None
        if self.by_id:
            unnamed = [name for name in left.key.machine if name not in on and name not in left.calendar]
            self.known = known_ids([left, outside], self.left.on, unnamed)
            index = respell(index, self.right, self.known)
        self.joiner = self._labels(index, source, feed) if isinstance(feed, Labels) else self._join(index, source, feed)

    def _labels(self, index: pl.DataFrame, source: Source, labels: Labels) -> Joiner:
        """Of several results for one key, the last stands. The labels' files are in the order of their arrival."""
        table = self.right.table
        target = str(labels.target or source.target)
        index = index.filter(observed_flags(table.open(names=[target]).read()[0])[index["row"].to_numpy()])
        index = index.unique("series" if self.by_id else ["series", "time"], keep="last", maintain_order=True)
        if self.known is not None and not labels.across_machines:
            labelled = self.known.filter(pl.col("series").is_in(index["series"].implode()))
            for shared in labelled.filter(pl.col("series").is_duplicated())["id"].sort().head(1):
                machine = next(name for name in self.left.table.key.machine if name not in self.left.on)
                raise InputError(
                    f"{labels.title} has no column {machine!r}, and the id {shared} is on several machines. Add that "
                    "column, or name it as in `labels: {group: Line}`. If one result is meant for all machines, add "
                    "`labels: {across_machines: true}`."
                )
        index = index.with_columns(pl.col("time") - ticks(labels.lag))
        matcher = ById(index) if self.by_id else ByTime(index, ticks(labels.tolerance), nearest=True)
        outputs = [Output.of(str(source.target), table.schema.field(target), None)]
        empty = _unmatched(source, outputs, None)
        return Joiner(self.left, self.right, matcher, outputs, empty, is_label=True, later_only=labels.later_only)

    def _join(self, index: pl.DataFrame, source: Source, feed: Join) -> Joiner:
        table = self.right.table
        by_column = feed.aggregates_by_column
        require_columns(by_column, table.schema.names, f"join {feed.name}: aggregate")
        left_out = {*self.right.on, *table.key.columns, *feed.ignore}
        general = feed.aggregate if isinstance(feed.aggregate, list) else []
        outputs: dict[str, Output] = {}
        for field in table.schema:
            name = f"{feed.name}.{field.name}"
            if not feed.is_aggregated and field.name not in left_out:
                # The tags of a long source are read at different times, so each has its own latest reading.
                outputs[name] = Output.of(name, field, "last" if feed.long and not self.by_id else None)
            for how in by_column.get(field.name, [] if field.name in left_out else general):
                output = Output.of(name, field, how)
                outputs[f"{name}.{output.how}"] = replace(output, name=f"{name}.{output.how}")
        made = list(outputs.values())
        if not made:
            raise InputError(f"join {feed.name}: {feed.title} has no column but its key")
        if not feed.is_aggregated:
            self._refuse_several_matches(index)
        elif self.known is not None:
            self._refuse_look_ahead(index, len(self.known))
        index = index.sort("time", maintain_order=True)
        matcher = ById(index) if self.by_id else ByTime(index, ticks(feed.tolerance), nearest=False)
        return Joiner(self.left, self.right, matcher, made, _unmatched(source, made, feed.unmatched))

    def _refuse_several_matches(self, index: pl.DataFrame) -> None:
        """By time, the last of a few rows with one time is the latest. Where most repeat, they are machines."""
        table = self.right.table
        repeated = index.filter(index.select(["series"] if self.by_id else ["series", "time"]).is_duplicated())
        if len(repeated) > (0 if self.by_id else len(index) / 2):
            raise InputError(
                f"join {self.name}: {self.feed.title} has several rows for {self._describe(repeated.head(1))[0]}; say "
                "how to combine them, as in `aggregate: [mean, count]`, or name their machine's column with `group`"
            )
        for name in set(table.key.machine).difference(self.right.on, table.calendar) if not self.by_id else ():
            if len(table.open(names=[name]).read()[0].unique()) > 1:
                raise InputError(
                    f"join {self.name}: {self.feed.title} has several machines in {name!r}, and the rows have none; "
                    "set `group` on both sources, or choose one machine with the join's `filter`"
                )

    def _refuse_look_ahead(self, index: pl.DataFrame, ids: int) -> None:
        """A row that stands for a whole part may take all that is measured on it, but a moment of a batch may not."""
        left = self.left.table
        if not left.key.time or not self.right.table.key.time or left.rows <= MOST_ROWS_AN_ID * ids:
            return
        moments_of_id = pl.col("time").n_unique() > MOST_ROWS_AN_ID
        firsts = self.left.all_keys(by_id=True).filter(moments_of_id.over("series"))
        firsts = firsts.group_by("series").agg(first=pl.col("time").min())
        later = index.join(firsts, "series").filter(pl.col("time").fill_nan(None) > pl.col("first"))
        for example in self._describe(later.head(1)):
            raise InputError(
                f"join {self.name}: the early rows of {example} would see later readings of {self.feed.title}. To take "
                f"only earlier ones, add `id: {self.right.on[-1]}` and a tolerance such as `tolerance: 1d` to the "
                "join. For one row an id, add `aggregate: mean` to the source."
            )

    def report(self) -> JoinMatch:
        """Return how well the join matched, once it has run."""
        joiner = self.joiner
        parts = self.left.table.parts
        keys = joiner.index.with_columns(is_used=joiner.is_used)
        if self.known is not None:
            keys = keys.unique("series").with_columns(is_used=pl.col("series").is_in(self.known["series"].implode()))
        else:
            times = [time for part in parts for time in (part.start, part.end) if time is not None] or [np.nan]
            keys = keys.filter(pl.col("is_used") | pl.col("time").is_between(min(times), max(times)))
        unmatched = keys.filter(~pl.col("is_used")).sort("row")
        return JoinMatch(
            name=self.name,
            source=self.feed.title,
            by="id" if self.by_id else "time",
            columns=[output.name for output in joiner.outputs],
            rows=self.left.table.rows,
            matched_rows=joiner.matched_rows,
            keys=len(keys),
            unmatched_keys=len(unmatched),
            examples=self._describe(unmatched.head(EXAMPLES)),
        )

    def _describe(self, keys: pl.DataFrame) -> list[str]:
        names = self.right.on if self.by_id else self.right.columns
        rows = Cursor(self.right.table.open(names=names)).take(keys["row"].to_numpy()).to_pylist()
        return [", ".join(f"{name} {cell}" for name, cell in row.items()) for row in rows]


def _unmatched(source: Source, outputs: Sequence[Output], number: float | None) -> dict[str, float | str]:
    """Return what each output holds in a row without a match: the column's own `empty`, or else `number`."""
    found = {output.name: number for output in outputs if is_number(output.type) and number is not None}
    rules = {output.name: source.columns[output.name] for output in outputs if output.name in source.columns}
    return found | {name: own.empty for name, own in rules.items() if own.empty is not None}


def _with_duration(table: CachedTable, start: str, end: str) -> CachedTable:
    """Replace two columns of times by the seconds between them."""
    require_columns([start, end], table.schema.names, "duration")
    if "duration" in table.schema.names or not all(pa.types.is_timestamp(f.type) for f in table.fields([start, end])):
        raise InputError(f"duration: {start!r} and {end!r} must hold dates and times, and no column be named duration")
    kept = [name for name in table.schema.names if name not in (start, end) or name in table.key.time]
    schema = table.fields(kept).append(pa.field("duration", pa.float64()))

    def batches(part: Part) -> Iterator[pa.Table]:
        for _, batch in table.open(part).batches():
            seconds = (moments(batch, [end]) - moments(batch, [start])) / 1e6
            yield batch.select(kept).append_column("duration", pc.if_else(np.isnan(seconds), None, seconds))

    def rewrite(part: Part) -> Part:
        inputs = "duration", part.file.checksum, start, end, fingerprint(schema)
        return table.write(inputs, lambda: (schema, batches(part)))

    return replace(table, schema=schema, parts=[rewrite(part) for part in table.parts])


def aggregate_ids(table: CachedTable, source: Source, findings: Findings) -> CachedTable:
    """Return one row for each machine and id, at the time of its first row: a join of the table to those rows."""
    key = table.key
    side = Side(table, [name for name in key.series if name not in table.calendar])
    index = side.all_keys(by_id=True).sort("time", maintain_order=True)
    findings.drop("no id", table.rows - len(index))
    is_first = np.zeros(table.rows, bool)
    is_first[index.unique("series", keep="first")["row"].to_numpy()] = True
    schema = table.fields(key.columns)

    def first_rows(part: Part, flags: np.ndarray) -> Part:
        inputs = "first rows", part.file.checksum, fingerprint(schema), xxhash.xxh3_128_hexdigest(flags.data)
        return table.write(inputs, lambda: (schema, [table.open(part, key.columns).read().filter(flags)]))

    by_part = np.split(is_first, np.cumsum([part.file.rows for part in table.parts]))
    firsts = replace(table, schema=schema).with_parts(map(first_rows, table.parts, by_part))
    require_rows(source, firsts.parts, findings)
    outputs = [
        output for field in table.schema if field.name not in key.columns for output in Output.of_source(source, field)
    ]
    return join(firsts, [Joiner(Side(firsts, side.on), side, ById(index), outputs, {})])
