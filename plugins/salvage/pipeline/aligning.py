"""Advice on gaps of alignment: the `hold`, `grid` or `join` lines that would close them, and what they would gain."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from salvage.core.mask import Bits, Mask, count
from salvage.core.tables import Column, is_text, value_type
from salvage.ingest import Ingested
from salvage.maximizer.greedy import greedy_order
from salvage.profile import alignment
from salvage.profile.alignment import Advice
from salvage.profile.column_gaps import ColumnGaps
from salvage.profile.outages import TimeAxis
from salvage.profile.summary import Profile
from salvage.profile.yaml_lines import column_rules, quoted
from salvage.settings.base import duration_text
from salvage.settings.roles import Roles
from salvage.wording import percent, some

_NAMED_COLUMNS = 3
_LISTED_STATIONS = 3
_ID_CANDIDATES = 5  # each is read in full
_SEARCHED_BYTES = 1 << 27
_MIN_SLOW_SHARE = 0.5  # of the number columns: with fewer slow ones, holding them is enough


@dataclass(frozen=True)
class Advisor:
    """Works out the advice for one table.

    A gain is the difference between the largest sub-sets that the greedy maximizer finds before and after. That takes
    milliseconds, and is seldom far from what the full search would give.
    """

    profile: Profile
    mask: Mask
    """Of all columns."""
    column_gaps: list[ColumnGaps]
    axis: TimeAxis
    roles: Roles
    excluded: list[str]

    def advice(self, *, can_grid: bool) -> list[Advice]:
        """Return the advice that the table alone gives."""
        features = set(self._features)
        slow = [
            replace(gaps, columns=[name for name in gaps.columns if name in features])
            for gaps in self.column_gaps
            if gaps.rhythm and not features.isdisjoint(gaps.columns)
        ]
        found = list(self._skipped_stations())
        if slow and self.axis.seconds is not None:
            grid = self._grid(slow) if can_grid else None
            found += [grid] if grid else self._holds(slow)
        return found

    def join(self, ingested: Ingested, source: str, read: Callable[[str], Column], schema: pa.Schema) -> Advice | None:
        """Return the advice for files of several stations, which were stacked although their rows share ids."""
        columns_of = _columns_by_kind_of_file(ingested, self._features)
        stations = alignment.find_stations(self.mask, list(columns_of.values())) if len(columns_of) > 1 else []
        if len(stations) < 2:
            return None
        for name in self._id_candidates(schema):
            new_rows = alignment.match_stations(read(name), stations)
            if new_rows is not None:
                break
        else:
            return None
        pattern_of = {columns[0]: pattern for pattern, columns in columns_of.items()}
        first, *others = (pattern_of[station.columns[0]] for station in stations)
        folder = _folder_of(source)
        joins = [f"{{name: {quoted(_join_name(each))}, source: {quoted(f'{folder}/{each}')}}}" for each in others]
        lines = [f"source: {quoted(f'{folder}/{first}')}", f"id: {quoted(name)}", f"join: [{', '.join(joins)}]"]
        return Advice(
            kind="join",
            columns=[column for station in stations for column in station.columns],
            cause=f"{some([first, *others], _NAMED_COLUMNS)} hold different columns for the same values of {name!r}, "
            "but their rows are stacked.",
            line="\n".join(lines),
            cells_gained=self._gain_of(alignment.combine_rows(self._searched_mask(name), new_rows), name),
        )

    def _skipped_stations(self) -> Iterator[Advice]:
        skipped = [gaps for gaps in self.column_gaps if gaps.kind == "skipped"]
        missing = {column.name: column.missing for column in self.profile.by_column}
        skipped.sort(key=lambda gaps: -len(gaps.columns) * missing[gaps.columns[0]])
        for gaps in skipped[:_LISTED_STATIONS]:
            share = percent(missing[gaps.columns[0]] / self.mask.rows)
            cause = f"{_have(gaps.columns)} no value in {share} of the rows, as where some parts skip a station."
            yield Advice(kind="skipped", columns=gaps.columns, cause=cause)

    def _holds(self, slow: list[ColumnGaps]) -> Iterator[Advice]:
        """Yield one piece of advice for each length of hold."""
        chosen, cells_before = self._first_subset
        by_hold: dict[timedelta, list[ColumnGaps]] = defaultdict(list)
        for gaps in slow:
            by_hold[_hold_of(gaps)].append(gaps)
        for hold, members in by_hold.items():
            columns = [name for gaps in members for name in gaps.columns]
            held = np.stack([bits for gaps in members for bits in [self._held(gaps, hold)] * len(gaps.columns)])
            # The first sub-set keeps its other columns, and takes as many of the held ones as pays.
            others = set(chosen) - {*columns, self._undeclared_time}
            _, cells = _largest_subset(held, self.mask.complete([*others, *self._target]), len(others))
            rule = f"hold: {duration_text(hold)}"
            yield Advice(
                kind="hold",
                columns=columns,
                cause=f"{_have(columns)} a reading only every {duration_text(_period_of(members))} or so.",
                line="\n".join([*self._time_line, column_rules(dict.fromkeys(columns, rule))]),
                cells_gained=max(0, cells - cells_before),
            )

    def _grid(self, slow: list[ColumnGaps]) -> Advice | None:
        """Advise a grid where most sensors are slower than the rows, because each has rows of its own."""
        columns = [name for gaps in slow for name in gaps.columns]
        features = set(self._features)
        sensors = [column for column in self.profile.by_column if column.name in features and column.low is not None]
        one_sets_the_clock = any(not sensor.missing for sensor in sensors)
        if self.roles.id or one_sets_the_clock or len(columns) <= _MIN_SLOW_SHARE * len(sensors):
            return None
        step = _period_of(slow)
        holds = {name: _hold_of(gaps) for gaps in slow if _period_of([gaps]) > step for name in gaps.columns}
        mask = self._searched_mask(self._undeclared_time)
        for gaps in slow:
            if gaps.columns[0] in holds:
                mask.bits[mask.positions(gaps.columns)] = self._held(gaps, holds[gaps.columns[0]])
        gridded = alignment.combine_rows(mask, alignment.grid_steps(self.axis, step, mask.rows))
        gain = self._gain_of(gridded, self._undeclared_time)
        if not gain:
            return None
        lines = [*self._time_line, f"grid: {duration_text(step)}", "aggregate: mean"]
        if holds:
            lines.append(column_rules({name: f"hold: {duration_text(hold)}" for name, hold in holds.items()}))
        cause = f"{_have(columns)} readings at different times, about every {duration_text(step)}."
        return Advice(kind="grid", columns=columns, cause=cause, line="\n".join(lines), cells_gained=gain)

    def _held(self, gaps: ColumnGaps, hold: timedelta) -> Bits:
        return alignment.with_hold(self.mask.column(gaps.columns[0]), self.axis, hold, self.mask.rows)

    @cached_property
    def _features(self) -> list[str]:
        """The features that the search would use. With a target, it sets constants aside."""
        excluded = set(self.excluded)
        return [
            column.name
            for column in self.profile.by_column
            if column.is_feature and column.name not in excluded and not (column.is_constant and self.roles.target)
        ]

    @property
    def _target(self) -> list[str]:
        """The target's name, if there is one. Only the rows that have it count."""
        return [self.roles.target] if self.roles.target else []

    @cached_property
    def _first_subset(self) -> tuple[list[str], int]:
        # The greedy copies its mask. So a large one chooses from some of its rows, and all rows then count.
        stride = 1 + self.mask.bits.nbytes // _SEARCHED_BYTES
        bits = np.ascontiguousarray(self.mask.bits[self.mask.positions(self._features), ::stride])
        positions, _ = _largest_subset(bits, self.mask.complete(self._target)[::stride].copy())
        chosen = [self._features[position] for position in positions]
        return chosen, len(chosen) * count(self.mask.complete([*chosen, *self._target]))

    def _searched_mask(self, new_role: str | None) -> Mask:
        """Return a copy of the mask of the features and the target, without a column that the advice gives a role."""
        return self.mask.select([name for name in self._features if name != new_role] + self._target)

    def _gain_of(self, changed: Mask, new_role: str | None) -> int:
        features = changed.select([name for name in self._features if name != new_role])
        _, cells = _largest_subset(features.bits, changed.complete(self._target))
        return max(0, cells - self._first_subset[1])

    @cached_property
    def _undeclared_time(self) -> str | None:
        """The column of timestamps that the rows are sorted by, where no `time` is declared."""
        if self.roles.time:
            return None
        complete = (column for column in self.profile.by_column if not column.missing)
        return next((column.name for column in complete if column.type.startswith("timestamp")), None)

    @property
    def _time_line(self) -> list[str]:
        return [f"time: {quoted(self._undeclared_time)}"] if self._undeclared_time else []

    def _id_candidates(self, schema: pa.Schema) -> list[str]:
        if self.roles.id:
            return [self.roles.id]
        names = []
        for column in self.profile.by_column:
            kind = value_type(schema.field(column.name).type)
            if column.name != self.roles.target and not column.missing and (is_text(kind) or pa.types.is_integer(kind)):
                names.append(column.name)
        return names[:_ID_CANDIDATES]


def _largest_subset(bits: Bits, rows: Bits, other_columns: int = 0) -> tuple[list[int], int]:
    """Return the greedy's best choice among these columns and its cells, beside columns that are complete in `rows`."""
    order, rows_left = greedy_order(bits, np.ones(len(rows), np.int64), rows)
    cells = np.append(count(rows), rows_left) * (other_columns + np.arange(len(order) + 1))
    return order[: cells.argmax()].tolist(), int(cells.max())


def _hold_of(gaps: ColumnGaps) -> timedelta:
    assert gaps.rhythm is not None
    return alignment.round_duration(gaps.rhythm.longest)


def _period_of(slow: list[ColumnGaps]) -> timedelta:
    """Return the time between readings that at least half of these columns keep to."""
    periods = sorted(gaps.rhythm.usual for gaps in slow if gaps.rhythm for _ in gaps.columns)
    return alignment.round_duration(periods[(len(periods) - 1) // 2])


def _have(columns: list[str]) -> str:
    return f"{some(columns, _NAMED_COLUMNS)} {'has' if len(columns) == 1 else 'have'}"


def _columns_by_kind_of_file(ingested: Ingested, features: list[str]) -> dict[str, list[str]]:
    """Group the features that some files lack by a glob for the first file that has them, such as `oven_*.csv`."""
    first_file = {change.column: change.file for change in ingested.schema_changes if change.change == "appeared"}
    partial = {change.column for change in ingested.schema_changes if change.change != "type"}
    columns_of = defaultdict(list)
    for name in features:
        if name in partial:
            file = PurePosixPath(first_file.get(name, ingested.files[0].name))
            columns_of[re.sub(r"\d+([-_T :]\d+)*", "*", str(file.with_suffix(""))) + file.suffix].append(name)
    return columns_of


def _folder_of(source: str) -> str:
    """Return the folder of a glob, to which its files' names are relative."""
    before_glob = re.split(r"[*?\[]", source)[0]
    return source.rstrip("/") if before_glob == source else before_glob.rpartition("/")[0]


def _join_name(pattern: str) -> str:
    return re.sub(r"[\W_]+", "_", str(PurePosixPath(pattern).with_suffix(""))).strip("_") or "station"
