"""Neighbouring readings as predictors.

Each row is modelled as the row before it times `step`, plus a correlated surprise. Gaps take the values that make the
surprises least. That uses the previous and the next row where there are any, so one model serves single cells, long
outages and the newest row. Matrices are laid out as in `gaussian`; `linked` marks rows that follow on from the last.
"""

from collections.abc import Callable
from typing import TypedDict

import numpy as np
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, cg

from salvage.core.tables import Flags
from salvage.impute.gaussian import SETTLED, overfit, ridge
from salvage.impute.patterns import Matrix

_MIN_LINKS = 20
_TOLERANCE = 1e-3
_STEPS_PER_CYCLE = 6  # each cycle starts from the last one's answer, so it need not converge


class Chain(TypedDict):
    step: Matrix
    precision: Matrix
    """The inverse covariance of the surprises."""


class ChainedGaps:
    """The linear system that ties every gap to its row and to the rows on either side."""

    def __init__(self, missing: Flags, linked: Flags) -> None:
        self.length = len(linked)
        self.firsts = np.flatnonzero(~linked)
        self.lasts = np.append(self.firsts[1:], len(linked)) - 1
        self.active = np.flatnonzero(missing.any(axis=0))
        self.places, self.rows = missing[:, self.active].T.nonzero()
        self.columns = self.active[self.places]
        self.cells = self.rows * missing.shape[1] + self.columns
        self.has_previous, self.has_next = linked[self.rows], np.append(linked[1:], False)[self.rows]
        self.touches_next = (np.diff(self.rows) == 1) & (np.diff(self.places) == 0) & self.has_next[:-1]

    def fill(self, guess: Matrix, chain: Chain, alone: Matrix, steps: int = 200) -> Matrix:
        """Move the gaps of `guess` to their expected values. `alone` is the precision of a row with none before it."""
        return self._solve(guess, 0, chain, alone, steps)

    def deviate(self, guess: Matrix, normal: Matrix, chain: Chain, alone: Matrix, steps: int = 200) -> Matrix:
        """Turn standard `normal` noise into one draw of how far the gaps lie from their expected values."""
        force = normal @ np.linalg.cholesky(chain["precision"]).T
        backward = force[1:] @ chain["step"].T
        backward[self.lasts[:-1]] = 0
        force[self.firsts] = normal[self.firsts] @ np.linalg.cholesky(alone).T
        force[:-1] -= backward
        return self._solve(guess, force.take(self.cells), chain, alone, steps)

    def _solve(self, guess: Matrix, force: Matrix | float, chain: Chain, alone: Matrix, steps: int) -> Matrix:
        if not len(self.cells):
            return guess
        own, across = chain["precision"], chain["step"] @ chain["precision"]
        ahead = across @ chain["step"].T
        # In units of each gap's own uncertainty, one tolerance suits every column and single precision is enough.
        at = self.columns
        unit = np.where(self.has_previous, own[at, at], alone[at, at]) + self.has_next * ahead[at, at]
        unit **= -0.5
        pulls = np.stack([own + ahead, across, across.T, alone - own, ahead])[:, :, self.active]
        residual = unit * (force - self._gradient(pulls)(guess))
        gradient = self._gradient(pulls[:, self.active].astype(np.float32))
        spread, cells = (
            np.zeros((self.length, len(self.active)), np.float32),
            self.rows * len(self.active) + self.places,
        )

        def multiply(change: Matrix) -> Matrix:
            spread.ravel()[cells] = unit * change
            return unit * gradient(spread)

        # Solving each column's run of gaps exactly carries a reading across a whole outage in one step.
        beside = -across[at[1:], at[1:]] * unit[1:] * unit[:-1] * self.touches_next
        *factors, _ = lapack.dpttrf(np.ones(len(at)), beside if len(beside) else [0])
        system = LinearOperator((len(at), len(at)), multiply, dtype=float)
        by_column = LinearOperator(system.shape, lambda right: lapack.dpttrs(*factors, right)[0], dtype=float)
        change, _ = cg(system, residual, atol=_TOLERANCE * np.sqrt(len(at)), maxiter=steps, M=by_column)
        solved = guess.copy()
        solved.ravel()[self.cells] += unit * change
        return solved

    def _gradient(self, pulls: Matrix) -> Callable[[Matrix], Matrix]:
        """A function of the rows: how fast the weighted sum of squared surprises grows with each gap.

        `pulls` holds what a cell exerts on its own row, the next and the previous one, then the corrections to the
        first of these for a row that starts or ends a series.
        """
        width = len(self.active)
        exerted = np.empty((3, self.length, width), pulls.dtype)
        here = self.rows * width + self.places
        from_previous, from_next = here - width * self.has_previous, here + width * self.has_next

        def gradient(values: Matrix) -> Matrix:
            within, forward, backward = np.matmul(values, pulls[:3], exerted)
            within[self.firsts] += values[self.firsts] @ pulls[3]
            within[self.lasts] -= values[self.lasts] @ pulls[4]
            beside = self.has_previous * forward.take(from_previous) + self.has_next * backward.take(from_next)
            return within.take(here) - beside

        return gradient


def learn_chain(
    filled: Matrix, deviation: Matrix, missing: Flags, linked: Flags, alone: Matrix, cycles: int, normal: Matrix
) -> Chain | None:
    """Alternate between regressing and filling, from a fill without neighbours. None if neighbours tell nothing."""
    if linked.sum() < _MIN_LINKS:
        return None
    chain, gain = _regress(filled, deviation, linked)
    if gain < SETTLED:
        return None
    gaps = ChainedGaps(missing, linked)
    for _ in range(cycles - 1):
        filled = gaps.fill(filled, chain, alone, _STEPS_PER_CYCLE)
        deviation = gaps.deviate(deviation, normal, chain, alone, _STEPS_PER_CYCLE)
        before, (chain, gain) = gain, _regress(filled, deviation, linked)
        if gain - before < SETTLED:
            break
    # Surprises on new rows are larger than those it was fitted to, and draws should show that.
    return Chain(step=chain["step"], precision=chain["precision"] / (1 + np.median(overfit(missing))))


def _regress(filled: Matrix, deviation: Matrix, linked: Flags) -> tuple[Chain, float]:
    """Regress each row on the one before. Also gives the mean fall in log variance to expect on new rows."""
    links, width = int(linked.sum()), filled.shape[1]
    past, cross, present = np.zeros((3, width, width))
    for part in filled, deviation:
        before, after = part[:-1][linked[1:]], part[linked]
        past += before.T @ before / links
        cross += before.T @ after / links
        present += after.T @ after / links

    def settle(covariance: Matrix) -> Matrix:
        return covariance + np.diag(ridge(links, width) * covariance.diagonal() + 1e-6)

    def log_variance(covariance: Matrix) -> float:
        return float(np.linalg.slogdet(settle(covariance)[:-1, :-1])[1]) / (width - 1)

    # Shrink towards each sensor following its own last reading, as far as generalised cross-validation says.
    own = np.diag((cross.diagonal() / np.maximum(past.diagonal(), 1e-12)).clip(-1, 1))
    scales, axes = np.linalg.eigh(past)
    unexplained = axes.T @ (cross - past @ own)
    trials = []
    for penalty in np.array([0.01, 0.3, 10, 1000]) * width / links:
        step = own + axes @ (unexplained / (scales + penalty)[:, None])
        surprise = present - step.T @ cross - cross.T @ step + step.T @ past @ step
        freedom = 1 + (scales / (scales + penalty)).sum()
        trials.append((log_variance(surprise) - 2 * np.log(max(1 - freedom / links, 1e-9)), step, surprise))
    score, step, surprise = min(trials, key=lambda trial: trial[0])
    return Chain(step=step, precision=np.linalg.inv(settle(surprise))), log_variance(present) - score
