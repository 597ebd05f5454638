"""A database table that holds the standing score of each row.

The table itself says how far it has come: its highest `_batch`. One transaction adds all later batches, so a kill
leaves it as it was, and an emptied or dropped table is filled again.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from numpy.typing import NDArray
from sqlalchemy.engine import Connection, Engine

from salvage.core.storage import Location
from salvage.errors import InputError
from salvage.store import score_log
from salvage.store.keys import load_keys
from salvage.store.score_log import BATCH, KEY

_ROWS_PER_STATEMENT = 900
"""SQLite before 3.32 takes 999 parameters, and Oracle a list of 1,000."""
_TRIES = 3
"""Of two exports at once, one can break the primary key. Its next try starts from what the other wrote."""


def export_scores(root: Location, engine: Engine, name: str) -> int:
    """Bring the table, named `table` or `schema.table`, up to date. Return the number of rows written."""
    for tries_left in reversed(range(_TRIES)):
        try:
            with engine.begin() as connection:
                return _add_new_batches(root, connection, name)
        except sa.exc.DBAPIError as error:
            if not tries_left:
                # SQLAlchemy's own message quotes the statement with all its rows.
                raise OSError(" ".join(str(error.orig).split())) from None
    raise AssertionError("the last try returns or raises")


def _add_new_batches(root: Location, connection: Connection, name: str) -> int:
    schema, _, table_name = name.rpartition(".")
    table = sa.Table(table_name, sa.MetaData(), schema=schema or None)
    exists = sa.inspect(connection).has_table(table.name, table.schema)
    last_batch = 0
    if exists:
        table = sa.Table(table.name, sa.MetaData(), schema=table.schema, autoload_with=connection)
        last_batch = _last_batch(root, connection, table)
    scores = score_log.read_scores(root, after=last_batch)
    if scores is None:
        return 0
    # A batch that is published meanwhile is left to the next export.
    batches = [score_log.ledger(root).read(n) for n in range(last_batch + 1, pc.max(scores[BATCH]).as_py() + 1)]
    if score_log.watermark_files(root, batches[-1].number) is None:
        raise InputError("the scores are of an earlier release, and have no keys until the next scoring run")
    scores = _with_portable_times(scores)
    _add_columns(connection, table, scores.schema, exists)
    if not exists:
        sa.Index(None, table.c[BATCH])
        table.create(connection)
    if last_batch:
        withdrawn = load_keys(root, [batch.replaces for batch in batches if batch.replaces]).view(np.int64)
        _delete(connection, table, np.union1d(scores[KEY].to_numpy(), withdrawn), last_batch)
    for chunk in scores.to_batches(_ROWS_PER_STATEMENT):
        if len(chunk):
            connection.execute(table.insert(), chunk.to_pylist())
    return len(scores)


def _delete(connection: Connection, table: sa.Table, keys: NDArray[np.int64], last_batch: int) -> None:
    """A row that another export wrote meanwhile may be newer. It stays, and makes this export's insert fail."""
    for start in range(0, len(keys), _ROWS_PER_STATEMENT):
        chunk = keys[start : start + _ROWS_PER_STATEMENT].tolist()
        connection.execute(table.delete().where(table.c[KEY].in_(chunk), table.c[BATCH] <= last_batch))


def _last_batch(root: Location, connection: Connection, table: sa.Table) -> int:
    """Return the number of the last batch in the table, after checking that the batch came from this output."""
    if not {KEY, BATCH, "model"} <= set(table.c.keys()):
        raise InputError(f"the table {table.fullname} exists and is not one of scores; name a new table")
    query = sa.select(table.c[BATCH], table.c["model"]).order_by(table.c[BATCH].desc()).limit(1)
    newest = connection.execute(query).first()
    if newest is None:
        return 0
    number, model = newest
    batches = score_log.ledger(root)
    if number > batches.last() or batches.read(number).model != model:
        raise InputError(
            f"the table {table.fullname} holds scores that did not come from {root}; name another table, or drop it"
        )
    return number


def _add_columns(connection: Connection, table: sa.Table, schema: pa.Schema, exists: bool) -> None:
    """Add the columns that the table lacks, such as the probability of a new class."""
    dialect = connection.dialect
    for field in schema:
        if len(field.name.encode()) > dialect.max_identifier_length:
            raise InputError(f"{field.name!r} is too long for a column of {table.fullname}; shorten it in the source")
        if field.name in table.c:
            _require_same_type(table, field)
            continue
        column = sa.Column(field.name, _sql_type(field.type), primary_key=field.name == KEY, autoincrement=False)
        table.append_column(column)
        if exists:
            definition = sa.schema.CreateColumn(column).compile(dialect=dialect)
            quoted_name = dialect.identifier_preparer.format_table(table)
            connection.exec_driver_sql(f"ALTER TABLE {quoted_name} ADD {definition}")


def _require_same_type(table: sa.Table, field: pa.Field) -> None:
    """A database would round a quantity into a column of whole numbers without a word."""
    stored = table.c[field.name].type
    new = _sql_type(field.type)
    fits_in_float = isinstance(new, sa.Integer) and isinstance(stored, sa.Float)
    is_flag = isinstance(new, sa.Boolean) and isinstance(stored, sa.Integer)  # MySQL has no type for flags
    if stored.python_type is not new.python_type and not (fits_in_float or is_flag or pa.types.is_null(field.type)):
        raise InputError(
            f"the column {field.name!r} of {table.fullname} is {stored}, and the new scores have {field.type}; "
            "drop the table, and the next export fills it again"
        )


def _sql_type(kind: pa.DataType) -> Any:
    if pa.types.is_boolean(kind):
        return sa.Boolean()
    if pa.types.is_integer(kind):
        return sa.BigInteger()
    if pa.types.is_floating(kind):
        return sa.Float(precision=53)
    if pa.types.is_timestamp(kind):
        return sa.DateTime(timezone=kind.tz is not None)
    return sa.Text()


def _with_portable_times(scores: pa.Table) -> pa.Table:
    """Databases keep microseconds, and SQLite drops a time's zone, so zoned times are written in UTC."""
    for position, field in enumerate(scores.schema):
        if pa.types.is_timestamp(field.type):
            portable = pa.timestamp("us", "UTC" if field.type.tz else None)
            scores = scores.set_column(position, field.name, scores[position].cast(portable, safe=False))
    return scores
