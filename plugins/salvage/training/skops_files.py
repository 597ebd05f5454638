"""Other libraries' estimators as skops files. Opening one runs no code but that of the types trusted here."""

import io
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any
from zipfile import ZipFile

from salvage.errors import InputError
from salvage.store.formats import parsing_arrays

# It asks every loaded module for each of scipy's functions, and Airflow's answer with over a thousand warnings.
with warnings.catch_warnings(action="ignore"):
    import skops.io

_SCHEMA = "schema.json"
_LOSSES = "sklearn._loss."
TRUSTED = (
    _LOSSES,
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.ensemble._hist_gradient_boosting.binning._BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.gaussian_process._gpc._BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels.",
    "sklearn.metrics._dist_metrics.",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.",
    "sklearn.tree._tree.Tree",
)
"""What is trusted beside skops' own list. A name that ends in a dot stands for all that its module defines."""


def dump(estimator: Any, also_trusted: Sequence[str] = ()) -> bytes:
    content = _renamed(skops.io.dumps(estimator), {})
    untrusted = [name for name in skops.io.get_untrusted_types(data=content) if not _is_trusted(name, also_trusted)]
    if untrusted:
        raise InputError(f"training.estimator: it holds {untrusted[0]}, which cannot be stored safely; name another")
    return content


def load(content: bytes, also_trusted: Sequence[str] = (), renames: Mapping[str, str] | None = None) -> Any:
    """Open a file, in which each type that `renames` has as a key is taken for its value."""
    try:
        content = _renamed(content, renames or {})
        trusted = [name for name in skops.io.get_untrusted_types(data=content) if _is_trusted(name, also_trusted)]
        # scikit-learn warns of any other version's estimator. The caller checks its answers instead.
        with parsing_arrays, warnings.catch_warnings(action="ignore"):
            return skops.io.loads(content, trusted=trusted)
    except (TypeError, AttributeError, ImportError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"the model's estimator cannot be opened ({cause}); run `salvage train --force`") from None


def _is_trusted(name: str, also_trusted: Sequence[str]) -> bool:
    return any(name.startswith(known) if known.endswith(".") else name == known for known in (*TRUSTED, *also_trusted))


def _renamed(content: bytes, renames: Mapping[str, str]) -> bytes:
    def rename(node: dict[str, Any]) -> dict[str, Any]:
        # Before scikit-learn 1.9, the compiled losses name their module without its package.
        if node.get("__module__") == "_loss":
            node["__module__"] = f"{_LOSSES}_loss"
        name = f"{node.get('__module__')}.{node.get('__class__')}"
        if name in renames:
            node["__module__"], _, node["__class__"] = renames[name].rpartition(".")
        return node

    rewritten = io.BytesIO()
    with ZipFile(io.BytesIO(content)) as old, ZipFile(rewritten, "w") as new:
        new.writestr(_SCHEMA, json.dumps(json.loads(old.read(_SCHEMA), object_hook=rename)))
        for member in old.namelist():
            if member != _SCHEMA:
                new.writestr(member, old.read(member))
    return rewritten.getvalue()
