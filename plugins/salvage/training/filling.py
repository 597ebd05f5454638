"""Fitting, checking and applying an imputer on an ingested table."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from salvage import impute
from salvage.core.parts import IngestedTable
from salvage.core.rows import gather, taken
from salvage.core.tables import Column, Flags, named_columns, row_count
from salvage.dataset import Dataset
from salvage.store.training_records import ImputerFit

_VALIDATION_CELLS = 5_000_000


def fills_gaps(dataset: Dataset) -> bool:
    """Whether members get filled rows. The default learners do without, unless the user has chosen how to fill."""
    return bool(dataset.training.estimator) or dataset.imputation.method != "auto"


def fit_imputer(
    dataset: Dataset, table: IngestedTable, features: list[str], rows: Flags, *, causal: bool = False
) -> "impute.Imputer":
    """Fit on these rows. A causal imputer fills a row from no later one, as live scoring must."""
    columns = list(dict.fromkeys([*features, *dataset.time, *filter(None, [dataset.group])]))
    options = dataset.imputation.options(features)
    imputer = impute.Imputer(time=dataset.time or None, group=dataset.group, causal=causal, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a sensor may have been installed after these rows
        return imputer.fit_batches(batch for _, batch in taken(table, columns, rows))


def validate_imputer(imputer: "impute.Imputer", table: IngestedTable, unseen: Flags) -> ImputerFit:
    """Check it on the last of these rows, consecutive so that the gaps have their real shapes. With none, on any."""
    rows = unseen if unseen.any() else ~unseen
    rows = rows & (rows[::-1].cumsum()[::-1] <= max(100, _VALIDATION_CELLS // len(imputer.columns_)))
    present = set(table.schema.names)
    names = [str(name) for name in imputer.columns_ if name in present]
    return ImputerFit(**imputer.validate(gather(table, names, rows)))


def fill(
    imputer: "impute.Imputer", columns: Mapping[Any, Column], history: Mapping[Any, Column] | None = None
) -> dict[Hashable, Column]:
    """Fill every gap. A row without its time or group borrows from no other."""

    def whole(table: Mapping[Any, Column]) -> pa.Table:
        absent = pa.nulls(row_count(table), pa.float64())
        return pa.table({name: table.get(name, absent) for name in imputer.columns_})

    return named_columns(imputer.transform(whole(columns), whole(history) if history else None))


def flagged_names(cells: Flags, names: pa.Array) -> pa.Array:
    """Return, for each row, the list of its flagged columns."""
    ends = np.concatenate([[0], cells.sum(axis=1).cumsum()])
    return pa.ListArray.from_arrays(ends.astype(np.int32), names.take(cells.nonzero()[1]))
