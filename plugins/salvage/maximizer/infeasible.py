"""Saying why no sub-set meets the constraints, and what comes nearest."""

from collections.abc import Sequence

import numpy as np

from salvage.core.mask import unpack
from salvage.maximizer.frontier_search import FrontierSearch
from salvage.maximizer.quota import Quota
from salvage.maximizer.subset import describe_columns, ranked

_UNCONSTRAINED = {"min_rows": 1, "min_columns": 1, "require": [], "exclude": []}
_EFFORT_DIVISOR = 10  # there may be a dozen searches, and each needs only to find something
_WIDTHS_TRIED = 20


def explain_infeasible(failed: FrontierSearch) -> str:
    """Return a message that names the constraints that bind, and the nearest sub-set without them."""
    mask = failed.mask
    settings = failed.settings
    if not mask.rows:
        return "the table has columns but no rows, so it has no sub-set" if mask.names else "the table is empty"
    if not mask.names:
        return "the table has no feature columns, so it has no sub-set"
    if not failed.greedy_rows[0]:
        return "every cell of the features is missing, so there is no sub-set; check the missing markers and ranges"

    active = [quota.setting for quota in failed.quotas]
    active += [name for name, value in _UNCONSTRAINED.items() if getattr(settings, name) != value]
    binding, relaxed = _find_binding(failed, active)
    named = " and ".join(f"{name}={getattr(settings, name)}" for name in binding)
    others = [name for name in active if name not in binding]
    if others:
        named += f" as well as {', '.join(others)}"
    nearest = _describe_nearest(relaxed, binding, [quota for quota in failed.quotas if quota.setting in binding])
    advice = f"Relax {' and '.join(binding)}"
    if any(failed.bound):
        harder = "raise effort" if settings.method == "optimal" else "use method optimal"
        return f"the search found no sub-set that meets {named}, though one may exist; {nearest}. {advice}, or {harder}"
    return f"no sub-set meets {named}; {nearest}. {advice}"


def _find_binding(failed: FrontierSearch, active: list[str]) -> tuple[list[str], FrontierSearch]:
    """Lift each constraint alone, then more and more of them, until a search finds something."""
    each_alone = [[name] for name in active]
    more_and_more = [active[:count] for count in range(2, len(active) + 1)]
    for lifted in each_alone + more_and_more:
        changes = {name: _UNCONSTRAINED[name] for name in lifted if name in _UNCONSTRAINED}
        settings = failed.settings.updated(**changes, weights={}, effort=failed.settings.effort / _EFFORT_DIVISOR)
        quotas = [quota for quota in failed.quotas if quota.setting not in lifted]
        relaxed = FrontierSearch(failed.mask, settings, quotas)
        if any(relaxed.rows):
            break
    return lifted, relaxed


def _describe_nearest(relaxed: FrontierSearch, binding: Sequence[str], unmet: Sequence[Quota]) -> str:
    widths = (ranked(np.array(relaxed.rows), np.arange(1.0, len(relaxed.rows) + 1)) + 1).tolist()
    shortfall = ""
    if unmet:
        # Narrow sub-sets keep the most rows of every stratum.
        scarcest = {width: _scarcest_stratum(relaxed, width, unmet[0]) for width in sorted(widths)[:_WIDTHS_TRIED]}
        width = max(scarcest, key=lambda width: (scarcest[width][0], width))
        shortfall = scarcest[width][1]
    elif "min_rows" in binding:
        width = min(widths)
    elif "min_columns" in binding:
        width = max(widths)
    else:
        width = widths[0]
    return f"the nearest has {relaxed.rows[width - 1]:,} rows of {describe_columns(relaxed.columns(width))}{shortfall}"


def _scarcest_stratum(relaxed: FrontierSearch, width: int, quota: Quota) -> tuple[float, str]:
    """Return the lowest share of a stratum's minimum that this width keeps, and the words for it."""
    kept = quota.kept(unpack(relaxed.mask.complete(relaxed.columns(width)), relaxed.mask.rows))
    stratum = int(np.argmin(kept / quota.minimum))
    needed = quota.minimum[stratum]
    words = f", with {kept[stratum]:,} of the {needed:,} rows needed of {quota.kind} {quota.labels[stratum]}"
    return kept[stratum] / needed, words
