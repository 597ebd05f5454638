"""From a source to a copy of it without gaps."""

from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from salvage.core.parts import IngestedTable
from salvage.core.records import StoredFile
from salvage.core.rows import taken, windows
from salvage.core.storage import Connections, Location, token
from salvage.core.tables import Flags, named_columns, observed_flags
from salvage.dataset import Dataset
from salvage.errors import InputError
from salvage.impute import CONTEXT_ROWS, Imputer
from salvage.ingest import ingest
from salvage.store.manifest import Versioned
from salvage.store.publishing import require_intact
from salvage.store.subsets import CONFIDENCE, ROW, stored
from salvage.store.training_records import ImputerFit
from salvage.training import model_files
from salvage.training.features import is_usable
from salvage.training.filling import fill, fit_imputer, flagged_names, validate_imputer

FILLED = "_filled"
_VALIDATION_SHARE = 0.2  # the last rows; consecutive ones keep the real shapes of their gaps


class Imputed(Versioned):
    """The result of filling a source. It is written last, so it names only whole files."""

    id: str
    file: StoredFile
    imputer: StoredFile
    filled_cells: int
    unfilled: list[str]
    """Features that are dates or the like, or that had no value to learn from."""
    fit: ImputerFit


def impute(dataset: Dataset, root: Location, connections: Connections, fitted: str | None = None) -> Imputed:
    """Fill the features with a new imputer, or with that of the earlier result whose id is `fitted`."""
    ingested = ingest(dataset, root, connections, allow_absent=bool(fitted))
    dataset = ingested.with_roles(dataset)
    table = IngestedTable(root, ingested.table)
    folder = root / f"imputed/{token()}"
    features = [name for name in table.schema.names if name not in dataset.role_columns]
    if FILLED in features:
        raise InputError(f"{dataset.title} has a column {FILLED!r}, so it has been filled already")

    all_rows = np.ones(table.rows, bool)
    if fitted:
        imputer_file = Imputed.load(root / f"imputed/{fitted}/imputed.json").imputer
        require_intact(root, [imputer_file])
        imputer = model_files.load(root / imputer_file.path)
        fit = validate_imputer(imputer, table, all_rows)
    else:
        imputer = _fit(dataset, table, features, all_rows)
        # The errors must be measured on rows that fitting has not seen, which takes a second imputer.
        is_unseen = np.arange(table.rows) >= table.rows - int(table.rows * _VALIDATION_SHARE)
        fit = validate_imputer(_fit(dataset, table, features, ~is_unseen), table, is_unseen)
        (folder / "imputer.zip").replace(model_files.dump(imputer))
        imputer_file = stored(root, folder / "imputer.zip", table.rows)
    filled_cells = _write(imputer, table, folder / "filled.parquet")
    result = Imputed(
        id=folder.name,
        file=stored(root, folder / "filled.parquet", table.rows),
        imputer=imputer_file,
        filled_cells=filled_cells,
        unfilled=[name for name in features if name not in imputer.methods_],
        fit=fit,
    )
    return result.save(folder / "imputed.json")


def _fit(dataset: Dataset, table: IngestedTable, features: list[str], rows: Flags) -> Imputer:
    usable = [name for name in features if is_usable(table.schema.field(name).type)]
    empty = set(usable)
    for _, batch in taken(table, usable, rows):
        empty = {name for name in empty if not observed_flags(batch[name]).any()}
        if not empty:
            break
    names = [name for name in usable if name not in empty]
    if not names:
        raise InputError(f"{dataset.title} has no number, boolean or text feature with a value to learn from")
    return fit_imputer(dataset, table, names, rows)


def _write(imputer: Imputer, table: IngestedTable, file: Location) -> int:
    """Write the filled table, a window of rows at a time, and return how many cells were filled."""
    names = list(imputer.methods_)
    filled_cells = 0
    writer = None
    file.make_parents()
    with ExitStack() as stack:
        for rows, window in windows(table, table.schema.names, np.ones(table.rows, bool), CONTEXT_ROWS):
            is_own = rows >= 0  # the others only lend their readings
            columns = named_columns(window)
            absent = pa.nulls(len(window))
            gaps = np.column_stack([~observed_flags(columns.get(name, absent)) for name in names])[is_own]
            complete = fill(imputer, columns)
            filled = pa.table(columns | {name: complete[name] for name in names}).filter(is_own)
            filled = filled.append_column(ROW, [rows[is_own]])
            filled = filled.append_column(FILLED, flagged_names(gaps, pa.array(names)))
            filled = filled.append_column(CONFIDENCE, [100 - 100 * gaps.mean(axis=1)])
            if writer is None:
                writer = stack.enter_context(pq.ParquetWriter(file.path, filled.schema, filesystem=file.fs))
            writer.write_table(filled)
            filled_cells += int(gaps.sum())
    return filled_cells
