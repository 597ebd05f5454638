"""Other libraries' estimators as skops files. Opening one runs no code but that of scikit-learn."""

import warnings
from collections.abc import Sequence
from typing import Any

from salvage.errors import InputError
from salvage.store.formats import parsing_arrays

# It asks every loaded module for each of scipy's functions, and Airflow's answer with over a thousand warnings.
with warnings.catch_warnings(action="ignore"):
    import skops.io

TRUSTED = [
    "sklearn._loss.loss.HalfTweedieLossIdentity",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.gaussian_process._gpc._BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels.ConstantKernel",
    "sklearn.gaussian_process.kernels.Product",
    "sklearn.gaussian_process.kernels.RBF",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.metrics._dist_metrics.ManhattanDistance64",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
]


def dump(estimator: Any) -> bytes:
    content = skops.io.dumps(estimator)
    untrusted = sorted(set(skops.io.get_untrusted_types(data=content)) - set(TRUSTED))
    if untrusted:
        raise InputError(f"training.estimator: it holds {untrusted[0]}, which cannot be stored safely; name another")
    return content


def load(content: bytes, also_trusted: Sequence[str] = ()) -> Any:
    try:
        with parsing_arrays:
            return skops.io.loads(content, trusted=[*TRUSTED, *also_trusted])
    except (TypeError, AttributeError, ImportError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"the model's estimator cannot be opened ({cause}); run `salvage train --force`") from None
