"""What grids and joins share: Arrow columns in Polars, and the aggregates.

Frames hold values under their positions, since Polars reads a name such as `^a$` or `*` as a pattern.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from salvage.core.keys import key_text
from salvage.core.tables import Column, is_number, plain, value_type, with_nulls
from salvage.errors import InputError
from salvage.settings.source import Source

_ARITHMETIC = ("mean", "sum", "std")


@dataclass(frozen=True)
class Output:
    """A column that a step makes from one that it reads."""

    name: str
    column: str
    how: str | None
    """The aggregate, if there is one."""
    type: pa.DataType

    @classmethod
    def of(cls, name: str, field: pa.Field, how: str | None) -> "Output":
        """Of states such as Open and Shut, which have no mean or maximum, the last stands."""
        kind = value_type(field.type)
        if how == "count":
            return cls(name, field.name, how, pa.int64())
        if how in (None, "first", "last"):
            return cls(name, field.name, how, kind)
        if is_number(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
            return cls(name, field.name, how, pa.float64())
        return cls(name, field.name, how if pa.types.is_temporal(kind) and how not in _ARITHMETIC else "last", kind)

    @classmethod
    def of_source(cls, source: Source, field: pa.Field, is_tag: bool = False) -> list["Output"]:
        """Return what a source's `aggregate` makes of a column. With several, each is named `<column>.<aggregate>`."""
        own = source.columns.get(field.name)
        if own and own.aggregate:
            hows = list(dict.fromkeys(own.aggregate))
            return [cls.of(f"{field.name}.{how}" if len(hows) > 1 else field.name, field, how) for how in hows]
        how = source.aggregate or (source.long.aggregate if source.long else None)
        # The mean of classes is no class, and a tag of true and false is a state.
        is_class = field.name == source.target and not is_tag and not pa.types.is_floating(field.type)
        if (is_class and how in ("mean", "std")) or (is_tag and pa.types.is_boolean(field.type) and how != "first"):
            how = "last"
        return [cls.of(field.name, field, how)]


def aggregate(
    keys: pl.DataFrame, columns: Mapping[str, Column], outputs: Sequence[Output], period: int | None = None
) -> tuple[pl.DataFrame, list[pa.Array]]:
    """Combine the values of each `group` in `keys`, and return the groups and each output's cells. Gaps are skipped.

    With a `period`, each row is combined with those of its `group` up to that long before its `time`.
    """
    places = {name: str(place) for place, name in enumerate(columns)}
    values = pa.table({places[name]: with_nulls(column) for name, column in columns.items()})
    frame = keys.hstack(pl.DataFrame(pl.from_arrow(values, rechunk=False)))
    if keys["group"].is_sorted():  # Polars then takes slices, and hashes nothing
        frame = frame.set_sorted("group")
    expressions = [_expression(places[output.column], output).alias(f"out {n}") for n, output in enumerate(outputs)]
    if period is None:
        result = frame.group_by("group", maintain_order=True).agg(expressions)
    else:
        result = frame.rolling("time", period=f"{period + 1}i", group_by="group").agg(expressions)
    cells = [plain(result[f"out {n}"].to_arrow()).cast(output.type, safe=False) for n, output in enumerate(outputs)]
    return result.select(keys.columns), cells


def _expression(name: str, output: Output) -> pl.Expr:
    column = pl.col(name).cast(pl.Float64) if output.type == pa.float64() else pl.col(name)
    if output.how == "sum":  # of no reading, it is a gap and not 0
        return pl.when(column.count() > 0).then(column.sum())
    if output.how == "first":
        return column.first(ignore_nulls=True)
    if output.how == "last":
        return column.last(ignore_nulls=True)
    aggregated: pl.Expr = getattr(column, str(output.how))()
    return aggregated


def series_codes(rows: pa.Table, names: Sequence[str]) -> pl.Series:
    """Return a number for each row that is equal where these machine and id columns are. It is never stored."""
    if not names:
        return pl.Series("series", np.zeros(len(rows), np.uint64))
    return key_frame(rows, names).hash_rows().alias("series")


def key_frame(rows: pa.Table, names: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(str(place), key_text(rows[name])) for place, name in enumerate(names)])


def fill_value(name: str, empty: float | str, kind: pa.DataType) -> pa.Scalar:
    """Return what a column's `empty` declares, in the column's type."""
    try:
        return pa.scalar(empty).cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(f"columns: {name!r} holds {kind}, so its empty cells cannot stand for {empty!r}") from None
