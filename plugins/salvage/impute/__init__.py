"""Filling gaps at scoring time, and measuring how well they are filled.

`imputer` is the scikit-learn transformer. It reads a table into a matrix (`cells`), fills the matrix (`methods`) and
writes the fills back (`writing`). The regressions behind `mice` are in `blocks`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from salvage.impute.series import CONTEXT_ROWS

if TYPE_CHECKING:
    from salvage.impute.imputer import TRUSTED_TYPES, Imputer

__all__ = ["CONTEXT_ROWS", "TRUSTED_TYPES", "Imputer"]


def __getattr__(name: str) -> Any:
    """The transformer is imported on first use, so that a model without one scores without scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("salvage.impute.imputer"), name)
