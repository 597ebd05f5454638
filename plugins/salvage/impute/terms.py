"""The terms of the regressions: standardised numbers and one-hot categories, in blocks of bounded width."""

from collections.abc import Iterator
from math import ceil
from typing import TypedDict

import numpy as np

from salvage.core.tables import Array, Flags
from salvage.errors import InputError
from salvage.impute.cells import Features

_MAX_TERMS = 50_000  # ordering the features takes time that grows with its square
_MAX_BLOCK_TERMS = 640  # work grows with its cube, so wider tables are split into blocks of related columns
_ROWS_PER_TERM = 10  # a split block has as many terms as its rows can support, within the next two limits
_MIN_SPLIT_TERMS = 64
_MAX_SPLIT_TERMS = 256
_ORDERING_STEPS = 1_000  # with more features than this, each step places several
_ORDERING_CELLS = 1 << 21  # a sample of this size shows which features are related
_MIN_ORDERING_ROWS = 200
_MIN_LEVEL_ROWS = 2  # a label seen once predicts nothing
_MAX_DEVIATIONS = 1e3  # a reading further from the mean than this would only upset the arithmetic
_NUMBER = 0
_OTHER_LABELS = -1


class Terms(TypedDict):
    """One entry for each term, sorted by feature. Stored imputers depend on these keys.

    A number is one term. A category has an indicator for each level but its mode, then one for all other labels.
    """

    feature: Array
    level: Array
    """The code of the level, or `_NUMBER`, or `_OTHER_LABELS`."""
    mean: Array
    scale: Array


def plan_blocks(values: Array, features: Features, random: np.random.Generator) -> list[Terms]:
    """Return the terms of each block. A feature is regressed only on the others in its block."""
    terms = _choose_terms(values, features)
    count = len(terms["level"])
    if count > _MAX_TERMS:
        raise InputError(
            f"the regressions take up to {_MAX_TERMS:,} numbers and category levels, but this table has "
            f"{count:,}; fit on fewer columns, or use mean, previous or interpolate"
        )
    if count > _MAX_BLOCK_TERMS:
        return _split(values, terms, random)
    return [terms] if count else []


def design_matrix(values: Array, rows: Array, terms: Terms) -> tuple[Array, Flags]:
    """Return the terms of these rows followed by a constant 1, with 0 in the gaps. Also return where the gaps are.

    A label that has no term tells as little as a gap, so it becomes one.
    """
    raw = values.T[np.ix_(terms["feature"], rows)].T  # along the columns, which is how `values` lies in memory
    for indicators in _category_slices(terms):
        codes = raw[:, indicators.start, None]
        levels = terms["level"][indicators]
        other = _OTHER_LABELS if _OTHER_LABELS in levels else np.nan
        codes = np.where(codes > max(0, levels.max()), other, codes)
        raw[:, indicators] = np.where(np.isnan(codes), np.nan, codes == levels)
    raw -= terms["mean"]
    raw /= terms["scale"]
    design = np.ones((len(raw), raw.shape[1] + 1))
    raw.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS, out=design[:, :-1])
    missing = np.isnan(design)
    np.putmask(design, missing, 0)
    return design, missing


def feature_values(design: Array, terms: Terms) -> tuple[Array, Array]:
    """Undo `design_matrix`. Return the features' positions and their values; a category takes its likeliest level."""
    raw = design[:, :-1] * terms["scale"] + terms["mean"]
    for indicators in _category_slices(terms):
        mode_probability = 1 - raw[:, indicators].sum(axis=1)
        level_probabilities = raw[:, indicators][:, terms["level"][indicators] != _OTHER_LABELS]
        raw[:, indicators.start] = np.column_stack([mode_probability, level_probabilities]).argmax(axis=1)
    features, first_terms = np.unique(terms["feature"], return_index=True)
    return features, raw[:, first_terms]


def _category_slices(terms: Terms) -> Iterator[slice]:
    for feature in np.unique(terms["feature"][terms["level"] != _NUMBER]):
        yield slice(*np.searchsorted(terms["feature"], [feature, feature + 1]))


def _choose_terms(values: Array, features: Features) -> Terms:
    """Leave out what a regression cannot use: constants, and text whose labels hardly repeat."""
    chosen = []
    for feature, levels in enumerate(features["levels"]):
        column = values[:, feature]
        seen = column[~np.isnan(column)]
        if levels:
            for level, share in _level_shares(seen, len(levels)):
                chosen.append((feature, level, share, np.sqrt(share * (1 - share))))
        elif len(seen) and seen.min() < seen.max():
            scale = seen.std()
            if scale > 0:  # the square of a tiny difference can round to 0
                chosen.append((feature, _NUMBER, seen.mean(), scale))
    table = np.reshape(chosen, (-1, 4))
    return Terms(
        feature=table[:, 0].astype(int),
        level=table[:, 1].astype(int),
        mean=table[:, 2].copy(),
        scale=table[:, 3].copy(),
    )


def _level_shares(codes: Array, level_count: int) -> list[tuple[int, float]]:
    """Return each level that gets a term, with its share of the cells. None does unless they cover most cells."""
    counts = np.bincount(codes[codes < level_count].astype(int), minlength=1)
    first_rare = np.append(counts < _MIN_LEVEL_ROWS, True).argmax()
    counts = counts[:first_rare]
    if 2 * counts.sum() <= len(codes):
        return []
    shares = list(enumerate(counts[1:] / len(codes), start=1))
    shares.append((_OTHER_LABELS, 1 - counts.sum() / len(codes)))
    return [(level, share) for level, share in shares if share]


def _split(values: Array, terms: Terms, random: np.random.Generator) -> list[Terms]:
    """Order the features so that related ones lie together, and cut that order into blocks of equal width."""
    term_count = len(terms["feature"])
    rows = random.permutation(len(values))[: max(_MIN_ORDERING_ROWS, _ORDERING_CELLS // term_count)]
    design, _ = design_matrix(values, rows, terms)
    _, first_terms, feature_of_term, term_counts = np.unique(
        terms["feature"], return_index=True, return_inverse=True, return_counts=True
    )
    order = _order_by_correlation(design[:, :-1].astype(np.float32), first_terms, feature_of_term)
    block_count = ceil(term_count / np.clip(len(values) // _ROWS_PER_TERM, _MIN_SPLIT_TERMS, _MAX_SPLIT_TERMS))
    block_of_feature = np.empty(len(order), int)
    block_of_feature[order] = (term_counts[order].cumsum() - 1) * block_count // term_count
    return [_select(terms, block_of_feature[feature_of_term] == block) for block in np.unique(block_of_feature)]


def _order_by_correlation(design: Array, first_terms: Array, feature_of_term: Array) -> Array:
    """Order features as Prim's algorithm does: next comes the one most correlated with any that is already placed."""
    best_correlation = np.zeros(len(feature_of_term), np.float32)
    placed = np.zeros(len(first_terms), bool)
    per_step = ceil(len(first_terms) / _ORDERING_STEPS)
    order = []
    while not placed.all():
        remaining = np.flatnonzero(~placed)
        strength = np.maximum.reduceat(best_correlation, first_terms)[remaining]
        chosen = remaining[np.argpartition(-strength, min(per_step, len(remaining)) - 1)[:per_step]]
        order.append(chosen)
        placed[chosen] = True
        correlation = np.abs(design[:, np.isin(feature_of_term, chosen)].T @ design)
        best_correlation = np.maximum(best_correlation, correlation.max(axis=0))
    return np.concatenate(order)


def _select(terms: Terms, chosen: Flags) -> Terms:
    return Terms(
        feature=terms["feature"][chosen],
        level=terms["level"][chosen],
        mean=terms["mean"][chosen],
        scale=terms["scale"][chosen],
    )
