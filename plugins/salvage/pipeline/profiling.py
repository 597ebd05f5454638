"""The profile stage, and the same profile for a table in memory."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from salvage import __version__
from salvage.core.arrays import from_numpy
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
from salvage.profile.ranges import Ranges
from salvage.profile.saved_scans import find_scan, save_scan
from salvage.profile.scan import Scan, scan
from salvage.profile.summary import Profile, summarize
from salvage.profile.suspects import find_suspects
from salvage.settings.roles import Roles
from salvage.store.attempt import Attempt
from salvage.store.tables import save_table


def scan_shard(run: Run, shard: int) -> None:
    """Do one mapped task's share. `profile` scans the shards that no task has scanned."""
    spans = run.shards[shard]
    known = _parts_scanned_before(run)
    # A shard that is mostly known is left to `profile`, so that no mapped task holds the earlier table's whole mask.
    if 2 * sum(span.rows for span in spans if span.path in known) <= sum(span.rows for span in spans):
        save_scan(run.file(f"scans/{shard}"), _scan(run, shard, None))


def profile(run: Run) -> None:
    dataset = run.dataset
    scanned = _scan_all(run)
    mask = scanned.mask
    ranges = scanned.ranges
    observed_by_row = mask.first(len(run.features)).observed_by_row()
    save_scan(run.attempt.folder, scanned)
    save_table(run.file("observed.arrow"), pa.table({"observed": from_numpy(observed_by_row, pa.int32())}))
    del scanned

    result, column_gaps = _summarize(mask, observed_by_row, ranges, run.table.schema, run.axis, dataset, run.ingested)
    advisor = Advisor(result, mask, column_gaps, run.axis, dataset, dataset.exclude)
    join = None
    if dataset.source and not dataset.join and not run.ingested.pivoted:
        join = advisor.join(run.ingested, dataset.source, lambda name: run.table.read([name])[0], run.table.schema)
    result.advice = [join] if join else _best_first(advisor.advice(can_grid=dataset.step is None))
    run.attempt.save(result)
    run.attempt.save(find_suspects(run.sample.table, run.features, ranges))
    run.file("scans").remove()


def profile_table(table: pa.Table, roles: Roles) -> Profile:
    """Profile a table in memory, with its cells as they are."""
    require_columns(roles.role_columns, table.column_names, "roles")
    features = [name for name in table.column_names if name not in roles.role_columns]
    if not features or not len(table):
        raise InputError("the table has no rows, or no columns but its roles, so there is nothing to profile")
    ranges = Ranges.of(table.column_names, table.columns)
    mask = Mask.of({name: table[name] for name in features + roles.role_columns})
    time = timeline(table, roles.time) if roles.time else None
    axis = TimeAxis.of(len(table), time, table[roles.group] if roles.group else None)
    observed_by_row = mask.first(len(features)).observed_by_row()
    result, column_gaps = _summarize(mask, observed_by_row, ranges, table.schema, axis, roles, ingested=None)
    result.advice = _best_first(Advisor(result, mask, column_gaps, axis, roles, excluded=[]).advice(can_grid=True))
    return result


def _summarize(
    mask: Mask,
    observed_by_row: NDArray[np.int32],
    ranges: Ranges,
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
        ranges=ranges,
        axis=axis,
        held=ingested.held if ingested else {},
    )
    result.joins = [JoinRows.model_validate(join, from_attributes=True) for join in joins]
    return result, column_gaps


def _best_first(advice: list[Advice]) -> list[Advice]:
    return sorted(advice, key=lambda each: -each.cells_gained)


def _scan_all(run: Run) -> Scan:
    earlier = cache(partial(_earlier_scan, run))
    stretches = []
    samples = []
    sample_rows = []

    def masks() -> Iterator[Mask]:
        for shard in range(len(run.shards)):
            scanned = find_scan(run.file(f"scans/{shard}")) or _scan(run, shard, earlier())
            stretches.extend(scanned.stretches)
            samples.append(scanned.sample)
            sample_rows.append(scanned.sample_rows)
            yield scanned.mask

    # With the features first, their mask is a view and not a second copy.
    mask = Mask.stack(run.features + run.dataset.role_columns, run.table.rows, masks())
    return Scan(mask, stretches, pa.concat_tables(samples), np.concatenate(sample_rows))


def _scan(run: Run, shard: int, earlier: Scan | None) -> Scan:
    return scan(run.table, run.shards[shard], earlier, partial(report_progress, total=run.table.rows))


def _earlier_scan(run: Run) -> Scan | None:
    manifest = run.previous_manifest
    return find_scan(Attempt(run.root, manifest.attempt).folder) if manifest and _parts_scanned_before(run) else None


def _parts_scanned_before(run: Run) -> set[str]:
    """Return the paths of the parts that the previous run read too, and as the same types."""
    manifest = run.previous_manifest
    stored = run.table.stored
    if not manifest or manifest.salvage_version != __version__ or manifest.table.arrow_schema != stored.arrow_schema:
        return set()
    checksums = {part.checksum for part in manifest.table.parts}
    return {part.path for part in stored.parts if part.checksum in checksums}
