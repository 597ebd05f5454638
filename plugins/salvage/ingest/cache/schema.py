"""One schema for files whose sensors come, go and change type."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache

import pyarrow as pa

from salvage.core.tables import is_number, value_type
from salvage.errors import InputError
from salvage.ingest.cache.parts import Part, decode_schema
from salvage.ingest.results import Change, SchemaChange


@lru_cache(64)
def _decode(encoded: str) -> dict[str, pa.DataType]:
    return {field.name: field.type for field in decode_schema(encoded)}


def types_of(part: Part) -> Mapping[str, pa.DataType]:
    return _decode(part.arrow_schema)


def common_type(name: str, types: Collection[pa.DataType], is_key: bool = False) -> pa.DataType:
    """Return a type that holds the values of all these. Text is the last resort, as it loses nothing."""
    if len(types) == 1:
        return next(iter(types))
    types = set(map(value_type, types))
    if all(pa.types.is_timestamp(kind) or pa.types.is_date(kind) for kind in types):
        zones = {getattr(kind, "tz", None) for kind in types}
        if None in zones and len(zones) > 1:
            return pa.string()
        unit = "ns" if any(getattr(kind, "unit", None) == "ns" for kind in types) else "us"
        return pa.timestamp(unit, zones.pop() if len(zones) == 1 else "UTC")
    if all(is_number(kind) or pa.types.is_boolean(kind) for kind in types):
        if all(pa.types.is_integer(kind) or pa.types.is_boolean(kind) for kind in types) and pa.uint64() not in types:
            return pa.int64()
        return pa.string() if is_key else pa.float64()
    if any(pa.types.is_nested(kind) for kind in types):
        raise InputError(f"{name!r} is {' and '.join(sorted(map(str, types)))} in different files; export it one way")
    return pa.string()


def _types(parts: Iterable[Part]) -> dict[str, set[pa.DataType]]:
    """Return each column, in the order of first appearance, with the types that it has where it holds values."""
    found: dict[str, set[pa.DataType]] = {}
    for encoded, empty in dict.fromkeys((part.arrow_schema, frozenset(part.empty)) for part in parts):
        for name, kind in _decode(encoded).items():
            found.setdefault(name, set()).update([] if name in empty else [kind])
    return found


def unite(parts: Sequence[Part], keys: Collection[str | None]) -> pa.Schema:
    """Return one schema for all the parts. The `keys` never become floats, which would round them."""
    any_type = {
        name: kind
        for encoded in dict.fromkeys(p.arrow_schema for p in parts)
        for name, kind in _decode(encoded).items()
    }
    return pa.schema(
        {name: common_type(name, types or {any_type[name]}, name in keys) for name, types in _types(parts).items()}
    )


def changes(names: Sequence[str], parts: Sequence[Part], schema: pa.Schema) -> list[SchemaChange]:
    """Return how the files, in time order, differ. A long file's tags count as its columns."""
    layouts = defaultdict(list)
    for number, part in enumerate(parts):
        layouts[part.arrow_schema, frozenset(part.empty), tuple(part.tags)].append(number)
    holders = defaultdict(list)
    types: dict[str, dict[str, int]] = defaultdict(dict)
    for (encoded, empty, tags), numbers in layouts.items():
        for column in dict.fromkeys([*_decode(encoded), *tags]):
            holders[column].extend(numbers)
        for column, kind in _decode(encoded).items():
            if column not in empty:
                # A day of whole numbers is no news.
                types[column].setdefault("number" if is_number(kind) else str(kind), numbers[0])
    found = []
    for column, numbers in holders.items():
        first = min(numbers)
        last = max(numbers)
        events: list[tuple[Change, int, str]] = []
        if first > 0:
            events.append(("appeared", first, f"first appears in {names[first]}"))
        absent = last - first + 1 - len(numbers)
        if absent:
            gap = min(set(range(first, last)) - set(numbers))
            events.append(("intermittent", gap, f"is absent from {absent} file(s) between others, first {names[gap]}"))
        if last < len(parts) - 1:
            events.append(("vanished", last + 1, f"is absent from {names[last + 1]} onwards"))
        if len(types[column]) > 1:
            told = " and ".join(f"{kind} in {names[number]}" for kind, number in types[column].items())
            events.append(
                ("type", sorted(types[column].values())[1], f"is {told}; read as {schema.field(column).type}")
            )
        found += [
            SchemaChange(column=column, change=change, file=names[number], detail=f"{column!r} {detail}")
            for change, number, detail in events
        ]
    return found
