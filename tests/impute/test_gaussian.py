"""The fast solvers against the textbook formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from salvage.impute.autoregression import Autoregression, SeriesGaps
from salvage.impute.gaussian import RowGaps, fit_moments


def covariance(random, width):
    return np.cov(random.normal(size=(width, 4 * width)))


@given(st.integers(0, 10_000), st.floats(0, 1))
def test_a_fill_is_the_conditional_mean(seed, share):
    random = np.random.default_rng(seed)
    moments, missing = covariance(random, 5), random.random((60, 5)) < share
    values = random.normal(size=(60, 5)) * ~missing
    filled = RowGaps(missing).fill(values, moments, np.linalg.inv(moments))
    for row, seen, result in zip(values, ~missing, filled, strict=True):
        assert result == pytest.approx(moments[:, seen] @ np.linalg.solve(moments[np.ix_(seen, seen)], row[seen]))


def test_moments_are_recovered_where_gaps_depend_on_another_column():
    true = np.array([[1, 0.8, 0.5, 0], [0.8, 1, 0.4, 0], [0.5, 0.4, 1, 0], [0, 0, 0, 1]])
    random = np.random.default_rng(0)
    values = np.column_stack([random.multivariate_normal([0, 0, 0], true[:3, :3], 20_000), np.ones(20_000)])
    missing = np.zeros(values.shape, bool)
    missing[:, 1], missing[:, 2] = values[:, 0] > 0.8, random.random(20_000) < 0.5
    assert fit_moments(values * ~missing, missing, 10) == pytest.approx(true, abs=0.04)


@given(st.integers(0, 10_000))
def test_a_chained_fill_is_the_conditional_mean_of_the_whole_series(seed):
    random = np.random.default_rng(seed)
    missing, linked = random.random((8, 3)) < 0.4, np.append(False, random.random(7) < 0.7)
    values, step = random.normal(size=(8, 3)) * ~missing, 0.5 * random.normal(size=(3, 3))
    precision, alone = covariance(random, 3), covariance(random, 3)
    surprises = np.eye(24) - np.kron(np.diag(linked[1:], -1), step.T)
    whole = surprises.T @ (np.kron(np.diag(linked), precision) + np.kron(np.diag(~linked), alone)) @ surprises
    gaps = missing.ravel()
    expected = -np.linalg.solve(whole[np.ix_(gaps, gaps)], whole[gaps] @ values.ravel())
    filled = SeriesGaps(missing, linked).fill(values, Autoregression(step=step, precision=precision), alone)
    assert filled[missing] == pytest.approx(expected, abs=0.01)
