"""Fitting the coefficients and penalties of the `semidefinite` relaxation, by the mixing method.

Each item's x becomes a short vector, and so does each residual. The number 1 is the first unit vector, so that
`x * (1 - x) = 0` is a sphere. One item after another, the vector moves on its sphere to raise the sum of squared
residuals, and the coefficients move to lower it. A penalty is the force that holds a vector on its sphere.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from salvage.core.jit import helper, kernel
from salvage.core.tables import Floats, Integers

GAP_WORK = 14
"""The work of one gap in one sweep."""

_ITEM_WORK = 200

_DIMENSIONS = 64
_STEP = 0.05  # the share of the way to its best value that a coefficient moves in a sweep, at first
_SETTLING_SHARE = 0.35  # of the sweeps: in the last ones only the vectors move, so that the penalties fit them
_NOISE = 0.02  # added before each fit: vectors that have fallen into a few dimensions are slow to leave them
_DAMPING = 0.02  # keeps the coefficients of an item that is hardly taken from growing without end
_STIFFNESS = 5  # how hard the vectors are pulled towards the goal's weight
_PRICE_STEP = 0.3
_FIXED_POINT = 2.0**20
_TINY = 1e-30  # forces are divided by their length


class Mixing(NamedTuple):
    """The gaps of some items in the distinct patterns of rows, and the state of the fit."""

    weight: Floats
    pattern_rows: Floats
    first_gap: NDArray[np.uint32]
    """Where each item starts in `gap_pattern` and `coefficient`."""
    gap_pattern: NDArray[np.uint32]
    coefficient: NDArray[np.float32]
    vector: NDArray[np.float32]
    """By item, as is the next."""
    penalty: Floats
    residual: NDArray[np.float32]
    """By pattern."""
    excess_weight: Floats
    """The weighted sum of the vectors, minus the goal."""
    price: Floats
    """The Lagrange multiplier of `excess_weight`."""
    pull: NDArray[np.float32]
    """The force on the vector being moved, and then its change."""

    @classmethod
    def start(cls, weight: Floats, pattern_rows: Floats, gap_item: Integers, gap_pattern: Integers) -> Self:
        """The gaps are in order of item. The vectors start at the centre of their sphere."""
        vector = np.zeros((len(weight), _DIMENSIONS), np.float32)
        vector[:, 0] = 0.5
        return cls(
            weight=weight,
            pattern_rows=pattern_rows,
            first_gap=np.searchsorted(gap_item, np.arange(len(weight) + 1)).astype(np.uint32),
            gap_pattern=gap_pattern.astype(np.uint32),
            coefficient=(1 / np.bincount(gap_pattern)[gap_pattern]).astype(np.float32),
            vector=vector,
            penalty=np.zeros(len(weight)),
            residual=np.zeros((len(pattern_rows), _DIMENSIONS), np.float32),
            excess_weight=np.zeros(_DIMENSIONS),
            price=np.zeros(_DIMENSIONS),
            pull=np.zeros(_DIMENSIONS, np.float32),
        )

    def coefficients(self) -> sparse.csr_array:
        """Return the matrix of items by patterns."""
        shape = (len(self.weight), len(self.pattern_rows))
        return sparse.csr_array((self.coefficient, self.gap_pattern, self.first_gap), shape)

    def sweep_work(self) -> int:
        return GAP_WORK * len(self.gap_pattern) + _ITEM_WORK * len(self.weight)

    def fit(self, goal_weight: float, sweeps: int, random: np.random.Generator) -> float:
        """Go on from the present state, for items that weigh this much. Return the sum of squared residuals."""
        radius = self.vector + _NOISE * (random.random(self.vector.shape, np.float32) - 0.5)
        radius[:, 0] -= 0.5
        self.vector[:] = radius / (2 * np.linalg.norm(radius, axis=1, keepdims=True))
        self.vector[:, 0] += 0.5
        self.residual[:] = -(self.coefficients().T @ self.vector)
        self.residual[:, 0] += 1
        self.excess_weight[:] = (self.weight[:, None] * self.vector).sum(axis=0)
        self.excess_weight[0] -= goal_weight
        stiffness = _STIFFNESS * self.pattern_rows.sum() / self.weight.sum() ** 2
        until_settling = np.linspace(1, 0, sweeps) - _SETTLING_SHARE
        _sweep(self, stiffness, _STEP * np.clip(2.5 * until_settling, 0, 1))
        return float((self.pattern_rows[:, None] * self.residual * self.residual).sum())


@kernel
def _sweep(mixing: Mixing, stiffness: float, steps: Floats) -> None:
    for step in steps:
        for item in range(len(mixing.weight)):
            _move_vector(mixing, item, stiffness)
            _move_coefficients(mixing, item, step)
        for axis in range(len(mixing.price)):
            mixing.price[axis] -= _PRICE_STEP * stiffness * mixing.excess_weight[axis]


@helper
def _move_vector(mixing: Mixing, item: int, stiffness: float) -> None:
    """Put a vector where it raises the sum most, given all others."""
    vector = mixing.vector[item]
    weight = mixing.weight[item]
    pull = mixing.pull
    curvature = -stiffness * weight**2
    for axis in range(len(pull)):
        pull[axis] = weight * (mixing.price[axis] - stiffness * mixing.excess_weight[axis])
    for gap in range(mixing.first_gap[item], mixing.first_gap[item + 1]):
        residual = mixing.residual[mixing.gap_pattern[gap]]
        force = np.float32(mixing.pattern_rows[mixing.gap_pattern[gap]] * mixing.coefficient[gap])
        curvature += force * mixing.coefficient[gap]
        for axis in range(len(pull)):
            pull[axis] -= force * residual[axis]
    pull[0] += curvature / 2
    squared_length = _TINY
    for axis in range(len(pull)):
        pull[axis] -= curvature * vector[axis]
        squared_length += np.float64(pull[axis]) ** 2
    length = np.sqrt(squared_length)
    mixing.penalty[item] = 2 * length + curvature
    for axis in range(len(pull)):
        moved = np.float32(pull[axis] * (0.5 / length) + 0.5 * (axis == 0))
        pull[axis] = moved - vector[axis]
        vector[axis] = moved
        mixing.excess_weight[axis] += weight * pull[axis]


@helper
def _move_coefficients(mixing: Mixing, item: int, step: float) -> None:
    """Bring the residuals up to date with an item's vector, and move its coefficients to shorten them."""
    vector = mixing.vector[item]
    change = mixing.pull
    rate = np.float32(step / (vector[0] + _DAMPING) / _FIXED_POINT)
    for gap in range(mixing.first_gap[item], mixing.first_gap[item + 1]):
        residual = mixing.residual[mixing.gap_pattern[gap]]
        coefficient = mixing.coefficient[gap]
        # Vector instructions may add whole numbers in any order, and every processor still gets the same sum.
        product = np.int32(0)
        for axis in range(len(vector)):
            residual[axis] -= coefficient * change[axis]
            product = np.int32(product + np.int32(residual[axis] * vector[axis] * np.float32(_FIXED_POINT)))
        if step > 0:
            shift = rate * np.float32(product)
            mixing.coefficient[gap] += shift
            for axis in range(len(vector)):
                residual[axis] -= shift * vector[axis]
