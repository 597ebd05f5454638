"""What has become worse since the previous published run."""

from collections.abc import Mapping

from salvage.profile.patterns import ALIKE
from salvage.profile.summary import Profile
from salvage.wording import some


def newly_dead_sensors(now: Profile, before: Profile, aliases: Mapping[str, str]) -> list[str]:
    """A column that has become an alias lives on under its sensor's name."""
    alive = {column.name for column in now.by_column if not column.is_silent}
    alive |= {alias for alias, name in aliases.items() if name in alive}
    died = [c.name for c in before.by_column if c.is_feature and not c.is_silent and c.name not in alive]
    return [f"{some(died, 20)} stopped reporting"] if died else []


def missing_jump(now: Profile, before: Profile, limit: float) -> list[str]:
    jumped = now.missing_share - before.missing_share > limit
    return [f"the missing share rose from {before.missing_share:.1%} to {now.missing_share:.1%}"] if jumped else []


def new_joint_gaps(now: Profile, before: Profile) -> list[str]:
    """Name the columns that go missing together now, and did not in the previous run."""
    known = _joint(before)
    found = []
    for joint in _joint(now):
        columns = joint.intersection(before.features)
        if len(columns) > 1 and not any(len(columns & each) >= ALIKE * len(columns) for each in known):
            found.append(f"{some(sorted(columns))} go missing together")
            known.append(columns)
    return found


def _joint(profile: Profile) -> list[set[str]]:
    return [set(group.columns) for group in profile.groups] + [set(outage.columns) for outage in profile.outages]


def shrinkage(cells: int, cells_before: int, limit: float) -> list[str]:
    shrank = cells < (1 - limit) * cells_before
    return [f"it has {cells:,} cells, where the previous run's had {cells_before:,}"] if shrank else []
