"""The default estimator: scikit-learn's histogram boosting, kept as a few flat arrays.

As scikit-learn's objects, an ensemble's thousand trees take seconds to store and to open, and a call each to ask.
scikit-learn has no public way to read them, so each copy is checked against the estimator's own answers.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from salvage.core.jit import kernel_unless_small
from salvage.training.features import Matrix
from salvage.training.predictor import predict_matrix

_ROWS_AT_ONCE = 128  # they go down a tree side by side, so that the processor need not wait for any one of them
_STEP_WORK = 20  # so that only a few rows are ever interpreted, which spares them the loading of numba
_CHECKED_ROWS = 64
Indices = NDArray[np.uint32]  # numba checks a signed index for being negative


def boosting(rows: int, is_classifier: bool) -> Any:
    """Small trees for a small table, and larger ones as the rows allow. Few rows of classes are soon overfitted."""
    return (HistGradientBoostingClassifier if is_classifier else HistGradientBoostingRegressor)(
        learning_rate=0.06 if is_classifier and rows < 10_000 else 0.1,
        max_leaf_nodes=int(np.clip(rows // 500, 6, 31)),
        max_depth=7,
        min_samples_leaf=int(np.clip(rows // 20, 2, 20)),
        max_bins=int(np.clip(rows // 30, 32, 255)),
        max_features=0.4,
        l2_regularization=1.0,
        early_stopping=False,  # its validation split fails on a class with one row
        random_state=0,
    )


def flattened(fitted: Any, values: Matrix, classes: int) -> Any:
    """Its `Trees` if they answer as it does on some of these rows, with and without gaps; else the estimator."""
    random = np.random.default_rng(0)
    rows = values[random.integers(len(values), size=_CHECKED_ROWS)]
    rows = np.vstack([rows, np.where(random.random(rows.shape) < 0.5, np.nan, rows)])
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        trees = Trees.of(fitted)
        answers, expected = predict_matrix(trees, rows, classes), predict_matrix(fitted, rows, classes)
        if np.allclose(answers, expected, rtol=0, atol=1e-12 * np.abs(expected).max()):
            return trees
    return fitted


@dataclass
class Trees:
    """The nodes of all trees in one row. A leaf is its own child."""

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

    @classmethod
    def of(cls, fitted: Any) -> Self:
        trees = [tree.nodes for iteration in fitted._predictors for tree in iteration]
        sizes, nodes = np.array([len(tree) for tree in trees]), np.concatenate(trees)
        roots = sizes.cumsum() - sizes
        children = np.column_stack([nodes["left"], nodes["right"]]) + roots.repeat(sizes)[:, None]
        columns, feature = np.unique(nodes["feature_idx"], return_inverse=True)
        return cls(
            classes_=getattr(fitted, "classes_", np.empty(0, np.intp)),
            baseline=fitted._baseline_prediction.ravel(),
            roots=roots.astype(np.uint32),
            depths=np.maximum.reduceat(nodes["depth"], roots).astype(np.intp),
            children=np.where(nodes["is_leaf"][:, None], np.arange(len(nodes))[:, None], children).astype(np.uint32),
            columns=columns,
            feature=(feature + len(columns) * nodes["missing_go_to_left"].astype(np.intp)).astype(np.uint32),
            threshold=nodes["num_threshold"].clip(max=np.finfo(float).max),  # infinite where only gaps go right
            value=nodes["value"].copy(),
        )

    def predict(self, values: Matrix) -> Matrix:
        """For a classifier, the margins."""
        margins, nodes = np.tile(self.baseline, (len(values), 1)), np.empty(_ROWS_AT_ONCE, np.uint32)
        cells = np.empty((_ROWS_AT_ONCE, 2 * len(self.columns)))
        trees = self.roots, self.depths, self.children, self.feature, self.threshold, self.value
        _walk(np.ascontiguousarray(values[:, self.columns], float), trees, cells, nodes, margins)
        return margins

    def predict_proba(self, values: Matrix) -> Matrix:
        margins = self.predict(values)
        return softmax(np.hstack([0 * margins, margins]) if len(self.classes_) == 2 else margins, axis=1)


@kernel_unless_small(lambda values, trees, *_: _STEP_WORK * len(values) * trees[1].sum())
def _walk(values: Matrix, trees: tuple[Any, ...], cells: Matrix, nodes: Indices, margins: Matrix) -> None:
    """Add each row's leaves to its margins. The trees take the classes in turn. `cells` and `nodes` are scratch."""
    roots, depths, children, feature, threshold, value = trees
    width = values.shape[1]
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
            output = tree % margins.shape[1]
            for row in range(rows):
                margins[start + row, output] += value[nodes[row]]
