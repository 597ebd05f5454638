"""The profile stage, and the same profile for a table in memory."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from salvage.core.mask import Mask, count, identical_columns
from salvage.core.time import timeline
from salvage.errors import InputError, require_columns
from salvage.ingest import Ingested
from salvage.pipeline.aligning import Advisor
from salvage.pipeline.progress import report_progress
from salvage.pipeline.run import Run
from salvage.profile.alignment import Advice, JoinRows
from salvage.profile.column_gaps import ColumnGaps, find_column_gaps
from salvage.profile.outages import TimeAxis
from salvage.profile.scan import ColumnValues, Scan, Values, scan
from salvage.profile.summary import Profile, summarize
from salvage.profile.suspects import find_suspects
from salvage.settings.roles import Roles
from salvage.store.tables import load_mask, load_table, save_mask, save_table


def scan_shard(run: Run, shard: int) -> None:
    """Do one mapped task's share. `profile` scans the shards that no task has scanned."""
    scanned = _scan(run, shard)
    save_mask(run.file(f"scans/{shard}-mask.arrow"), scanned.mask)
    save_table(run.file(f"scans/{shard}-sample.arrow"), scanned.sample)
    scanned.values.save(run.file(f"scans/{shard}.json"))


def profile(run: Run) -> None:
    dataset = run.dataset
    values = Values(columns={})
    samples = []

    def masks() -> Iterator[Mask]:
        for shard in range(len(run.shards)):
            scanned = _saved_scan(run, shard) or _scan(run, shard)
            values.merge(scanned.values)
            samples.append(scanned.sample)
            yield scanned.mask

    # With the features first, their mask is a view and not a second copy.
    mask = Mask.stack(run.features + dataset.role_columns, run.table.rows, masks())
    observed_by_row = mask.first(len(run.features)).observed_by_row()
    save_mask(run.file("mask.arrow"), mask)
    save_table(run.file("sample.arrow"), pa.concat_tables(samples))
    save_table(run.file("observed.arrow"), pa.table({"observed": observed_by_row}))

    result, column_gaps = _summarize(mask, observed_by_row, values, run.table.schema, run.axis, dataset, run.ingested)
    advisor = Advisor(result, mask, column_gaps, run.axis, dataset, dataset.exclude)
    join = None
    if dataset.source and not dataset.join and not run.ingested.pivoted:
        join = advisor.join(run.ingested, dataset.source, lambda name: run.table.read([name])[0], run.table.schema)
    result.advice = [join] if join else _best_first(advisor.advice(can_grid=dataset.step is None))
    run.attempt.save(result)
    run.attempt.save(find_suspects(run.sample.table, run.features, values))
    run.file("scans").remove()


def profile_table(table: pa.Table, roles: Roles) -> Profile:
    """Profile a table in memory, with its cells as they are."""
    require_columns(roles.role_columns, table.column_names, "roles")
    features = [name for name in table.column_names if name not in roles.role_columns]
    if not features or not len(table):
        raise InputError("the table has no rows, or no columns but its roles, so there is nothing to profile")
    values = Values(columns={name: ColumnValues() for name in table.column_names})
    for name, known in values.columns.items():
        known.add_column(table[name])
    mask = Mask.of({name: table[name] for name in features + roles.role_columns})
    time = timeline(table, roles.time) if roles.time else None
    axis = TimeAxis.of(len(table), time, table[roles.group] if roles.group else None)
    observed_by_row = mask.first(len(features)).observed_by_row()
    result, column_gaps = _summarize(mask, observed_by_row, values, table.schema, axis, roles, ingested=None)
    result.advice = _best_first(Advisor(result, mask, column_gaps, axis, roles, excluded=[]).advice(can_grid=True))
    return result


def _summarize(
    mask: Mask,
    observed_by_row: NDArray[np.int32],
    values: Values,
    schema: pa.Schema,
    axis: TimeAxis,
    roles: Roles,
    ingested: Ingested | None,
) -> tuple[Profile, list[ColumnGaps]]:
    features = mask.first(len(mask.names) - len(roles.role_columns))
    identical = identical_columns(features.bits, range(len(features.names)))
    joins = ingested.joins if ingested else []
    names = set(features.names)
    unmatched = {
        name
        for join in joins
        for name in names.intersection(join.columns)
        if join.by == "id" and count(mask.column(name)) == join.matched_rows
    }
    rows_are_parts = roles.id is not None or axis.time is None
    column_gaps = find_column_gaps(features, identical, axis, rows_are_parts, unmatched)
    result = summarize(
        mask,
        schema,
        features=features,
        identical=identical,
        observed_by_row=observed_by_row,
        column_gaps=column_gaps,
        values=values,
        axis=axis,
        held=ingested.held if ingested else {},
    )
    result.joins = [JoinRows.model_validate(join, from_attributes=True) for join in joins]
    return result, column_gaps


def _best_first(advice: list[Advice]) -> list[Advice]:
    return sorted(advice, key=lambda each: -each.cells_gained)


def _scan(run: Run, shard: int) -> Scan:
    return scan(run.table, run.shards[shard], partial(report_progress, total=run.table.rows))


def _saved_scan(run: Run, shard: int) -> Scan | None:
    values = Values.find(run.file(f"scans/{shard}.json"))
    if values is None:
        return None
    mask = load_mask(run.file(f"scans/{shard}-mask.arrow"))
    return Scan(mask, values, load_table(run.file(f"scans/{shard}-sample.arrow")))
