"""Fitting the regressions of each block of terms, and predicting gaps with them."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from math import ceil
from typing import TypedDict

import numpy as np

from salvage.core.tables import Array, Flags
from salvage.impute.autoregression import Autoregression, SeriesGaps, fit_autoregression
from salvage.impute.gaussian import RowGaps, fit_moments
from salvage.impute.kalman import KalmanFilter
from salvage.impute.sampling import SAMPLE_CELLS
from salvage.impute.terms import Terms, design_matrix, feature_values

_STRETCH_ROWS = 128  # thinning keeps this many consecutive rows together, so that most keep their neighbours
_THREADS = 2  # each holds several copies of its block's sample
_CHUNK_CELLS = 1 << 20  # bounds the memory for filling
_CHUNK_OVERLAP = 64  # rows that a chunk sees on either side of its own


class Block(TypedDict):
    """Stored imputers depend on these keys."""

    terms: Terms
    moments: Array
    precision: Array
    chain: Autoregression | None
    """None where the previous row predicts nothing, or the rows have no times."""


def fit_blocks(
    values: Array, linked: Flags, block_terms: list[Terms], cycles: int, random: np.random.Generator
) -> list[Block]:
    def moments_of(terms: Terms) -> Array:
        return fit_moments(*design_matrix(values, _fitted_rows(values, terms), terms), cycles)

    # The moments take most of the time and draw no random numbers, so several blocks' can be fitted side by side.
    with ThreadPoolExecutor(_THREADS) as pool:
        all_moments = list((pool.map if len(block_terms) > 1 else map)(moments_of, block_terms))
    pairs = zip(block_terms, all_moments, strict=True)
    return [_block(values, linked, terms, moments, cycles, random) for terms, moments in pairs]


def _fitted_rows(values: Array, terms: Terms) -> Array:
    """Categories make a block wider than the table that the sample was sized for, so thin it again."""
    stride = ceil(len(values) * len(terms["level"]) / SAMPLE_CELLS)
    return np.flatnonzero(np.arange(len(values)) // _STRETCH_ROWS % stride == 0)


def _block(
    values: Array, linked: Flags, terms: Terms, moments: Array, cycles: int, random: np.random.Generator
) -> Block:
    rows = _fitted_rows(values, terms)
    linked = linked[rows] & (np.diff(rows, prepend=-1) == 1)
    precision = np.linalg.inv(moments)
    autoregression = None
    if linked.any():
        design, missing = design_matrix(values, rows, terms)
        gaps = RowGaps(missing)
        filled = gaps.fill(design, moments, precision)
        errors = gaps.draw_errors(moments, precision, random)
        noise = random.standard_normal(design.shape)
        autoregression = fit_autoregression(filled, errors, missing, linked, precision, cycles, noise)
    return Block(terms=terms, moments=moments, precision=precision, chain=autoregression)


def predict(
    values: Array, linked: Flags, blocks: list[Block], *, causal: bool, random: np.random.Generator | None = None
) -> Array:
    """Return expected values for the gaps, or one draw if `random` is given.

    Features that are in no block get NaN. The result's other cells mean nothing.
    """
    predicted = np.full_like(values, np.nan)
    missing = np.isnan(values)
    for block in blocks:
        incomplete = np.asarray(missing[:, np.unique(block["terms"]["feature"])].any(axis=1))
        if not incomplete.any():
            continue
        if block["chain"] is None or not linked.any():
            chunks = _from_own_row(values, incomplete, block, random)
        elif causal:
            chunks = _from_earlier_rows(values, linked, block, block["chain"], random)
        else:
            chunks = _from_both_sides(values, incomplete, linked, block, block["chain"], random)
        for rows, filled in chunks:
            features, fills = feature_values(filled, block["terms"])
            predicted.T[np.ix_(features, rows)] = fills.T
    return predicted


def _chunks(rows: Array, block: Block) -> Iterator[Array]:
    size = _CHUNK_CELLS // len(block["moments"])
    for start in range(0, len(rows), size):
        yield rows[start : start + size]


def _fill_rows(design: Array, missing: Flags, block: Block, random: np.random.Generator | None) -> Array:
    gaps = RowGaps(missing)
    filled = gaps.fill(design, block["moments"], block["precision"])
    if random is not None:
        filled += gaps.draw_errors(block["moments"], block["precision"], random)
    return filled


def _from_own_row(
    values: Array, incomplete: Flags, block: Block, random: np.random.Generator | None
) -> Iterator[tuple[Array, Array]]:
    for rows in _chunks(np.flatnonzero(incomplete), block):
        design, missing = design_matrix(values, rows, block["terms"])
        yield rows, _fill_rows(design, missing, block, random)


def _from_earlier_rows(
    values: Array, linked: Flags, block: Block, model: Autoregression, random: np.random.Generator | None
) -> Iterator[tuple[Array, Array]]:
    kalman = KalmanFilter(model, block["precision"])
    for rows in _chunks(np.arange(len(values)), block):
        design, missing = design_matrix(values, rows, block["terms"])
        noise = None if random is None else random.standard_normal(design.shape)
        filled, skipped = kalman.fill(design, missing, linked[rows], noise)
        if skipped.any():
            filled[skipped] = _fill_rows(design[skipped], missing[skipped], block, random)
        yield rows, filled


def _from_both_sides(
    values: Array,
    incomplete: Flags,
    linked: Flags,
    block: Block,
    model: Autoregression,
    random: np.random.Generator | None,
) -> Iterator[tuple[Array, Array]]:
    for rows in _chunks(np.arange(len(values)), block):
        if not incomplete[rows].any():
            continue
        window = np.arange(max(0, rows[0] - _CHUNK_OVERLAP), min(len(values), rows[-1] + 1 + _CHUNK_OVERLAP))
        design, missing = design_matrix(values, window, block["terms"])
        gaps = SeriesGaps(missing, np.append(False, linked[window[1:]]))
        filled = gaps.fill(_fill_rows(design, missing, block, None), model, block["precision"])
        if random is not None:
            noise = random.standard_normal(design.shape)
            filled += gaps.draw_errors(np.zeros(design.shape), noise, model, block["precision"])
        first = rows[0] - window[0]
        yield rows, filled[first : first + len(rows)]
