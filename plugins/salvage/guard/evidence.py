"""What expectations read in place of a table that may not fit in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pyarrow as pa

from salvage.core.mask import Mask
from salvage.core.parts import IngestedTable, PartList, open_parquet
from salvage.core.records import StoredFile
from salvage.core.rows import gather, taken
from salvage.core.storage import Location
from salvage.core.tables import Flags, named_columns
from salvage.errors import GuardError
from salvage.store.scoring_records import SensorReport


@dataclass(frozen=True)
class Evidence:
    mask: Mask
    read: Callable[[Sequence[str]], pa.Table]
    """Gives whole columns by name."""
    sensors: SensorReport | None = None
    """For a batch of scores, how its rows compare with the training rows."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # it travels in DataFrame.attrs, which pandas copies at every step

    @classmethod
    def of_frame(cls, frame: Any) -> Self:
        columns = {str(name): column for name, column in named_columns(frame).items()}
        return cls(Mask.of(columns), lambda names: pa.table({name: columns[name] for name in names}))

    @classmethod
    def of_table(cls, table: IngestedTable, rows: Flags) -> Self:
        """Read these rows of an ingested table."""
        names = table.schema.names
        masks = (Mask.of(named_columns(batch)) for _, batch in taken(table, names, rows))
        return cls(Mask.stack(names, int(rows.sum()), masks), partial(gather, table, wanted=rows))

    @classmethod
    def of_files(
        cls, root: Location, files: Sequence[StoredFile], mask_of: Callable[[StoredFile], Mask] | None = None
    ) -> Self:
        """Read written files back. `mask_of` stands in for `read_back`, where other tasks have done that."""
        table = _as_table(root, files)
        masks = (mask_of(file) if mask_of else read_back(root, file) for file in files)
        return cls(Mask.stack(table.schema.names, table.rows, masks), table.read)


def read_back(root: Location, file: StoredFile) -> Mask:
    """The mask of a file as it lies in storage, whatever was meant to be written."""
    table = _as_table(root, [file])
    return Mask.stack(table.schema.names, table.rows, (Mask.of(named_columns(batch)) for _, batch in table.batches()))


def _as_table(root: Location, files: Sequence[StoredFile]) -> IngestedTable:
    parts = []
    schemas = []
    for file in files:
        try:
            with open_parquet(root / file.path) as parquet:
                schemas.append(parquet.schema_arrow)
                parts.append(file.model_copy(update={"rows": parquet.metadata.num_rows}))
        except (pa.ArrowInvalid, FileNotFoundError):
            raise GuardError(
                f"{root / file.path} is missing or damaged, so nothing is published; write it again"
            ) from None
    return IngestedTable(root, PartList.of(pa.unify_schemas(schemas), parts))
