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
_VALIDATION_SHARE = 0.2


class Imputed(Versioned):
    """Written last, so it names only whole files."""

    id: str
    file: StoredFile
    imputer: StoredFile
    filled_cells: int
    unfilled: list[str]
    """Features that are dates or the like, or that had no value to learn from."""
    fit: ImputerFit


def impute(dataset: Dataset, root: Location, connections: Connections, fitted: str | None = None) -> Imputed:
    """Fill the features with a new imputer, or with that of the earlier result whose id is `fitted`."""
    found = ingest(dataset, root, connections, allow_absent=bool(fitted))
    dataset, table, folder = (
        dataset.updated(time=found.time),
        IngestedTable(root, found.table),
        root / f"imputed/{token()}",
    )
    features = [name for name in table.schema.names if name not in dataset.role_columns]
    if FILLED in features:
        raise InputError(f"{dataset.title} has a column {FILLED!r}, so it has been filled already")
    unseen = np.ones(table.rows, bool)
    if fitted:
        kept = Imputed.load(root / f"imputed/{fitted}/imputed.json").imputer
        require_intact(root, [kept])
        imputer = trial = model_files.load(root / kept.path)
    else:
        unseen[: table.rows - int(table.rows * _VALIDATION_SHARE)] = False
        imputer, trial = (
            _fit(dataset, table, features, np.ones(table.rows, bool)),
            _fit(dataset, table, features, ~unseen),
        )
        (folder / "imputer.zip").replace(model_files.dump(imputer))
        kept = stored(root, folder / "imputer.zip", table.rows)
    fit = validate_imputer(trial, table, unseen)
    filled_cells = _write(imputer, table, folder / "filled.parquet")
    result = Imputed(
        id=folder.name,
        file=stored(root, folder / "filled.parquet", table.rows),
        imputer=kept,
        filled_cells=filled_cells,
        unfilled=[name for name in features if name not in imputer.methods_],
        fit=fit,
    )
    return result.save(folder / "imputed.json")


def _fit(dataset: Dataset, table: IngestedTable, features: list[str], rows: Flags) -> Imputer:
    usable = [name for name in features if is_usable(table.schema.field(name).type)]
    empty = set(usable)
    for _, batch in taken(table, usable, rows):
        if not (empty := {name for name in empty if not observed_flags(batch[name]).any()}):
            break
    if not (names := [name for name in usable if name not in empty]):
        raise InputError(f"{dataset.title} has no number, boolean or text feature with a value to learn from")
    return fit_imputer(dataset, table, names, rows)


def _write(imputer: Imputer, table: IngestedTable, file: Location) -> int:
    names, cells, writer = list(imputer.methods_), 0, None
    file.make_parents()
    with ExitStack() as stack:
        for rows, window in windows(table, table.schema.names, np.ones(table.rows, bool), CONTEXT_ROWS):
            columns, own = named_columns(window), rows >= 0
            gaps = np.column_stack([~observed_flags(columns[n]) if n in columns else np.ones_like(own) for n in names])[
                own
            ]
            complete = fill(imputer, columns)
            filled = pa.table(columns | {name: complete[name] for name in names}).filter(own)
            filled = filled.append_column(ROW, [rows[own]]).append_column(FILLED, flagged_names(gaps, pa.array(names)))
            filled = filled.append_column(CONFIDENCE, [100 - 100 * gaps.mean(axis=1)])
            writer = writer or stack.enter_context(pq.ParquetWriter(file.path, filled.schema, filesystem=file.fs))
            writer.write_table(filled)
            cells += int(gaps.sum())
    return cells
