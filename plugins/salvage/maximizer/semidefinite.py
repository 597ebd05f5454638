"""The semidefinite relaxation (Lovász's theta), for masks where the linear one is loose and branching is hopeless.

Let x be 1 for the items taken and 0 for the others, and give each gap any coefficient. A row's residual is 1 minus the
coefficients of its gaps in the taken items. It is 1 if the row survives, so the squared residuals sum to at least the
surviving rows. Adding `penalty * x * (1 - x)` for each item changes nothing, and large penalties make the sum concave.
Its maximum over all real x of a given weight is then a bound, which one Cholesky factorization both checks and finds.

`mixing` fits the coefficients and penalties. However well or badly it does so, the bound is valid.
"""

from contextlib import suppress

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from salvage.core.mask import unpack
from salvage.core.tables import Floats, Integers
from salvage.maximizer.merged_rows import take_rows
from salvage.maximizer.mixing import GAP_WORK, Mixing
from salvage.maximizer.problem import ROUNDING
from salvage.maximizer.solver import Solver

_MIN_ITEMS = 3
_MAX_CELLS = 10**8  # the mask is unpacked to a byte a cell to list its gaps
_MAX_SIDE = 4000  # the check holds a square matrix of the items or of the rows, whichever are fewer
_MAX_GAPS = 10**6
_MIN_GAPS_PER_BIT = 3  # a thinner sample of the gaps bounds nothing

_PLANNED_SWEEPS = 400  # as many gaps are sampled as leave work for these
_MAX_SWEEPS = 400  # for one goal
_ROUGH_SWEEPS = 40
_ROUGH_GAP = 0.2  # a long fit for each goal gains a few per cent, which is little beside a gap this wide
_OVERDRAFT = 1.5  # the allowance is for the sweeps, and each goal's factorization comes on top

_MIN_PENALTY = 0.002  # times the mean, since coefficients are divided by penalties
_EIGENVALUE_TOLERANCE = 1e-3
_MARGINS = (1.003, 1.05, 1.5)  # times the least penalties that seem to make the sum concave, until they do
_RELATIVE_ROUNDING = 1e-7  # of the summed terms: far above the error of the factorization

_CUBES_PER_WORK = 120  # of the matrix's side, in a factorization


def narrow_gaps(solver: Solver, goals: Integers, allowance: float, random: np.random.Generator) -> None:
    """Tighten the bounds at and around these ascending goals, unless the mask is too large for this much work."""
    if not len(goals):
        return
    problem = solver.problem
    # A sub-set with a sparser item than these beats none of the goals' incumbents.
    is_useful = (solver.item_rows > solver.goal_rows[goals].min()) & (problem.weight > 0)
    items = np.flatnonzero(is_useful[1:]) + 1
    max_gaps = min(allowance / _PLANNED_SWEEPS / GAP_WORK, _MAX_GAPS)
    bits = 64 * len(problem.multiplicity)
    max_side = min((allowance * _CUBES_PER_WORK) ** (1 / 3), _MAX_SIDE)
    is_small = min(len(items), bits) <= max_side and len(items) * bits <= _MAX_CELLS
    if not is_small or len(items) < _MIN_ITEMS or max_gaps < _MIN_GAPS_PER_BIT * bits:
        return

    deadline = problem.work[0] + _OVERDRAFT * allowance
    relaxation = Semidefinite(solver, items, max_gaps, random)
    sweeps = int(np.clip(allowance / len(goals) / relaxation.sweep_work, _ROUGH_SWEEPS, _MAX_SWEEPS))
    middle = goals[len(goals) // 2]
    if relaxation.fit(solver.goal_weight[middle], _ROUGH_SWEEPS) > (1 + _ROUGH_GAP) * solver.goal_rows[middle]:
        goals = np.array([middle])
        sweeps = _ROUGH_SWEEPS
    for goal in goals:
        if problem.work[0] < deadline:
            relaxation.fit(solver.goal_weight[goal], sweeps)
            solver.tighten(relaxation.bound(solver.goal_weight))


class Semidefinite:
    """The relaxation of choosing among some items. It knows no quotas, so its bounds hold with them too."""

    def __init__(self, solver: Solver, items: Integers, max_gaps: float, random: np.random.Generator) -> None:
        self.problem = solver.problem
        self.random = random
        self.total_weight = self.problem.weight[items].sum()
        self.weight = self.problem.weight[items] / self.total_weight
        self.most_rows = solver.item_rows[0]
        is_left_out = self.problem.weight > 0
        is_left_out[[0, *items]] = False
        self.rows_with_other_items = solver.item_rows[is_left_out].max(initial=0)
        observed = self.problem.observed[np.append(0, items)]
        examples, self.pattern_rows = solver.merged.distinct_patterns(observed, observed[0])
        is_gap = unpack(~take_rows(observed[1:], examples), len(examples))
        gap_item, gap_pattern = np.divmod(np.flatnonzero(is_gap), len(examples))
        shares = _sampled_shares(np.bincount(gap_item, minlength=len(items)), self.weight, max_gaps)
        is_used = random.random(len(gap_item)) < shares[gap_item]
        self.mixing = Mixing.start(self.weight, self.pattern_rows, gap_item[is_used], gap_pattern[is_used])
        self.problem.work[0] += is_gap.size + 20 * len(gap_item)
        self.sweep_work = self.mixing.sweep_work()

    def fit(self, goal_weight: float, sweeps: int) -> float:
        """Go on fitting, for sub-sets of this weight. Return an estimate of their bound."""
        self.problem.work[0] += sweeps * self.sweep_work
        return self.mixing.fit(float(self._share(goal_weight)), sweeps, self.random)

    def bound(self, goal_weight: Floats) -> Integers:
        """Return the most rows of any sub-set that reaches each goal.

        It is a parabola in the weight, and is tightest near the weight of the last fit.
        """
        coefficients = self.mixing.coefficients().astype(float)
        penalty = np.maximum(self.mixing.penalty, 0)
        penalty += _MIN_PENALTY * (penalty.mean() or 1)
        if np.isfinite(penalty).all() and np.isfinite(coefficients.data).all():
            penalty *= _PenalizedSum(coefficients, self.pattern_rows, self.weight, penalty).curvature()
            for margin in _MARGINS:
                self.problem.work[0] += min(coefficients.shape) ** 3 // _CUBES_PER_WORK + 300 * coefficients.nnz
                penalized = _PenalizedSum(coefficients, self.pattern_rows, self.weight, margin * penalty)
                with suppress(linalg.LinAlgError):
                    rows = np.fmin(penalized.maximum(self._share(goal_weight)), self.most_rows)
                    return np.maximum(rows, self.rows_with_other_items).astype(np.int64)
        return np.full(len(goal_weight), self.most_rows)

    def _share(self, goal_weight: Floats | float) -> Floats:
        """Return the share of the items' weight that a sub-set needs, beside the required columns.

        A heavier sub-set counts as one of exactly this weight, since the sum is a bound for x between 0 and 1 too.
        """
        return np.clip((np.asarray(goal_weight) - self.problem.weight[0]) / self.total_weight, 0, 1)


def _sampled_shares(gaps: Integers, weight: Floats, max_gaps: float) -> Floats:
    """Return the share of each item's gaps to use, so that none has more than some number for its weight.

    A few of its gaps are enough to show that an item with very many is dear. The others get a coefficient of 0.
    """
    density = np.maximum(gaps, 1) / weight
    order = np.argsort(density, kind="stable")
    denser_weight = weight.sum() - weight[order].cumsum()
    gaps_up_to = gaps[order].cumsum() + density[order] * denser_weight
    max_density = np.interp(max_gaps, np.append(0, gaps_up_to), np.append(0, density[order]))
    return np.minimum(1, max_density / density)


class _PenalizedSum:
    """The squared residuals plus the penalties, as a function of t, where x = 1/2 + t / sqrt(penalty).

    It is then `sum(penalty) / 4 - |t|² + |middle - matrix' t|²`. The weight fixes the part of t along `normal`.
    """

    def __init__(self, coefficients: sparse.csr_array, pattern_rows: Floats, weight: Floats, penalty: Floats) -> None:
        root_rows = np.sqrt(pattern_rows)
        scale = 1 / np.sqrt(penalty)
        self.constant = penalty.sum() / 4
        self.middle = root_rows * (1 - coefficients.sum(axis=0) / 2)
        self.matrix = sparse.diags_array(scale) @ coefficients @ sparse.diags_array(root_rows)
        self.middle_weight = weight.sum() / 2
        self.normal_length = np.linalg.norm(weight * scale)
        self.normal = weight * scale / self.normal_length

    def curvature(self) -> float:
        """Estimate the factor by which the penalties must grow, or may shrink, for the sum to be just concave."""
        size = len(self.normal)
        transposed = self.matrix.T
        gram = LinearOperator((size, size), lambda t: self._across(self.matrix @ (transposed @ self._across(t))))
        start = np.random.default_rng(0).normal(size=size)
        try:
            (largest,) = eigsh(gram, k=1, v0=start, tol=_EIGENVALUE_TOLERANCE, return_eigenvectors=False)
        except ArpackError:
            return 1
        return max(float(largest), _EIGENVALUE_TOLERANCE)

    def maximum(self, weight: Floats) -> Floats:
        """Return the maximum at each weight. Raise `LinAlgError` if the sum is not concave.

        Let e be the residuals when t lies along `normal`, and C the matrix without that direction. The rest of t can
        raise |e|² - |t|² to e'(I - C'C)⁻¹e.
        """
        matrix = self.matrix
        along = matrix.T @ self.normal
        residuals = np.column_stack([self.middle, -along])  # e is the first, plus `distance` times the second
        if len(along) <= len(self.normal):
            form = _inverse_form(matrix.T @ matrix, along, along / 2, residuals)
        else:  # the same through the smaller matrix CC', by the Woodbury identity
            cross = matrix @ along - self.normal * (along @ along) / 2
            form = _inverse_form(matrix @ matrix.T, self.normal, cross, self._across(matrix @ residuals))
            form += residuals.T @ residuals
        distance = (weight - self.middle_weight) / self.normal_length
        terms = [self.constant + form[0, 0], 2 * form[0, 1] * distance, form[1, 1] * distance**2, -(distance**2)]
        return np.asarray(sum(term + _RELATIVE_ROUNDING * abs(term) for term in terms) + ROUNDING)

    def _across(self, vectors: Floats) -> Floats:
        """Remove their part along `normal`."""
        return np.asarray(vectors - np.multiply.outer(self.normal, self.normal @ vectors))


def _inverse_form(gram: sparse.sparray, left: Floats, right: Floats, vectors: Floats) -> Floats:
    """Return V'(I - gram + left right' + right left')⁻¹V, or raise `LinAlgError` unless that is positive definite."""
    matrix = (-gram).toarray(order="F")
    matrix[np.diag_indices_from(matrix)] += 1
    matrix = linalg.blas.dsyr2(1, left, right, a=matrix, lower=True, overwrite_a=True)
    factor = linalg.cho_factor(matrix, lower=True, overwrite_a=True, check_finite=False)
    return np.asarray(vectors.T @ linalg.cho_solve(factor, vectors, check_finite=False))
