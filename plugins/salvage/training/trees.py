"""Boosted trees and forests, kept as a few flat arrays.

In this form they open after any upgrade, and answer without the library that fitted them.
"""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from salvage.core.jit import kernel, may_interpret
from salvage.training.features import Matrix

Indices = NDArray[np.uint32]  # numba checks a signed index for being negative

# They go down a tree side by side, so that the processor need not wait for any one of them.
_ROWS_AT_ONCE = 128
# Up to this many rows, numpy is as quick as the kernel.
_FEW_ROWS = 16
# numpy takes so many steps down a tree in the time of one interpreted step. Few enough need not wait for numba to load.
_STEPS_AT_ONCE = 10
# The bits of LightGBM's `decision_type`.
_GAPS_GO_LEFT = 2
_HAS_SEEN_GAPS = 8


@dataclass(frozen=True)
class _Nodes:
    """The nodes of all trees, tree after tree. Each tree's root comes first."""

    sizes: NDArray[np.intp]
    children: NDArray[np.intp]
    """Counted from the tree's root. Negative for a leaf."""
    feature: NDArray[np.intp]
    threshold: Matrix
    gaps_go_left: NDArray[np.bool_]
    value: Matrix


@dataclass
class Trees:
    """The nodes of all trees in one row."""

    stored_as = "trees"

    classes_: NDArray[np.intp]
    baseline: Matrix
    roots: Indices
    depths: NDArray[np.intp]
    children: Indices
    """A leaf is its own child."""
    columns: NDArray[np.intp]
    """Those that some node reads."""
    feature: Indices
    """A position in `columns`, counted on past their end where a missing value goes left."""
    threshold: Matrix
    value: Matrix
    """For boosting, one number for each node, and the trees take the classes in turn. For a forest, a row each."""

    @classmethod
    def of_booster(cls, booster: Any, classes: NDArray[np.intp]) -> Self:
        """Copy a LightGBM booster, from its documented text format."""
        text = booster.model_to_string().partition("end of trees")[0]
        baseline = np.zeros(booster.num_model_per_iteration())
        return cls._of(_boosted_nodes(text), classes, baseline)

    @classmethod
    def of_forest(cls, forest: Any, classes: NDArray[np.intp], baseline: Matrix, share: float) -> Self:
        """Copy a scikit-learn forest. The answer is `baseline` plus this share of the trees' mean."""
        weight = share / len(forest.estimators_)
        return cls._of(_forest_nodes([one.tree_ for one in forest.estimators_], weight), classes, baseline)

    @classmethod
    def _of(cls, nodes: _Nodes, classes: NDArray[np.intp], baseline: Matrix) -> Self:
        roots = nodes.sizes.cumsum() - nodes.sizes
        is_leaf = nodes.children[:, 0] < 0
        children = nodes.children + roots.repeat(nodes.sizes)[:, None]
        children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
        depths = np.zeros(len(children), np.intp)
        splits = roots[~is_leaf[roots]]
        while len(splits):
            below = children[splits]
            depths[below] = depths[splits, None] + 1
            splits = below[~is_leaf[below]]
        columns, feature = np.unique(np.where(is_leaf, 0, nodes.feature), return_inverse=True)
        return cls(
            classes_=classes,
            baseline=baseline,
            roots=roots.astype(np.uint32),
            depths=np.maximum.reduceat(depths, roots),
            children=children.astype(np.uint32),
            columns=columns,
            feature=(feature + len(columns) * nodes.gaps_go_left).astype(np.uint32),
            threshold=nodes.threshold.clip(max=np.finfo(float).max),  # infinite where only gaps go right
            value=nodes.value,
        )

    def predict(self, values: Matrix) -> Matrix:
        """Return the sum of each row's leaves. For a boosted classifier, these are the margins."""
        values = np.ascontiguousarray(values[:, self.columns], float)
        totals = np.tile(self.baseline, (len(values), 1))
        leaf_values = self.value.reshape(len(self.value), -1)
        steps = len(values) * len(self.roots) * self.depths.max()
        if len(values) <= _FEW_ROWS or may_interpret(steps / _STEPS_AT_ONCE):
            leaves = leaf_values[self._leaves(values)].reshape(len(values), -1, totals.shape[1])
            # Added in the kernel's order, so that both give the same bits.
            return np.concatenate([totals[:, None], leaves], axis=1).cumsum(axis=1)[:, -1]
        trees = self.roots, self.depths, self.children, self.feature, self.threshold, leaf_values
        cells = np.empty((_ROWS_AT_ONCE, 2 * len(self.columns)))
        _add_leaves(values, trees, cells, np.empty(_ROWS_AT_ONCE, np.uint32), totals)
        return totals

    def predict_proba(self, values: Matrix) -> Matrix:
        totals = self.predict(values)
        is_forest = self.value.ndim == 2
        return totals if is_forest else probabilities(totals)

    def _leaves(self, values: Matrix) -> Indices:
        """Return each row's leaf in each tree."""
        missing = np.isnan(values)
        cells = np.hstack([np.where(missing, np.inf, values), np.where(missing, -np.inf, values)])
        rows = np.arange(len(values))[:, None]
        nodes = np.tile(self.roots, (len(values), 1))
        for _ in range(self.depths.max()):
            goes_right = cells[rows, self.feature[nodes]] > self.threshold[nodes]
            nodes = self.children[nodes, goes_right.view(np.uint8)]
        return nodes


def probabilities(margins: Matrix) -> Matrix:
    """Turn margins into probabilities. Two classes have one margin, that of the second."""
    if margins.shape[1] == 1:
        margins = np.hstack([np.zeros_like(margins), margins])
    return softmax(margins, axis=1)


def _boosted_nodes(text: str) -> _Nodes:
    def numbers(name: str, kind: type = np.intp) -> NDArray[Any]:
        return np.array(" ".join(re.findall(f"\n{name}=(.*)", text)).split(), kind)

    splits = numbers("num_leaves") - 1
    sizes = 2 * splits + 1
    is_split = np.repeat(np.tile([True, False], len(sizes)), np.column_stack([splits, splits + 1]).ravel())

    def of_nodes(of_splits: NDArray[Any], of_leaves: Any) -> NDArray[Any]:
        values = np.empty((len(is_split), *of_splits.shape[1:]), of_splits.dtype)
        values[is_split] = of_splits
        values[~is_split] = of_leaves
        return values

    # LightGBM numbers a tree's leaves -1, -2 and so on. Here they follow its splits.
    children = np.column_stack([numbers("left_child"), numbers("right_child")])
    children = np.where(children < 0, splits.repeat(splits)[:, None] + ~children, children)
    # LightGBM would read a gap as 0 in a column that had none in training. Going with most rows is the safer guess.
    roots = (sizes.cumsum() - sizes).repeat(splits)
    left_rows, right_rows = of_nodes(numbers("internal_count"), numbers("leaf_count"))[roots + children.T]
    decision = numbers("decision_type")
    gaps_go_left = np.where(decision & _HAS_SEEN_GAPS, decision & _GAPS_GO_LEFT > 0, left_rows >= right_rows)
    return _Nodes(
        sizes=sizes,
        children=of_nodes(children, -1),
        feature=of_nodes(numbers("split_feature"), 0),
        threshold=of_nodes(numbers("threshold", float), 0),
        gaps_go_left=of_nodes(gaps_go_left, False),
        value=of_nodes(np.zeros(len(children)), numbers("leaf_value", float)),
    )


def _forest_nodes(trees: list[Any], weight: float) -> _Nodes:
    def joined(name: str) -> NDArray[Any]:
        return np.concatenate([getattr(tree, name) for tree in trees])

    return _Nodes(
        sizes=np.array([tree.node_count for tree in trees]),
        children=np.column_stack([joined("children_left"), joined("children_right")]),
        feature=joined("feature"),
        threshold=joined("threshold"),
        gaps_go_left=joined("missing_go_to_left").astype(bool),
        value=weight * joined("value")[:, 0],
    )


@kernel
def _add_leaves(values: Matrix, trees: tuple[Any, ...], cells: Matrix, nodes: Indices, totals: Matrix) -> None:
    """Add each row's leaves to its totals. `cells` and `nodes` are scratch."""
    roots, depths, children, feature, threshold, value = trees
    width = values.shape[1]
    outputs = value.shape[1]
    for start in range(0, len(values), len(nodes)):
        rows = min(len(nodes), len(values) - start)
        for row in range(rows):
            for column in range(width):
                cell = values[start + row, column]
                cells[row, column] = cell if cell == cell else np.inf
                cells[row, width + column] = cell if cell == cell else -np.inf
        for tree in range(len(roots)):
            for row in range(rows):
                nodes[row] = roots[tree]
            for _ in range(depths[tree]):
                for row in range(rows):
                    node = nodes[row]
                    nodes[row] = children[node, np.uint8(cells[row, feature[node]] > threshold[node])]
            first = tree * outputs % totals.shape[1]
            for output in range(outputs):
                for row in range(rows):
                    totals[start + row, first + output] += value[nodes[row], output]
