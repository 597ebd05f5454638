"""Filling gaps at scoring time, and measuring how well they are filled.

`imputer` is the scikit-learn transformer. It reads a table into a matrix (`cells`), fills the matrix (`methods`) and
writes the fills back (`writing`). The regressions behind `mice` are in `blocks`.
"""

from salvage.impute.imputer import CONTEXT_ROWS, TRUSTED_TYPES, Imputer

__all__ = ["CONTEXT_ROWS", "TRUSTED_TYPES", "Imputer"]
