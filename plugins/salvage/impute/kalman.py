"""Filling each row from its own cells and earlier rows only: a Kalman filter over the autoregression.

Observed cells are exact, so the filter's state is just the gaps of the last row. It is kept in information form, as a
linear system whose solution is their expected values. For each new row, the system is extended with that row's gaps,
and the previous row's gaps are eliminated from it.
"""

import numpy as np

from salvage.core.jit import helper, kernel_unless_small
from salvage.core.tables import Array, Flags
from salvage.impute.autoregression import Autoregression, coupling_matrices

MAX_GAPS = 96
"""In one row. Work grows with the cube of this, and is about a millisecond here."""


class KalmanFilter:
    """Fills consecutive chunks of a design matrix. Where the chunks are cut does not change the fills."""

    def __init__(self, model: Autoregression, row_precision: Array) -> None:
        self._step = model["step"]
        self._weights = np.stack([model["precision"], *coupling_matrices(model), row_precision])
        self._last_row = np.zeros(len(row_precision))
        self._last_row_fits = False
        self._state = np.zeros((MAX_GAPS, MAX_GAPS + 1))
        self._state_columns = np.zeros(MAX_GAPS, np.int64)
        self._state_size = 0

    def fill(self, design: Array, missing: Flags, linked: Flags, noise: Array | None = None) -> tuple[Array, Flags]:
        """Return the filled rows, and which rows had too many gaps and are left as they were.

        With standard normal `noise`, the fills are random draws instead of expected values.
        """
        fits = np.count_nonzero(missing, axis=1) <= MAX_GAPS
        linked = linked & fits & np.append(self._last_row_fits, fits[:-1])
        precision, coupling, _, row_precision = self._weights
        innovations = design - np.vstack([self._last_row, design[:-1]]) @ self._step
        own_right = -innovations @ precision
        own_right[~linked] = -design[~linked] @ row_precision
        previous_right = innovations @ coupling.T

        filled = design.copy()
        self._state_size = _filter_rows(
            np.ascontiguousarray(missing & fits[:, None]),
            linked,
            own_right,
            previous_right,
            np.zeros(design.shape) if noise is None else noise,
            self._weights,
            self._state,
            self._state_columns,
            self._state_size,
            np.zeros((2 * MAX_GAPS, 2 * MAX_GAPS + 1)),
            np.zeros(MAX_GAPS, np.int64),
            filled,
        )
        self._last_row = design[-1]
        self._last_row_fits = bool(fits[-1])
        return filled, ~fits


def _filter_work(missing: Flags, *_: object) -> float:
    return missing.size + 4 * float(np.sum((np.count_nonzero(missing, axis=1) + 1.0) ** 3))


@kernel_unless_small(_filter_work)
def _filter_rows(
    missing: Flags,
    linked: Flags,
    own_right: Array,
    previous_right: Array,
    noise: Array,
    weights: Array,
    state: Array,
    state_columns: Array,
    state_size: int,
    system: Array,
    columns: Array,
    filled: Array,
) -> int:
    """Write each row's fills into `filled`, update the state, and return its new size.

    `state` and `system` are symmetric, so only their upper triangles are used, with the right-hand side as one more
    column. `system` and `columns` are scratch space.
    """
    coupling = weights[1]
    via_next = weights[2]
    for row in range(len(missing)):
        new = 0
        for column in range(missing.shape[1]):
            if missing[row, column]:
                columns[new] = column
                new += 1
        old = state_size if linked[row] and new > 0 else 0
        size = old + new

        for i in range(old):
            for j in range(i, old):
                system[i, j] = state[i, j] + via_next[state_columns[i], state_columns[j]]
            for j in range(new):
                system[i, old + j] = -coupling[state_columns[i], columns[j]]
            system[i, size] = state[i, old] + previous_right[row, state_columns[i]]
        precision = weights[0] if linked[row] else weights[3]
        for i in range(new):
            for j in range(i, new):
                system[old + i, old + j] = precision[columns[i], columns[j]]
            system[old + i, size] = own_right[row, columns[i]]

        _eliminate(system, 0, old, size)
        for i in range(new):
            state_columns[i] = columns[i]
            for j in range(i, new + 1):
                state[i, j] = system[old + i, old + j]
        state_size = new

        _eliminate(system, old, size, size)
        for i in range(new - 1, -1, -1):
            pivot = system[old + i, old + i]
            total = system[old + i, size] + np.sqrt(pivot) * noise[row, columns[i]]
            for j in range(i + 1, new):
                total -= system[old + i, old + j] * filled[row, columns[j]]
            filled[row, columns[i]] = total / pivot
    return state_size


@helper
def _eliminate(system: Array, start: int, stop: int, size: int) -> None:
    """Remove the unknowns from `start` to `stop` from the equations below them, by Gaussian elimination."""
    for pivot in range(start, stop):
        for row in range(pivot + 1, size):
            factor = system[pivot, row] / system[pivot, pivot]
            # Looping over slices from 0 lets the compiler vectorise.
            source = system[pivot, row : size + 1]
            target = system[row, row : size + 1]
            for column in range(len(target)):
                target[column] -= factor * source[column]
