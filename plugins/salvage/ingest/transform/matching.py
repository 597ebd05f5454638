"""Which row of a joined source belongs to each row: by id, or by time, within each machine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from salvage.core.tables import observed_flags
from salvage.errors import InputError
from salvage.ingest.transform.columns import Rows, moments
from salvage.ingest.transform.frames import key_frame, series_codes
from salvage.ingest.transform.table import CachedTable


@dataclass(frozen=True)
class Side:
    """One side of a join, and the machine and id columns that it joins on. The id is the last."""

    table: CachedTable
    on: list[str]

    @property
    def columns(self) -> list[str]:
        return self.on + self.table.key.time

    def keys(self, offset: int, rows: pa.Table, by_id: bool) -> pl.DataFrame:
        """Return the number, series and time of each row that has the id or time to join by."""
        time = self.table.key.time
        times = moments(rows, time) if time else np.full(len(rows), np.nan)
        keys = pl.DataFrame(
            {"row": offset + np.arange(len(rows)), "series": series_codes(rows, self.on), "time": times}
        )
        return keys.filter(observed_flags(rows[self.on[-1]]) if by_id else np.isfinite(times))

    def all_keys(self, by_id: bool) -> pl.DataFrame:
        batches = self.table.open(names=self.columns).batches()
        return pl.concat([self.keys(offset, batch, by_id) for offset, batch in batches])


class ById:
    """Matches each row with the last row of its id in `index`."""

    def __init__(self, index: pl.DataFrame) -> None:
        self.index = index.sort("series", maintain_order=True)
        self.series = self.index["series"].to_numpy()

    def match(self, keys: pl.DataFrame) -> Rows:
        """Return each row's place in the index, or -1."""
        first, stop = self._ranges(keys["series"].to_numpy())
        return np.where(stop > first, stop - 1, -1)

    def needed(self, keys: pl.DataFrame) -> Rows:
        """Return the places in the index of all rows that these rows aggregate."""
        first, stop = self._ranges(np.unique(keys["series"].to_numpy()))
        counts = stop - first
        return np.repeat(stop - np.cumsum(counts), counts) + np.arange(counts.sum())

    def _ranges(self, series: np.ndarray) -> tuple[Rows, Rows]:
        return np.searchsorted(self.series, series), np.searchsorted(self.series, series, "right")


class ByTime:
    """Matches each row with the latest row in `index` at or before it, or with the `nearest`, earlier ones first."""

    def __init__(self, index: pl.DataFrame, tolerance: int, nearest: bool) -> None:
        self.index = index.sort("time", maintain_order=True).with_columns(place=pl.int_range(pl.len()))
        self.times = self.index["time"].to_numpy()
        self.tolerance = tolerance
        self.nearest = nearest

    def match(self, keys: pl.DataFrame) -> Rows:
        """Return each row's place in the index, or -1."""
        near = self._near(keys).select("series", "time", "place", distance="time")
        rows = keys.with_row_index("order").sort("time")

        def asof(strategy: str) -> pl.DataFrame:
            options: dict = {"strategy": strategy, "tolerance": self.tolerance, "check_sortedness": False}
            found = rows.join_asof(near, on="time", by="series", **options)
            return found.with_columns(distance=(pl.col("distance") - pl.col("time")).abs().fill_null(np.inf))

        before = asof("backward")
        places = before["place"]
        if self.nearest:
            after = asof("forward")
            places = after["place"].zip_with(after["distance"] < before["distance"], places)
        found = np.empty(len(keys), np.int64)
        found[rows["order"].to_numpy()] = places.fill_null(-1).to_numpy()
        return found

    def needed(self, keys: pl.DataFrame) -> Rows:
        """Return the places in the index of all rows that these rows aggregate."""
        return self._near(keys).filter(pl.col("series").is_in(keys["series"].unique().implode()))["place"].to_numpy()

    def _near(self, keys: pl.DataFrame) -> pl.DataFrame:
        times = keys["time"].to_numpy()
        first = np.searchsorted(self.times, times.min(initial=np.inf) - self.tolerance)
        stop = np.searchsorted(self.times, times.max(initial=-np.inf) + self.tolerance * self.nearest, "right")
        return self.index[int(first) : int(stop)]


def known_ids(tables: Sequence[CachedTable], on: list[str], others: list[str]) -> pl.DataFrame:
    """Return the distinct ids of the rows, as `_spellings` does. `machine` stands for the columns in `others`."""
    found = [
        _spellings(batch, on).with_columns(machine=series_codes(batch, others)).drop_nulls("id").unique()
        for table in tables
        for _, batch in table.open(names=on + others).batches()
    ]
    return pl.concat(found).unique()


def respell(index: pl.DataFrame, right: Side, known: pl.DataFrame) -> pl.DataFrame:
    """Give an id that no row has, such as 7, the series of 007 or 07, where only that one can be meant."""
    if index["series"].is_in(known["series"].implode()).all():
        return index
    theirs = pl.concat([_spellings(batch, right.on) for _, batch in right.table.open(names=right.on).batches()])
    sizes = [part.file.rows for part in right.table.parts]
    theirs = theirs.with_columns(part=np.repeat(np.arange(len(sizes)), sizes))[index["row"]]
    only = known.unique("series").unique("unpadded", keep="none").select("unpadded", meant="series")
    # A file that has both spellings means two ids by them.
    is_clear = pl.col("series").min().over("part", "unpadded") == pl.col("series").max().over("part", "unpadded")
    theirs = theirs.join(only, "unpadded", "left", maintain_order="left")
    return index.with_columns(theirs.select(series=pl.coalesce(pl.when(is_clear).then("meant"), "series")))


def _spellings(rows: pa.Table, on: list[str]) -> pl.DataFrame:
    """Return each row's id, its series, and the series that it would have without the id's leading zeros."""
    keys = key_frame(rows, on)
    ids = pl.col(keys.columns[-1])
    unpadded = keys.with_columns(ids.str.replace(r"^0+(\d+)$", "$1"))
    return keys.select(id=ids, series=keys.hash_rows(), unpadded=unpadded.hash_rows())


def require_same_clock(left: CachedTable, right: CachedTable, title: str) -> None:
    ours = left.time_type
    theirs = right.time_type
    if not pa.types.is_timestamp(ours) or not pa.types.is_timestamp(theirs):
        raise InputError(f"{title}: joining by time needs dates and times in both sources, not {ours} and {theirs}")
    if bool(ours.tz) != bool(theirs.tz):
        raise InputError(f"of {title} and the source that it joins, only one has times with a zone; set timezone")
