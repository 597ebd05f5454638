"""The regression model of a table: its features as standardised terms, in blocks of bounded width."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from salvage.core.tables import Flags
from salvage.errors import InputError
from salvage.impute.cells import Features
from salvage.impute.chain import Chain, ChainedGaps, learn_chain
from salvage.impute.gaussian import Gaps, learn_moments
from salvage.impute.patterns import Matrix
from salvage.impute.summary import SAMPLE_CELLS

_WIDEST = 640
"""Terms in one block. Work grows with its cube, so wider tables are split into blocks of related columns."""
_SPLIT_WIDTHS = 64, 256
_ROWS_PER_TERM = 10
"""Between those widths, a split block has as many terms as its rows can support."""
_ORDERING_STEPS = 1_000
_MOST_TERMS = 50_000
_STRETCH = 128
_CHUNK_CELLS = 1 << 20
_CHUNK_OVERLAP = 64
_MIN_LEVEL_ROWS = 2
_REST = -1
_FARTHEST = 1e3  # standard deviations; beyond this a reading would only upset the arithmetic


class Terms(TypedDict):
    """A number is one term. A category has adjoining indicators: one for each level but its mode, then the rest."""

    feature: Matrix
    level: Matrix
    """0 for a number; `_REST` for all of a category's rare and unseen labels together."""
    mean: Matrix
    scale: Matrix


class Block(TypedDict):
    terms: Terms
    moments: Matrix
    precision: Matrix
    chain: Chain | None


def lay_out(values: Matrix, features: Features, random: np.random.Generator) -> list[Terms]:
    """The terms of each block."""
    terms = _choose_terms(values, features)
    if (count := len(terms["level"])) > _MOST_TERMS:
        raise InputError(
            f"the regressions take up to {_MOST_TERMS:,} numbers and category levels, but this table has "
            f"{count:,}; fit on fewer columns, or use mean, previous or interpolate"
        )
    if count > _WIDEST:
        return _split(values, terms, random)
    return [terms] if count else []


def learn_blocks(
    values: Matrix, linked: Flags, layout: list[Terms], cycles: int, random: np.random.Generator
) -> list[Block]:
    blocks = []
    for terms in layout:
        # Categories make a block wider than the table that the sample was sized for, so thin it again.
        stride = -(-len(values) * len(terms["level"]) // SAMPLE_CELLS)
        rows = np.flatnonzero(np.arange(len(values)) // _STRETCH % stride == 0)
        design, missing = _design(values, rows, terms)
        follows = linked[rows] & (np.diff(rows, prepend=-1) == 1)
        moments = learn_moments(design, missing, cycles)
        precision, chain = np.linalg.inv(moments), None
        if follows.any():
            gaps = Gaps(missing)
            filled, deviation = gaps.fill(design, moments, precision), gaps.deviate(moments, precision, random)
            normal = random.standard_normal(design.shape)
            chain = learn_chain(filled, deviation, missing, follows, precision, cycles, normal)
        blocks.append(Block(terms=terms, moments=moments, precision=precision, chain=chain))
    return blocks


def predict(values: Matrix, linked: Flags, blocks: list[Block], random: np.random.Generator | None = None) -> Matrix:
    """Expected values for the gaps of modelled features, or with `random` one draw. Other cells mean nothing."""
    predicted, gaps = np.full_like(values, np.nan), np.isnan(values)
    for block in blocks:
        terms, step = block["terms"], _CHUNK_CELLS // len(block["moments"])
        incomplete = np.asarray(gaps[:, np.unique(terms["feature"])].any(axis=1))
        # A complete row matters only as a neighbour.
        needed, overlap = (np.arange(len(values)), _CHUNK_OVERLAP) if block["chain"] else (incomplete.nonzero()[0], 0)
        for start in range(0, len(needed), step):
            first, own = max(0, start - overlap), needed[start : start + step]
            if incomplete[own].any():
                rows = needed[first : start + step + overlap]
                filled = _fill(*_design(values, rows, terms), np.append(False, linked[rows[1:]]), block, random)
                features, fills = _decode(filled[start - first :][:step, :-1], terms)
                predicted.T[np.ix_(features, own)] = fills.T
    return predicted


def _fill(design: Matrix, missing: Flags, linked: Flags, block: Block, random: np.random.Generator | None) -> Matrix:
    gaps, precision, chain = Gaps(missing), block["precision"], block["chain"]
    filled = gaps.fill(design, block["moments"], precision)
    if chain is None or not linked.any():
        return filled + gaps.deviate(block["moments"], precision, random) if random else filled
    chained = ChainedGaps(missing, linked)
    filled = chained.fill(filled, chain, precision)
    if random:
        normal = random.standard_normal(design.shape)
        filled += chained.deviate(np.zeros(design.shape), normal, chain, precision)
    return filled


def _choose_terms(values: Matrix, features: Features) -> Terms:
    """Leave out what a regression cannot use: constants, and text whose labels hardly repeat."""
    chosen = []
    for at, (column, levels) in enumerate(zip(values.T, features["levels"], strict=True)):
        seen = column[~np.isnan(column)]
        if levels:
            counts = np.bincount(seen[seen < len(levels)].astype(int), minlength=1)
            counts = counts[: np.append(counts < _MIN_LEVEL_ROWS, True).argmax()]
            if len(counts) and 2 * counts.sum() > len(seen):
                shares = [*enumerate(counts[1:] / len(seen), 1), (_REST, 1 - counts.sum() / len(seen))]
                chosen += [(at, level, share, np.sqrt(share * (1 - share))) for level, share in shares if share]
        elif len(seen) and seen.min() < seen.max() and (scale := seen.std()):
            chosen.append((at, 0, seen.mean(), scale))
    feature, level, mean, scale = np.reshape(chosen, (-1, 4)).T
    return Terms(feature=feature.astype(int), level=level.astype(int), mean=mean.copy(), scale=scale.copy())


def _subset(terms: Terms, at: Matrix) -> Terms:
    return Terms(
        feature=terms["feature"][at], level=terms["level"][at], mean=terms["mean"][at], scale=terms["scale"][at]
    )


def _split(values: Matrix, terms: Terms, random: np.random.Generator) -> list[Terms]:
    """Line up the features so that related ones lie together, and cut the line into blocks."""
    count = len(terms["feature"])
    some = random.permutation(len(values))[: max(200, 2 * _CHUNK_CELLS // count)]
    design = _design(values, some, terms)[0][:, :-1].astype(np.float32)
    _, starts, owner, sizes = np.unique(terms["feature"], return_index=True, return_inverse=True, return_counts=True)
    order = _line_up(design, starts, owner)
    blocks = -(-count // np.clip(len(values) // _ROWS_PER_TERM, *_SPLIT_WIDTHS))
    block = np.empty(len(order), int)
    block[order] = (sizes[order].cumsum() - 1) * blocks // count
    return [_subset(terms, block[owner] == number) for number in np.unique(block)]


def _line_up(design: Matrix, starts: Matrix, owner: Matrix) -> Matrix:
    """Next is always the feature most correlated with any that is placed; of very many features, several at once."""
    pull, placed, order = np.zeros(len(owner), np.float32), np.zeros(len(starts), bool), []
    step = -(-len(starts) // _ORDERING_STEPS)
    while len(left := np.flatnonzero(~placed)):
        strength = np.maximum.reduceat(pull, starts)[left]
        order.append(left[np.argpartition(-strength, min(step, len(left)) - 1)[:step]])
        placed[order[-1]] = True
        pull = np.maximum(pull, np.abs(design[:, np.isin(owner, order[-1])].T @ design).max(axis=0))
    return np.concatenate(order)


def _categories(terms: Terms) -> Iterator[slice]:
    for feature in np.unique(terms["feature"][terms["level"] != 0]):
        yield slice(*np.searchsorted(terms["feature"], [feature, feature + 1]))


def _design(values: Matrix, rows: Matrix, terms: Terms) -> tuple[Matrix, Flags]:
    """The terms and a constant, with 0 in the gaps; and the gaps. A label that has no term tells as little as a gap."""
    raw = values.T[np.ix_(terms["feature"], rows)].T  # along the columns, which is how `values` lies in memory
    for at in _categories(terms):
        codes, levels = raw[:, at.start, None], terms["level"][at]
        codes = np.where(codes > max(0, levels.max()), _REST if _REST in levels else np.nan, codes)
        raw[:, at] = np.where(np.isnan(codes), np.nan, codes == levels)
    raw -= terms["mean"]
    raw /= terms["scale"]
    design = np.ones((len(raw), raw.shape[1] + 1))
    raw.clip(-_FARTHEST, _FARTHEST, design[:, :-1])
    missing = np.isnan(design)
    np.putmask(design, missing, 0)
    return design, missing


def _decode(design: Matrix, terms: Terms) -> tuple[Matrix, Matrix]:
    """The features, and their values: for a category, its likeliest level."""
    raw = design * terms["scale"] + terms["mean"]
    for at in _categories(terms):
        chances = raw[:, at][:, terms["level"][at] != _REST]
        raw[:, at.start] = np.column_stack([1 - raw[:, at].sum(axis=1), chances]).argmax(axis=1)
    features, starts = np.unique(terms["feature"], return_index=True)
    return features, raw[:, starts]
