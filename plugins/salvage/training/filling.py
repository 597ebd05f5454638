"""Fitting, checking and applying an imputer on an ingested table."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from salvage.core.parts import IngestedTable
from salvage.core.rows import gather, taken
from salvage.core.tables import Column, Flags, named_columns
from salvage.dataset import Dataset
from salvage.impute import Imputer
from salvage.impute.timeline import row_count
from salvage.store.training_records import ImputerFit

_VALIDATION_CELLS = 5_000_000


def fit_imputer(
    dataset: Dataset, table: IngestedTable, features: list[str], rows: Flags
) -> tuple[Imputer, Counter[str]]:
    """Also counts each feature's values in these rows."""
    columns, counts = list(dict.fromkeys([*features, *dataset.time, *filter(None, [dataset.group])])), Counter[str]()

    def batches() -> Iterator[pa.Table]:
        for _, batch in taken(table, columns, rows):
            counts.update({name: len(batch) - batch[name].null_count for name in features})
            yield batch

    imputer = Imputer(time=dataset.time or None, group=dataset.group, **dataset.imputation.options(features))
    return imputer.fit_batches(batches()), counts


def validate_imputer(imputer: Imputer, table: IngestedTable, unseen: Flags) -> ImputerFit:
    """On the last of these rows, consecutive so that the gaps have their real shapes. With none, on any rows."""
    rows = unseen if unseen.any() else ~unseen
    rows = rows & (rows[::-1].cumsum()[::-1] <= max(100, _VALIDATION_CELLS // len(imputer.columns_)))
    present = set(table.schema.names)
    return ImputerFit(
        **imputer.validate(gather(table, [str(name) for name in imputer.columns_ if name in present], rows))
    )


def fill(imputer: Imputer, columns: Mapping[Any, Column], history: Any = None) -> dict[Hashable, Column]:
    """A row without its time or group borrows from no other."""
    rows = row_count(columns)
    whole = {name: columns[name] if name in columns else pa.nulls(rows, pa.float64()) for name in imputer.columns_}
    return named_columns(imputer.transform(pa.table(whole), history))


def flagged_names(cells: Flags, names: pa.Array) -> pa.Array:
    """For each row, the list of its flagged columns."""
    ends = np.concatenate([[0], cells.sum(axis=1).cumsum()])
    return pa.ListArray.from_arrays(ends.astype(np.int32), names.take(cells.nonzero()[1]))
