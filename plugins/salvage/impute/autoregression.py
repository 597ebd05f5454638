"""Using neighbouring rows as predictors, through a first-order vector autoregression.

Each row is modelled as `previous_row @ step` plus correlated noise, the innovation. Gaps take the values that make the
innovations smallest. That uses the previous and the next row wherever they exist, so one model serves single cells,
long outages and the newest row.

Matrices are design matrices, as in `gaussian`. `linked` marks each row that directly follows the one before it. Any
other row starts a run, and is modelled by the row-wise regressions alone, whose precision is `row_precision`.
"""

from collections.abc import Callable
from typing import TypedDict

import numpy as np
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, cg

from salvage.core.tables import Array, Flags
from salvage.impute.gaussian import CONVERGED, overfitting, ridge

_MIN_LINKED_ROWS = 20  # fewer cannot show that neighbours help
_TOLERANCE = 1e-3  # of a gap's own standard deviation
_MAX_ITERATIONS = 200
_ITERATIONS_PER_CYCLE = 6  # each cycle starts from the last one's answer, so it need not converge
_PENALTIES = (0.01, 0.3, 10, 1000)  # from almost plain least squares to each sensor following only itself
_MIN_VARIANCE = 1e-6  # keeps the covariance invertible for a sensor that follows its last reading exactly


class Autoregression(TypedDict):
    """Stored imputers depend on these keys."""

    step: Array
    precision: Array
    """The inverse covariance of the innovations."""


class SeriesGaps:
    """The gaps of a matrix as one sparse linear system, which ties each to its row and to the rows on either side.

    It is solved by conjugate gradients. Gaps are listed column by column.
    """

    def __init__(self, missing: Flags, linked: Flags) -> None:
        self.row_count = len(linked)
        self.run_starts = np.flatnonzero(~linked)
        self.run_ends = np.append(self.run_starts[1:], len(linked)) - 1
        # Only the columns that have gaps take part in the iterations. `active_columns` are positions among them.
        self.active = np.flatnonzero(missing.any(axis=0))
        self.active_columns, self.rows = missing[:, self.active].T.nonzero()
        self.columns = self.active[self.active_columns]
        self.cells = self.rows * missing.shape[1] + self.columns
        self.active_cells = self.rows * len(self.active) + self.active_columns
        self.has_previous = linked[self.rows]
        self.has_next = np.append(linked[1:], False)[self.rows]
        self.next_is_gap = (np.diff(self.rows) == 1) & (np.diff(self.active_columns) == 0) & self.has_next[:-1]

    def fill(
        self, start: Array, model: Autoregression, row_precision: Array, iterations: int = _MAX_ITERATIONS
    ) -> Array:
        """Return `start` with its gaps moved to their expected values."""
        return self._solve(start, 0, model, row_precision, iterations)

    def draw_errors(
        self, start: Array, noise: Array, model: Autoregression, row_precision: Array, iterations: int = _MAX_ITERATIONS
    ) -> Array:
        """Turn standard normal `noise` into one draw of how far the gaps lie from their expected values.

        A right-hand side whose covariance is the system's matrix gives a solution whose covariance is its inverse.
        """
        right = noise @ np.linalg.cholesky(model["precision"]).T
        from_next = right[1:] @ model["step"].T
        from_next[self.run_ends[:-1]] = 0
        right[self.run_starts] = noise[self.run_starts] @ np.linalg.cholesky(row_precision).T
        right[:-1] -= from_next
        return self._solve(start, right.take(self.cells), model, row_precision, iterations)

    def _solve(
        self, start: Array, right: Array | float, model: Autoregression, row_precision: Array, iterations: int
    ) -> Array:
        gap_count = len(self.cells)
        if not gap_count:
            return start
        precision = model["precision"]
        coupling, via_next = coupling_matrices(model)
        # In units of each gap's own standard deviation, one tolerance suits every column and float32 is enough.
        diagonal = np.where(
            self.has_previous, precision.diagonal()[self.columns], row_precision.diagonal()[self.columns]
        )
        unit = (diagonal + self.has_next * via_next.diagonal()[self.columns]) ** -0.5

        weights = np.stack([precision + via_next, coupling, coupling.T, row_precision - precision, via_next])
        weights = weights[:, :, self.active]
        residual = unit * (right - self._gradient_function(weights)(start))
        gradient = self._gradient_function(weights[:, self.active].astype(np.float32))
        changes = np.zeros((self.row_count, len(self.active)), np.float32)

        def multiply(change: Array) -> Array:
            changes.ravel()[self.active_cells] = unit * change
            return unit * gradient(changes)

        # The preconditioner solves each column alone, which is tridiagonal. It carries a reading across a whole outage
        # in one iteration.
        off_diagonal = -coupling.diagonal()[self.columns[1:]] * unit[1:] * unit[:-1] * self.next_is_gap
        *factors, _ = lapack.dpttrf(np.ones(gap_count), off_diagonal if len(off_diagonal) else [0])
        shape = (gap_count, gap_count)
        system = LinearOperator(shape, multiply, dtype=float)
        preconditioner = LinearOperator(shape, lambda vector: lapack.dpttrs(*factors, vector)[0], dtype=float)
        change, _ = cg(system, residual, atol=_TOLERANCE * np.sqrt(gap_count), maxiter=iterations, M=preconditioner)
        solved = start.copy()
        solved.ravel()[self.cells] += unit * change
        return solved

    def _gradient_function(self, weights: Array) -> Callable[[Array], Array]:
        """Return a function that gives, for each gap, the gradient of the weighted sum of squared innovations.

        `weights` stacks five matrices: a cell's effect on its own row, on the next row and on the previous row, then
        the corrections to the first for a row that starts a run and for one that ends it.
        """
        width = len(self.active)
        neighbour_weights = weights[:3]
        start_correction = weights[3]
        end_correction = weights[4]
        products = np.empty((3, self.row_count, width), weights.dtype)
        cells_above = self.active_cells - width * self.has_previous
        cells_below = self.active_cells + width * self.has_next

        def gradient(values: Array) -> Array:
            on_own, on_next, on_previous = np.matmul(values, neighbour_weights, out=products)
            on_own[self.run_starts] += values[self.run_starts] @ start_correction
            on_own[self.run_ends] -= values[self.run_ends] @ end_correction
            from_previous = self.has_previous * on_next.take(cells_above)
            from_next = self.has_next * on_previous.take(cells_below)
            return on_own.take(self.active_cells) - (from_previous + from_next)

        return gradient


def coupling_matrices(model: Autoregression) -> tuple[Array, Array]:
    """Return the weights that a row's innovation puts on (previous row, row) and on (previous row, previous row)."""
    coupling = model["step"] @ model["precision"]
    return coupling, coupling @ model["step"].T


def fit_autoregression(
    filled: Array, errors: Array, missing: Flags, linked: Flags, row_precision: Array, cycles: int, noise: Array
) -> Autoregression | None:
    """Alternate between regressing and filling. Return None if the previous row predicts nothing.

    `filled` and `errors` are a fill without neighbours and one draw of its errors. The errors put back the variance
    that fills lack. `noise` is standard normal and is reused in every cycle, so that the cycles can converge.
    """
    if linked.sum() < _MIN_LINKED_ROWS:
        return None
    model, gain = _regress_on_previous(filled, errors, linked)
    if gain < CONVERGED:
        return None
    gaps = SeriesGaps(missing, linked)
    for _ in range(cycles - 1):
        filled = gaps.fill(filled, model, row_precision, _ITERATIONS_PER_CYCLE)
        errors = gaps.draw_errors(errors, noise, model, row_precision, _ITERATIONS_PER_CYCLE)
        last_gain = gain
        model, gain = _regress_on_previous(filled, errors, linked)
        if gain - last_gain < CONVERGED:
            break
    # Innovations on new rows are larger than those it was fitted to, and draws should show that.
    return Autoregression(step=model["step"], precision=model["precision"] / (1 + np.median(overfitting(missing))))


def _regress_on_previous(filled: Array, errors: Array, linked: Flags) -> tuple[Autoregression, float]:
    """Regress each row on the one before. Also return the gain: the mean fall in log variance to expect on new rows."""
    pairs = int(linked.sum())
    width = filled.shape[1]
    past = np.zeros((width, width))
    cross = np.zeros((width, width))
    present = np.zeros((width, width))
    for part in filled, errors:
        before = part[:-1][linked[1:]]
        after = part[linked]
        past += before.T @ before / pairs
        cross += before.T @ after / pairs
        present += after.T @ after / pairs

    def regularize(covariance: Array) -> Array:
        return covariance + np.diag(ridge(pairs, width) * covariance.diagonal() + _MIN_VARIANCE)

    def log_variance(covariance: Array) -> float:
        return float(np.linalg.slogdet(regularize(covariance)[:-1, :-1])[1]) / (width - 1)

    # Ridge regression that shrinks towards each sensor following its own last reading. Generalised cross-validation
    # chooses the penalty.
    own_step = np.diag((cross.diagonal() / np.maximum(past.diagonal(), 1e-12)).clip(-1, 1))
    eigenvalues, eigenvectors = np.linalg.eigh(past)
    unexplained = eigenvectors.T @ (cross - past @ own_step)
    trials = []
    for penalty in np.array(_PENALTIES) * width / pairs:
        step = own_step + eigenvectors @ (unexplained / (eigenvalues + penalty)[:, None])
        innovations = present - step.T @ cross - cross.T @ step + step.T @ past @ step
        degrees_of_freedom = 1 + (eigenvalues / (eigenvalues + penalty)).sum()
        score = log_variance(innovations) - 2 * np.log(max(1 - degrees_of_freedom / pairs, 1e-9))
        trials.append((score, step, innovations))
    score, step, innovations = min(trials, key=lambda trial: trial[0])
    return Autoregression(step=step, precision=np.linalg.inv(regularize(innovations))), log_variance(present) - score
