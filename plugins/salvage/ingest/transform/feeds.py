"""From the settings of a join, or of the labels, to the join that does the work, and how well it matches."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import is_number, observed_flags
from salvage.errors import InputError, require_columns
from salvage.ingest.results import JoinMatch
from salvage.ingest.transform.columns import moments, ticks
from salvage.ingest.transform.frames import SEPARATOR, Output, series_names
from salvage.ingest.transform.join import Joiner, keys_of
from salvage.ingest.transform.table import CachedTable, Cursor
from salvage.settings.source import Join, Labels, Source

EXAMPLES = 5
# A part may be measured again after rework. With more rows than this, ids are batches that are followed over time.
MOST_ROWS_AN_ID = 2


class FeedJoin:
    """The join of `right`, which is the table of `feed`, to `left`.

    `everything` also has the files outside the window, whose ids are known though their rows are left out.
    """

    def __init__(
        self, left: CachedTable, everything: CachedTable, right: CachedTable, source: Source, feed: Join | Labels
    ) -> None:
        self.left = left
        self.right = right
        self.feed = feed
        self.name = feed.name if isinstance(feed, Join) else "labels"
        self.by_id = feed.tolerance is None
        later_only = isinstance(feed, Labels) and feed.later_only
        if not self.by_id or later_only:
            _require_same_clock(left, right, feed.title)
        theirs = {name: feed.group if name == source.group and feed.group else name for name in left.key.machine}
        on = {ours: name for ours, name in theirs.items() if name in right.key.machine and name not in right.calendar}
        if left.key.id and right.key.id and (self.by_id or (isinstance(feed, Join) and feed.id)):
            on[left.key.id] = right.key.id
        self.ours = list(on)
        self.theirs = list(on.values())
        self.index = pl.concat(keys_of(right, self.theirs, self.by_id))
        if self.by_id:
            self.unnamed = [name for name in left.key.machine if name not in on and name not in left.calendar]
            self._find_ids(everything)
        outputs = self._labels(feed, str(source.target)) if isinstance(feed, Labels) else self._columns(feed)
        # In a row without a match, a column holds its own `empty`, or else the join's `unmatched`.
        number = feed.unmatched if isinstance(feed, Join) else None
        empty: dict = {output.name: number for output in outputs if is_number(output.type)}
        empty |= {name: rules.empty for name, rules in source.columns.items() if rules.empty is not None}
        tolerance = None if self.by_id else ticks(feed.tolerance)
        is_label = isinstance(feed, Labels)
        self.joiner = Joiner(left, self.ours, self.right, self.index, outputs, tolerance, empty, is_label, later_only)

    def _find_ids(self, everything: CachedTable) -> None:
        """Set the rows' `known` ids. A joined id such as 7 becomes 007 or 07, where only that one can be meant."""
        names = {"series": self.ours, "machine": self.unnamed}
        batches = everything.select(self.ours + self.unnamed).open().batches()
        frames = (pl.DataFrame({key: series_names(batch, own) for key, own in names.items()}) for _, batch in batches)
        self.known = pl.concat(frame.unique() for frame in frames).unique()
        self.is_known = pl.col("series").is_in(self.known["series"].implode())
        if self.index.select(self.is_known.all()).item():
            return
        unpadded = pl.col("series").str.replace(rf"(^|{SEPARATOR})0+(\d+)$", "${1}${2}")
        only = self.known.unique("series").select(unpadded=unpadded, meant="series").unique("unpadded", keep="none")
        index = self.index.with_columns(unpadded=unpadded, part=self.right.part_of(self.index["row"].to_numpy()))
        index = index.join(only, "unpadded", "left", maintain_order="left")
        # A file that has both spellings means two ids by them.
        is_clear = pl.col("series").n_unique().over("part", "unpadded") == 1
        self.index = self.index.with_columns(
            index.select(series=pl.coalesce(pl.when(is_clear).then("meant"), "series"))
        )

    def _labels(self, labels: Labels, name: str) -> list[Output]:
        """Of several results for one key, the last stands. The labels' files are in the order of their arrival."""
        target = self.right.select([labels.target or name])
        index = self.index.filter(observed_flags(target.open().read()[0])[self.index["row"]])
        index = index.unique(["series", "time"], keep="last", maintain_order=True)
        self.index = index.with_columns(pl.col("time") - ticks(labels.lag))
        if self.by_id and not labels.across_machines:
            shared = self.known.filter(pl.col("series").is_duplicated()).join(index, "series", "semi")
            for series in shared["series"].sort().head(1):
                raise InputError(
                    f"{labels.title} has no column {self.unnamed[0]!r}, and the id {series.split(SEPARATOR)[-1]} is on "
                    "several machines. Add that column, or name it as in `labels: {group: Line}`. If one result is "
                    "meant for all machines, add `labels: {across_machines: true}`."
                )
        return [Output.of(name, target.schema[0], None)]

    def _columns(self, feed: Join) -> list[Output]:
        if feed.duration:
            self.right = _with_duration(self.right, *feed.duration)
        by_column = feed.aggregates_by_column
        require_columns(by_column, self.right.schema.names, f"join {feed.name}: aggregate")
        left_out = {*self.theirs, *self.right.key.columns, *feed.ignore}
        # The tags of a long source are read at different times, so each has its own latest reading.
        latest = "last" if feed.long and not self.by_id else None
        general = feed.aggregate if isinstance(feed.aggregate, list) else [] if feed.is_aggregated else [latest]
        outputs = {}
        for field in self.right.schema:
            for how in by_column.get(field.name, [] if field.name in left_out else general):
                output = Output.of(f"{feed.name}.{field.name}", field, how)
                name = f"{output.name}.{output.how}" if feed.is_aggregated else output.name
                outputs[name] = output._replace(name=name)
        if not outputs:
            raise InputError(f"join {feed.name}: {feed.title} has no column but its key")
        if not feed.is_aggregated:
            self._refuse_several_matches()
        if self.by_id and self.left.key.time:
            self._refuse_look_ahead()
        return list(outputs.values())

    def _refuse_several_matches(self) -> None:
        """By time, the last of a few rows with one time is the latest. Where most repeat, they are machines."""
        repeated = self.index.filter(self.index.select("series", "time").is_duplicated())
        if len(repeated) > (0 if self.by_id else len(self.index) / 2):
            raise InputError(
                f"join {self.name}: {self.feed.title} has several rows for {self._describe(repeated)[0]}; say "
                "how to combine them, as in `aggregate: [mean, count]`, or name their machine's column with `group`"
            )
        for name in set(self.right.key.machine).difference(self.theirs, self.right.calendar) if not self.by_id else ():
            if len(self.right.select([name]).open().read()[0].unique()) > 1:
                raise InputError(
                    f"join {self.name}: {self.feed.title} has several machines in {name!r}, and the rows have none; "
                    "set `group` on both sources, or choose one machine with the join's `filter`"
                )

    def _refuse_look_ahead(self) -> None:
        """A row that stands for a whole part may take all that is measured on it, but a moment of a batch may not."""
        clock = self.right.key.time or [name for name in self.right.parts[0].time if name not in self.feed.ignore]
        right = replace(self.right, key=self.right.key.model_copy(update={"time": clock}))
        if not clock or not set(clock) <= set(right.schema.names) or right.has_clock != self.left.has_clock:
            return
        stamp = pl.col("stamp")
        times = pl.concat(keys.select("series", "stamp").unique() for keys in keys_of(self.left, self.ours, True))
        ids = times.group_by("series").agg(first=stamp.min(), last=stamp.max(), times=stamp.n_unique())
        # What is measured after the last row of a part belongs to all its rows, but not what is measured between them.
        is_followed = (pl.col("times") > MOST_ROWS_AN_ID) & (len(times) > MOST_ROWS_AN_ID * len(ids))
        index = self.index.with_columns(pl.concat(keys_of(right, self.theirs, True))["stamp"])
        later = index.join(ids, "series", maintain_order="left").filter(stamp > pl.col("first"))
        for example in self._describe(later.filter(is_followed | (stamp <= pl.col("last")))):
            raise InputError(
                f"join {self.name}: the early rows of {example} would see later readings of {self.feed.title}. To take "
                f"only earlier ones, add `id: {self.theirs[-1]}` and a tolerance such as `tolerance: 1d` to the join. "
                "For one row an id, add `aggregate: mean` to the source. If the joined cells are known from the start, "
                f"put {clock[0]!r} under the join's `ignore`, and not its `time`."
            )

    def report(self) -> JoinMatch:
        joiner = self.joiner
        keys = joiner.index
        if self.by_id:
            keys = keys.unique("series", keep="first").with_columns(is_used=self.is_known)
        else:
            is_used = np.zeros(len(keys), bool)
            for start, stop in pairwise(self.left.offsets):
                is_used[joiner.matches(start, stop)[0]] = True
            times = np.array([(part.start, part.end) for part in self.left.parts], float)
            is_due = pl.col("time").is_between(np.fmin.reduce(times, None), np.fmax.reduce(times, None))
            keys = keys.with_columns(is_used=is_used).filter(pl.col("is_used") | is_due)
        unmatched = keys.filter(~pl.col("is_used")).sort("row")
        return JoinMatch(
            name=self.name,
            source=self.feed.title,
            by="id" if self.by_id else "time",
            columns=[output.name for output in joiner.outputs],
            rows=self.left.rows,
            matched_rows=int(np.count_nonzero(joiner.last >= 0)),
            keys=len(keys),
            unmatched_keys=len(unmatched),
            examples=self._describe(unmatched),
        )

    def _describe(self, keys: pl.DataFrame) -> list[str]:
        """Return the first few of these keys of the joined source in words."""
        names = self.theirs if self.by_id else self.theirs + self.right.key.time
        rows = Cursor(self.right.select(names)).take(keys["row"].head(EXAMPLES).to_numpy()).to_pylist()
        return [", ".join(f"{name} {cell}" for name, cell in row.items()) for row in rows]


def _require_same_clock(left: CachedTable, right: CachedTable, title: str) -> None:
    if not (left.has_clock and right.has_clock):
        kinds = f"{left.time_type} and {right.time_type}"
        raise InputError(f"{title}: joining by time needs dates and times in both sources, not {kinds}")
    if bool(left.time_type.tz) != bool(right.time_type.tz):
        raise InputError(f"of {title} and the source that it joins, only one has times with a zone; set timezone")


def _with_duration(table: CachedTable, start: str, end: str) -> CachedTable:
    """Replace two columns of times by the seconds between them."""
    require_columns([start, end], table.schema.names, "duration")
    if "duration" in table.schema.names or not all(map(pa.types.is_timestamp, table.select([start, end]).schema.types)):
        raise InputError(f"duration: {start!r} and {end!r} must hold dates and times, and no column be named duration")

    def edit(_: int, batch: pa.Table) -> pa.Table:
        seconds = (moments(batch, [end]) - moments(batch, [start])) / 1e6
        return batch.append_column("duration", pc.if_else(np.isnan(seconds), None, seconds))

    parts = [table.rewrite(part, edit, "duration", start, end, also=[start, end]) for part in table.parts]
    kept = table.select(name for name in table.schema.names if name not in (start, end) or name in table.key.time)
    return replace(table, schema=kept.schema.append(pa.field("duration", pa.float64())), parts=parts)
