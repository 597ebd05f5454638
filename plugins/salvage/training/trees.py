"""Boosted trees and forests, kept as a few flat arrays.

In this form they open after any upgrade, and answer without the library that fitted them.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from salvage.core.jit import kernel
from salvage.training.features import Matrix

Indices = NDArray[np.uint32]  # numba checks a signed index for being negative

# They go down a tree side by side, so that the processor need not wait for any one of them.
_ROWS_AT_ONCE = 128
# Up to this many rows, numpy is quick enough, and a command need not wait for numba to load.
_FEW_ROWS = 16
# The bits of LightGBM's `decision_type`.
_GAPS_GO_LEFT = 2
_HAS_SEEN_GAPS = 8


@dataclass(frozen=True)
class _Tree:
    """The nodes of one tree, the root first. A leaf is its own child."""

    children: NDArray[np.intp]
    feature: NDArray[np.intp]
    threshold: Matrix
    gaps_go_left: NDArray[np.bool_]
    value: Matrix
    depth: int


@dataclass
class Trees:
    """The nodes of all trees in one row."""

    stored_as = "trees"

    classes_: NDArray[np.intp]
    baseline: Matrix
    roots: Indices
    depths: NDArray[np.intp]
    children: Indices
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
        blocks = booster.model_to_string().partition("end of trees")[0].split("\nTree=")[1:]
        baseline = np.zeros(booster.num_model_per_iteration())
        return cls._of([_boosted_tree(block) for block in blocks], classes, baseline)

    @classmethod
    def of_forest(cls, forest: Any, classes: NDArray[np.intp], baseline: Matrix, share: float) -> Self:
        """Copy a scikit-learn forest. The answer is `baseline` plus this share of the trees' mean."""
        weight = share / len(forest.estimators_)
        return cls._of([_forest_tree(one.tree_, weight) for one in forest.estimators_], classes, baseline)

    @classmethod
    def _of(cls, trees: list[_Tree], classes: NDArray[np.intp], baseline: Matrix) -> Self:
        sizes = np.array([len(tree.feature) for tree in trees])
        roots = sizes.cumsum() - sizes
        children = np.concatenate([tree.children for tree in trees]) + roots.repeat(sizes)[:, None]
        columns, feature = np.unique(np.concatenate([tree.feature for tree in trees]), return_inverse=True)
        gaps_go_left = np.concatenate([tree.gaps_go_left for tree in trees])
        threshold = np.concatenate([tree.threshold for tree in trees])
        return cls(
            classes_=classes,
            baseline=baseline,
            roots=roots.astype(np.uint32),
            depths=np.array([tree.depth for tree in trees], np.intp),
            children=children.astype(np.uint32),
            columns=columns,
            feature=(feature + len(columns) * gaps_go_left).astype(np.uint32),
            threshold=threshold.clip(max=np.finfo(float).max),  # infinite where only gaps go right
            value=np.concatenate([tree.value for tree in trees]),
        )

    def predict(self, values: Matrix) -> Matrix:
        """Return the sum of each row's leaves. For a boosted classifier, these are the margins."""
        values = np.ascontiguousarray(values[:, self.columns], float)
        totals = np.tile(self.baseline, (len(values), 1))
        leaf_values = self.value.reshape(len(self.value), -1)
        if len(values) <= _FEW_ROWS:
            leaves = leaf_values[self._leaves(values)].reshape(len(values), -1, totals.shape[1])
            return totals + leaves.sum(axis=1)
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


def _boosted_tree(block: str) -> _Tree:
    fields = dict(line.split("=") for line in block.splitlines() if "=" in line)

    def numbers(name: str, kind: type = np.intp) -> NDArray[Any]:
        return np.array(fields[name].split(), kind)

    leaf_values = numbers("leaf_value", float)
    splits = len(leaf_values) - 1
    # LightGBM numbers the leaves -1, -2 and so on. Here they follow the splits.
    children = np.column_stack([numbers("left_child"), numbers("right_child")])
    children = np.where(children < 0, splits + ~children, children)
    depth = np.zeros(splits + len(leaf_values), np.intp)
    for node, (left, right) in enumerate(children.tolist()):
        depth[left] = depth[right] = depth[node] + 1
    # LightGBM would read a gap as 0 in a column that had none in training. Going with most rows is the safer guess.
    rows = np.concatenate([numbers("internal_count"), numbers("leaf_count")])
    decision = numbers("decision_type")
    is_left_larger = rows[children[:, 0]] >= rows[children[:, 1]]
    gaps_go_left = np.where(decision & _HAS_SEEN_GAPS, decision & _GAPS_GO_LEFT > 0, is_left_larger)
    leaves = np.arange(splits, len(depth))
    return _Tree(
        children=np.vstack([children, np.column_stack([leaves, leaves])]),
        feature=np.concatenate([numbers("split_feature"), np.zeros_like(leaves)]),
        threshold=np.concatenate([numbers("threshold", float), np.zeros(len(leaves))]),
        gaps_go_left=np.concatenate([gaps_go_left, np.zeros(len(leaves), bool)]),
        value=np.concatenate([np.zeros(splits), leaf_values]),
        depth=int(depth.max()),
    )


def _forest_tree(tree: Any, weight: float) -> _Tree:
    is_leaf = tree.children_left < 0
    children = np.column_stack([tree.children_left, tree.children_right])
    return _Tree(
        children=np.where(is_leaf[:, None], np.arange(tree.node_count)[:, None], children),
        feature=np.where(is_leaf, 0, tree.feature),
        threshold=tree.threshold,
        gaps_go_left=tree.missing_go_to_left.astype(bool),
        value=weight * tree.value[:, 0],
        depth=tree.max_depth,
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
