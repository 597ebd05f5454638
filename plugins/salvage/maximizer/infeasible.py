"""Says why no sub-set meets the constraints, and what comes nearest."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from salvage.core.mask import unpack
from salvage.maximizer.quota import Quota
from salvage.maximizer.subset import ranked

if TYPE_CHECKING:
    from salvage.maximizer.frontier import Frontier

_LIFTED = {"min_rows": 1, "min_columns": 1, "require": [], "exclude": []}


def explain(frontier: "Frontier", search: Callable[..., "Frontier"]) -> str:
    """Lift each constraint alone, then more and more of them, until a search finds something."""
    mask, steering = frontier.mask, frontier.steering
    if not mask.rows:
        return "the table has columns but no rows, so it has no sub-set" if mask.names else "the table is empty"
    if not mask.names:
        return "the table has no feature columns, so it has no sub-set"
    if not frontier.greedy_rows[0]:
        return "every cell of the features is missing, so there is no sub-set; check the missing markers and ranges"
    active = [quota.setting for quota in frontier.quotas]
    active += [setting for setting, lifted in _LIFTED.items() if getattr(steering, setting) != lifted]
    for binding in [[setting] for setting in active] + [active[:count] for count in range(2, len(active) + 1)]:
        lifted = {setting: _LIFTED[setting] for setting in binding if setting in _LIFTED}
        kept = [quota for quota in frontier.quotas if quota.setting not in binding]
        nearby = search(mask, steering.updated(**lifted, weights={}, effort=steering.effort / 10), kept)
        if any(nearby.rows):
            break
    named = " and ".join(f"{setting}={getattr(steering, setting)}" for setting in binding)
    if others := [setting for setting in active if setting not in binding]:
        named += f" as well as {', '.join(others)}"
    nearest = _nearest(nearby, binding, [quota for quota in frontier.quotas if quota not in kept])
    relax = f"Relax {' and '.join(binding)}"
    if any(frontier.bound):
        harder = "raise effort" if steering.method == "optimal" else "use method optimal"
        return f"the search found no sub-set that meets {named}, though one may exist; {nearest}. {relax}, or {harder}"
    return f"no sub-set meets {named}; {nearest}. {relax}"


def _nearest(nearby: "Frontier", binding: Sequence[str], unmet: Sequence[Quota]) -> str:
    widths = [point + 1 for point in ranked(nearby.rows, range(1, len(nearby.rows) + 1))]
    shortfall = ""
    if unmet:
        # Narrow sub-sets keep the most rows of every part.
        shares = {width: _scarcest(nearby, width, unmet[0]) for width in sorted(widths)[:20]}
        width = max(shares, key=lambda width: (shares[width][0], width))
        shortfall = shares[width][1]
    else:
        width = min(widths) if "min_rows" in binding else max(widths) if "min_columns" in binding else widths[0]
    return f"the nearest has {nearby.rows[width - 1]:,} rows of {_listed(nearby.columns(width))}{shortfall}"


def _scarcest(nearby: "Frontier", width: int, quota: Quota) -> tuple[float, str]:
    kept = quota.kept(unpack(nearby.mask.complete(nearby.columns(width)), nearby.mask.rows))
    part = int(np.argmin(kept / quota.minimum))
    words = f", with {kept[part]:,} of the {quota.minimum[part]:,} rows needed of {quota.kind} {quota.labels[part]}"
    return kept[part] / quota.minimum[part], words


def _listed(columns: Sequence[Any]) -> str:
    names = ", ".join(map(repr, columns[:5])) + (", ..." if len(columns) > 5 else "")
    return f"{len(columns):,} column{'s' if len(columns) > 1 else ''} ({names})"
