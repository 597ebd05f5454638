"""What grids and joins leave to Polars: aggregates, and finding the latest reading.

Frames hold values under their positions, since Polars reads a name such as `^a$` or `*` as a pattern.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.keys import key_text
from salvage.core.tables import Column, Flags, Integers, is_number, plain, value_type
from salvage.errors import InputError
from salvage.settings.source import Source

SEPARATOR = "\x1f"


class Output(NamedTuple):
    """A column that a step makes from one that it reads."""

    name: str
    column: str
    how: str | None
    """The aggregate, if there is one. `only` takes the one value that all rows have."""
    type: pa.DataType

    @classmethod
    def of(cls, name: str, field: pa.Field, how: str | None) -> "Output":
        """Of states such as Open and Shut, which have no mean or maximum, the last stands."""
        kind = value_type(field.type)
        if how in (None, "first", "last", "only", "count"):
            return cls(name, field.name, how, pa.int64() if how == "count" else kind)
        if is_number(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
            return cls(name, field.name, how, pa.float64())
        return cls(name, field.name, how if pa.types.is_temporal(kind) and how in ("min", "max") else "last", kind)

    def fill(self, cells: Column, is_empty: Flags, empty: float | str | None) -> Column:
        """Put what `empty` declares, if anything, into the cells that had nothing to be made from."""
        try:
            return cells if empty is None else pc.if_else(is_empty, pa.scalar(empty).cast(self.type), cells)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            message = f"columns: {self.name!r} holds {self.type}, so its empty cells cannot stand for {empty!r}"
            raise InputError(message) from None


def outputs_of(source: Source, field: pa.Field, is_tag: bool = False) -> list[Output]:
    """Return what a source's `aggregate` makes of a column. With several, each is named `<column>.<aggregate>`."""
    own = source.columns.get(field.name)
    if own and own.aggregate:
        hows = list(dict.fromkeys(own.aggregate))
        return [Output.of(f"{field.name}.{how}" if len(hows) > 1 else field.name, field, how) for how in hows]
    how = source.aggregate or (source.long.aggregate if source.long else None)
    if is_tag and pa.types.is_boolean(field.type) and how != "first":  # a tag of true and false is a state
        how = "last"
    output = Output.of(field.name, field, how)
    # The mean of classes is no class, and taking the last would lose a defect that came before it.
    is_class = field.name == source.target and not is_tag and not pa.types.is_floating(field.type)
    return [
        Output.of(field.name, field, "only") if is_class and (how in ("mean", "std") or how != output.how) else output
    ]


def aggregate(
    keys: pl.DataFrame, values: pa.Table, outputs: Sequence[Output], period: int | None = None
) -> tuple[pl.DataFrame, list[pa.Array]]:
    """Combine the values of equal `keys`, skipping nulls, and return the sorted distinct keys and each output's cells.

    With a `period`, each row is combined with those of its `series` up to that long before its `time`.
    """
    places = {name: str(place) for place, name in enumerate(values.column_names)}
    columns = values.rename_columns(list(places.values()))
    frame = keys.hstack(pl.DataFrame(pl.from_arrow(columns, rechunk=False)))
    if keys.width == 1 and keys.to_series().is_sorted():  # Polars then takes slices, and hashes nothing
        frame = frame.set_sorted(keys.columns[0])
    wanted = {f"out {n}": _expression(pl.col(places[output.column]), output) for n, output in enumerate(outputs)}
    target = next((output.column for output in outputs if output.how == "only"), None)
    if target:
        wanted["classes"] = pl.col(places[target]).drop_nulls().n_unique()
    if period:
        result = frame.rolling("time", period=f"{period + 1}i", group_by="series").agg(**wanted)
    else:
        result = frame.group_by(keys.columns, maintain_order=True).agg(**wanted).sort(keys.columns)
    if target and (result["classes"] > 1).any():
        raise InputError(
            f"the target {target!r} has different values in rows that become one. Say which stands, as in "
            f"`columns: {{{target}: {{aggregate: max}}}}` for a defect marked 1; or `last`, `first` or `mean`."
        )
    cells = [plain(result[f"out {n}"].to_arrow()).cast(output.type, safe=False) for n, output in enumerate(outputs)]
    return result[keys.columns], cells


def _expression(column: pl.Expr, output: Output) -> pl.Expr:
    column = column.cast(pl.Float64) if output.type == pa.float64() else column
    if output.how == "sum":  # of no reading, it is a gap and not 0
        return pl.when(column.count() > 0).then(column.sum())
    if output.how in ("first", "last", "only"):
        return column.first(ignore_nulls=True) if output.how == "first" else column.last(ignore_nulls=True)
    aggregated: pl.Expr = getattr(column, str(output.how))()
    return aggregated


def series_names(rows: pa.Table, names: Sequence[str]) -> pl.Series:
    """Return these machine and id columns as one text, or 0 for each row if there are none."""
    if not names:
        return pl.Series(np.zeros(len(rows), np.uint8))
    cells = [pl.Series(key_text(rows[name])).fill_null("") for name in names]
    return pl.select(pl.concat_str(cells, separator=SEPARATOR)).to_series()


def as_of(rows: pl.DataFrame, readings: pl.DataFrame, tolerance: int, way: Literal["backward", "forward"]) -> Integers:
    """Return for each row the place of the nearest reading of its `series`, looking one way in `time`, or -1.

    The readings of each series must be in time order.
    """
    by = "series" if rows["series"].dtype == pl.String else None
    ordered = rows.select("series", "time").with_row_index("row")
    ordered = ordered if rows["time"].is_sorted() else ordered.sort("time")
    places = readings.select("series", "time").with_row_index("place")
    found = ordered.join_asof(places, on="time", by=by, strategy=way, tolerance=tolerance, check_sortedness=False)
    return found["place"].cast(pl.Int64).fill_null(-1).to_numpy()[np.argsort(found["row"], kind="stable")]
