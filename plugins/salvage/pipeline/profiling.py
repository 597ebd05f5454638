"""The profile stage."""

from collections.abc import Iterator

import pyarrow as pa

from salvage.core.mask import Mask
from salvage.pipeline.progress import report_progress
from salvage.pipeline.run import Run
from salvage.profile.scan import Scan, Values, scan
from salvage.profile.summary import summarize
from salvage.profile.suspects import find_suspects
from salvage.store.tables import load_mask, load_table, save_mask, save_table


def scan_shard(run: Run, shard: int) -> None:
    """One mapped task's share. `profile` does the shards that no task has done."""
    found = _scan(run, shard)
    save_mask(run.file(f"scans/{shard}-mask.arrow"), found.mask)
    save_table(run.file(f"scans/{shard}-sample.arrow"), found.sample)
    found.values.save(run.file(f"scans/{shard}.json"))


def profile(run: Run) -> None:
    features, values, samples = run.features, Values(columns={}), []

    def masks() -> Iterator[Mask]:
        for shard in range(len(run.shards)):
            found = _saved_scan(run, shard) or _scan(run, shard)
            values.merge(found.values)
            samples.append(found.sample)
            yield found.mask

    # With the features first, their mask is a view and not a second copy.
    mask = Mask.stack(features + run.dataset.role_columns, run.table.rows, masks())
    observed = mask.first(len(features)).observed_by_row()
    save_mask(run.file("mask.arrow"), mask)
    save_table(run.file("sample.arrow"), pa.concat_tables(samples))
    save_table(run.file("observed.arrow"), pa.table({"observed": observed}))
    run.attempt.save(summarize(mask, observed, values, run.table.schema, run.axis, len(features)))
    run.attempt.save(find_suspects(run.sample.table, features, values))
    run.file("scans").remove()


def _scan(run: Run, shard: int) -> Scan:
    return scan(run.table, run.shards[shard], lambda done: report_progress(done, run.table.rows))


def _saved_scan(run: Run, shard: int) -> Scan | None:
    if (values := Values.find(run.file(f"scans/{shard}.json"))) is None:
        return None
    mask, sample = run.file(f"scans/{shard}-mask.arrow"), run.file(f"scans/{shard}-sample.arrow")
    return Scan(load_mask(mask), values, load_table(sample))
