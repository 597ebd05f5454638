"""Comparing a main sensor with what its peers say, which shows a new unit even inside the training range.

There are two sets of peers, and both must disagree. So one faulty peer casts no blame on a sound sensor.
"""

import numpy as np

from salvage.core.rows import Rows
from salvage.core.tables import Floats
from salvage.store.safeguards import PeerEstimate

_PEERS = 3
_MIN_EXPLAINED = 0.5
"""Peers that explain less of a sensor's variance add nothing to its own range."""
_MIN_ROWS = 200
_MIN_SHARED = 0.9
"""A peer reports in this share of the rows in which the sensor does."""


def choose_peers(values: Floats, sensor: int, candidates: Rows) -> list[tuple[Rows, Floats, Floats]]:
    """Return two sets of peers, each with its regression's coefficients and residuals; or none."""
    values = values[~np.isnan(values[:, sensor])]
    if len(values) < _MIN_ROWS:
        return []
    candidates = candidates[(candidates != sensor) & (np.isnan(values[:, candidates]).mean(axis=0) < 1 - _MIN_SHARED)]
    centered = np.nan_to_num(values[:, candidates] - np.nanmean(values[:, candidates], axis=0))
    likeness = np.abs(centered.T @ values[:, sensor]) / np.linalg.norm(centered, axis=0).clip(min=np.finfo(float).tiny)
    ranked = candidates[np.argsort(-likeness, kind="stable")][: 2 * _PEERS]
    found = []
    for peers in ranked[::2], ranked[1::2]:
        complete = values[~np.isnan(values[:, peers]).any(axis=1)]
        design = np.column_stack([complete[:, peers], np.ones(len(complete))])
        coefficients = np.linalg.lstsq(design, complete[:, sensor])[0]
        residuals = complete[:, sensor] - design @ coefficients
        # A copy of the sensor, or a formula of it, would change with it or leave no room at all.
        if not 1e-6 < residuals.var() / complete[:, sensor].var() < 1 - _MIN_EXPLAINED:
            return []
        found.append((peers, coefficients, residuals))
    return found


def disagreement(values: Floats, sensor: int, estimates: list[PeerEstimate]) -> Floats:
    """Return how far each reading lies from both estimates, with its sign, where 1 is the usual limit."""
    distances = []
    for estimate in estimates:
        residuals = values[:, sensor] - values[:, estimate.peers] @ estimate.weights - estimate.intercept
        distances.append(residuals / np.where(residuals > 0, estimate.above, estimate.below))
    first, second = distances
    return (np.sign(first) + np.sign(second)) / 2 * np.minimum(np.abs(first), np.abs(second))
