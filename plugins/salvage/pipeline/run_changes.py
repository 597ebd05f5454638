"""A run beside the one published before it."""

from datetime import datetime

from salvage.core.records import Record
from salvage.profile.summary import Profile
from salvage.store.manifest import Manifest
from salvage.store.plan import Plan
from salvage.wording import some

_NOTABLE_RISE = 0.05


class Comparison(Record):
    """The figures are those of the earlier run, which retention may remove."""

    published: datetime
    rows: int
    missing_share: float
    cells: int
    columns: dict[str, str]
    """The first few names, by what happened to them."""


def compare_runs(now: Profile, plan: Plan | None, manifest: Manifest, before: Profile) -> Comparison:
    old = {column.name: column for column in before.by_column}
    new = {column.name: column for column in now.by_column}
    shared = [name for name, column in new.items() if name in old and column.is_feature]
    rises = {name: new[name].missing / now.rows - old[name].missing / before.rows for name in shared}
    worse = sorted((name for name in rises if rises[name] >= _NOTABLE_RISE), key=lambda name: -rises[name])
    was_kept = set(manifest.subsets[0].columns)
    is_kept = set(plan.subsets[0].columns) if plan else was_kept
    columns = {
        "Stopped reporting": [name for name in shared if new[name].is_silent and not old[name].is_silent],
        "Reporting again": [name for name in shared if old[name].is_silent and not new[name].is_silent],
        "Missing more often": [f"{name} (+{100 * rises[name]:.0f} points)" for name in worse],
        "New in the source": [name for name in new if name not in old],
        "Gone from the source": [name for name in old if name not in new],
        "Joined sub-set 1": sorted(is_kept - was_kept),
        "Left sub-set 1": sorted(was_kept - is_kept),
    }
    return Comparison(
        published=manifest.published,
        rows=before.rows,
        missing_share=before.missing_share,
        cells=manifest.subsets[0].cells,
        columns={change: some(names) for change, names in columns.items() if names},
    )
