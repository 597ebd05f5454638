"""A renamed sensor carries on under one name."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import with_nulls
from salvage.errors import InputError
from salvage.ingest.cache.parsing import Parsed
from salvage.ingest.cache.schema import common_type, unite
from salvage.ingest.transform.table import CachedTable


def rename(table: CachedTable, file: Parsed, names: dict[str, str]) -> Parsed:
    """Return the file with each column, or each tag of a long one, that is in `names` under its new name."""
    part = file.part
    old = unite([part], [])
    names = {alias: names[alias] for alias in (part.tags if table.layout else old.names) if alias in names}
    if not names:
        return file
    sources: dict[str, list[str]] = {}
    for name in old.names:
        sources.setdefault(name if table.layout else names.get(name, name), []).append(name)
    types = {}
    for name, own in sources.items():
        filled = [column for column in own if column not in part.empty] or own
        types[name] = common_type(name, {old.field(column).type for column in filled})
    if table.layout:
        types[table.layout.tag] = pa.string()

    def combined(batch: pa.Table, name: str) -> pa.ChunkedArray:
        cells, *others = (batch[column].cast(types[name], safe=False) for column in sources[name])
        for other in map(with_nulls, others):
            if pc.any(pc.not_equal(with_nulls(cells), other)).as_py():
                both = " and ".join(map(repr, sources[name]))
                raise InputError(f"{file.name}: {both} differ in one row, so they are two sensors; remove the alias")
            cells = pc.coalesce(other, cells)
        if table.layout and name == table.layout.tag:
            new = pa.array(names.values()).take(pc.index_in(cells, pa.array(names.keys())))
            return pc.coalesce(new, cells)
        return cells

    def batches() -> Iterator[pa.Table]:
        for _, batch in table.cache.table(old, [part]).batches():
            yield pa.table({name: combined(batch, name) for name in sources})

    renamed = table.write(("aliases", part.file.checksum, names), lambda: (pa.schema(types), batches()))
    counts = {
        kind: {names.get(name, name): cells for name, cells in getattr(part, kind).items()}
        for kind in ("markers", "words")
    }
    return replace(file, part=renamed.model_copy(update=counts | {"how": part.how}))
