"""A query's result, streamed into a Parquet file."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from salvage.core.parts import conform
from salvage.core.storage import Connections, Location
from salvage.errors import InputError
from salvage.ingest.cache.schema import common_type
from salvage.ingest.cache.writing import write_tables
from salvage.settings.source import Feed

FETCH_CELLS = 500_000


def save_query(feed: Feed, connections: Connections, file: Location) -> None:
    # A column's type is known only from its values, and its first value may come last, so batches wait on disk.
    spooled = []
    types: dict[str, set[pa.DataType]] = {}
    for number, table in enumerate(_fetch(feed, connections)):
        spooled.append(f"{file.path}.{number}")
        with pa.ipc.new_file(spooled[-1], table.schema) as writer:
            writer.write_table(table)
        for field in table.schema:
            types.setdefault(field.name, set()).update([] if pa.types.is_null(field.type) else [field.type])
    schema = pa.schema({name: common_type(name, found or {pa.float64()}) for name, found in types.items()})
    write_tables(file, schema, (conform(pa.ipc.open_file(path).read_all(), schema) for path in spooled))


def _fetch(feed: Feed, connections: Connections) -> Iterator[pa.Table]:
    from sqlalchemy import exc

    engine = connections.database(str(feed.conn_id))
    # Without parameters, % and : in the query are plain text. Nothing is committed.
    options = {"stream_results": True, "no_parameters": True, "postgresql_readonly": True}
    try:
        with engine.connect().execution_options(**options) as connection:
            result = connection.exec_driver_sql(feed.query)
            if not result.returns_rows:
                raise InputError(f"{feed.title} gives no table; write a SELECT")
            names = list(result.keys())
            repeated = [name for name, count in Counter(names).items() if count > 1]
            if repeated:
                raise InputError(f"{feed.title} has more than one column named {repeated[0]!r}; rename one with AS")
            yield pa.table({name: pa.nulls(0) for name in names})
            for rows in result.partitions(max(1, FETCH_CELLS // len(names))):
                columns = zip(names, zip(*rows, strict=True), strict=True)
                yield pa.table({name: _column(cells, name in (feed.id, feed.group)) for name, cells in columns})
    except exc.DBAPIError as error:
        message = f"{feed.title} failed: {' '.join(str(error.orig).split())}"
        if engine.url.password:
            message = message.replace(engine.url.password, "***")
        passing = error.connection_invalidated or isinstance(error, exc.OperationalError | exc.InterfaceError)
        passing = passing and getattr(error.orig, "sqlite_errorname", None) != "SQLITE_ERROR"  # its name for a typo
        raise (OSError(message) if passing else InputError(message)) from None


def _column(cells: Sequence[Any], is_key: bool) -> pa.Array:
    first = next((cell for cell in cells if cell is not None), None)
    if isinstance(first, Decimal) and not is_key:
        return pa.array([None if cell is None else float(cell) for cell in cells])
    if first is None or (type(first).__module__ in ("builtins", "datetime") and not isinstance(first, dict | list)):
        try:
            column = pa.array(cells)
            # The session's zone is the client's affair, and must not change the data's fingerprint.
            return column.cast(pa.timestamp("us", "UTC")) if getattr(column.type, "tz", None) else column
        except (pa.ArrowException, OverflowError):
            pass  # numbers beside words, or integers beyond 64 bits: text holds both
    return pa.array([None if cell is None else _spell(cell) for cell in cells], pa.string())


def _spell(cell: Any) -> str:
    return json.dumps(cell, default=str) if isinstance(cell, dict | list) else str(cell)
