"""The scikit-learn transformer."""

import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from scipy.special import stdtrit
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from salvage.core.tables import Array, named_columns, observed_flags, row_count
from salvage.errors import InputError, require_columns
from salvage.impute import validation
from salvage.impute.cells import Cells, Features, read_cells
from salvage.impute.column_stats import ColumnStats, as_features, without_stray_words
from salvage.impute.methods import TIME_METHODS, Filler, fit_model, uses_neighbours
from salvage.impute.sampling import RowSample
from salvage.impute.selection import fit_auto
from salvage.impute.series import CONTEXT_ROWS, Columns, MaxGap, is_clock
from salvage.impute.writing import make_patches, placeholder_patches, write
from salvage.settings.imputation import Imputation, Method
from salvage.settings.keywords import checked_keywords

TRUSTED_TYPES = ["salvage.impute.imputer.Imputer", "datetime.timedelta"]
"""What `skops.io.loads` must trust to open a fitted imputer."""

_INTERVAL_DRAWS = 30  # their variance is the width of an interval, and Student's t allows for how few they are
_NAMED_COLUMNS = 10  # in one message


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill missing numbers, booleans and categories. Observed cells never change.

    Tables are pandas, Arrow, Polars or 2-D numpy, and come back as the same kind. Columns are matched by name.

    Args:
        method: `mean`, `previous`, `interpolate`, `regression`, `mice`, or `auto` to choose for each column.
        time: The time column, or a date and a time-of-day column. With it, `mice` also uses neighbouring readings.
        group: A column whose values separate the rows into series. No reading is carried from one to another.
        max_gap: The longest gap that `previous` and `interpolate` fill: rows, or a duration such as `"15min"`.
        bounds: `{column: (low, high)}`, in place of the range seen when fitting. `None` is no limit.
        causal: Fill each row only from itself and earlier rows, as live scoring must. Later rows then change no fill.
        keep_roles: Whether the result keeps the `time` and `group` columns. By default it does, unless `fit` is given
            a `y`, as in a Pipeline: the estimator that follows could not use them.
        random_state: Seeds the sample, the hidden cells and the draws.

    Attributes:
        methods_: The method of each feature.
        empty_columns_: The columns that had no value when fitting. Their gaps are filled with a constant.

    Example:
        >>> import pandas as pd
        >>> table = pd.DataFrame({"hour": [0, 1, 4], "flow": [1.0, None, 5.0]})
        >>> Imputer("interpolate", time="hour").fit_transform(table)["flow"].tolist()
        [1.0, 2.0, 5.0]
        >>> Imputer("interpolate", time="hour", causal=True).fit_transform(table)["flow"].tolist()
        [1.0, 1.0, 5.0]
    """

    stored_as = "imputer"

    # Stored imputers are restored from their attributes, and those of format 1 lack these.
    causal = False
    keep_roles: bool | None = None
    empty_columns_: Sequence[Hashable] = ()
    dropped_columns_: Sequence[Hashable] = ()

    @checked_keywords
    def __init__(
        self,
        method: Method = "mice",
        time: Hashable | Sequence[Hashable] = None,
        *,
        group: Hashable = None,
        max_gap: int | str | timedelta | None = None,
        bounds: Mapping[Any, Sequence[float | None]] | None = None,
        causal: bool = False,
        keep_roles: bool | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.method = method
        self.time = time
        self.group = group
        self.max_gap = max_gap
        self.bounds = bounds
        self.causal = causal
        self.keep_roles = keep_roles
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn to fill every column but the time and the group, each from all the others. No value of `y` is used."""
        self.fit_batches([X])
        if self.keep_roles is None and y is not None:
            self.dropped_columns_ = self._role_columns()
        return self

    def fit_batches(self, tables: Iterable[Any]) -> Self:
        """Fit on consecutive tables, holding only one of them and a bounded sample in memory."""
        max_gap = self._parsed_max_gap()
        stats, sample = self._scan(tables)
        roles = self._role_columns()
        candidates = [column for column in stats if column.is_feature and column.name not in roles]
        if not any(column.count for column in candidates):
            raise InputError("there is no column of numbers, booleans or categories with a value to learn from")
        empty = [column.name for column in candidates if not column.count]
        if empty:
            named = ", ".join(map(repr, empty[:_NAMED_COLUMNS])) + (", ..." if len(empty) > _NAMED_COLUMNS else "")
            warnings.warn(f"there is no value to learn from in {named}; gaps there get a constant", stacklevel=3)
        features = as_features([column for column in candidates if column.count])
        self._apply_bounds(features, empty)

        cells = read_cells(sample, features, self._time_columns(), self.group)
        has_time = bool(self._time_columns())
        random = self._random()
        if self.method == "auto":
            model = fit_auto(cells, features, has_time=has_time, max_gap=max_gap, causal=self.causal, random=random)
        else:
            model = fit_model(cells.values, cells.times, features, self.method, has_time=has_time, random=random)
        self.model_ = model
        self.columns_ = [column.name for column in stats]
        self.n_features_in_ = len(stats)
        self.empty_columns_ = empty
        self.dropped_columns_ = roles if self.keep_roles is False else []
        return self

    @property
    def methods_(self) -> dict[Any, str]:
        return dict(zip(self.model_["features"]["names"], self.model_["methods"], strict=True))

    @property
    def uses_neighbours_(self) -> bool:
        return uses_neighbours(self.model_)

    @property
    def feature_names_in_(self) -> Array:
        if not all(isinstance(name, str) for name in self.columns_):
            raise AttributeError("scikit-learn has feature names only where all are text")
        return np.array(self.columns_, object)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns that `transform` returns."""
        names: Array = super().get_feature_names_out(input_features)
        return names[[name not in self.dropped_columns_ for name in self.columns_]]

    def transform(self, X: Any, history: Any = None) -> Any:
        """Fill every gap. The rows of `history` come before these: they lend their readings, and are not returned."""
        table = _as_table(X)
        before = [] if history is None else [self._columns(_as_table(history))]
        return self._fill_table(table, self._columns(table), before, after=[])

    def transform_batches(self, tables: Iterable[Any]) -> Iterator[Any]:
        """Fill consecutive tables. Each sees the 1,000 rows before it, and up to as many from the next table."""
        before: list[Columns] = []
        batches = ((table, self._columns(table)) for table in map(_as_table, tables))
        end: tuple[Any, Columns] = (None, {})
        for (table, columns), (_, following) in pairwise(chain(batches, [end])):
            after = [_slice_rows(following, slice(CONTEXT_ROWS))] if following and not self.causal else []
            yield self._fill_table(table, columns, before, after)
            if uses_neighbours(self.model_):
                before.append(_slice_rows(columns, slice(-CONTEXT_ROWS, None)))
                while sum(map(row_count, before[1:])) >= CONTEXT_ROWS:
                    del before[0]

    def flags(self, X: Any) -> pd.DataFrame:
        """Return True for each cell that `transform` fills, with one column for each feature."""
        columns = self._columns(_as_table(X))
        cells = self._read([columns])
        missing = np.isnan(cells.values)[np.argsort(cells.order)]
        flags = dict(zip(self.methods_, missing.T, strict=True))
        for name in self.empty_columns_:
            flags[name] = ~observed_flags(columns[name]) if name in columns else np.ones(len(missing), bool)
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame({name: flags[name] for name in self.columns_ if name in flags}, index)

    def draw(self, X: Any, count: int = 5) -> list[Any]:
        """Return `count` complete tables whose fills vary as much as they are uncertain: multiple imputation."""
        table = _as_table(X)
        columns = self._columns(table)
        cells = self._read([columns])
        filler = self._filler(cells)
        return [self._write(table, columns, cells, filler.finish(draw)) for draw in self._draws(filler, count)]

    def intervals(self, X: Any, level: float = 0.9) -> tuple[Any, Any]:
        """Return two tables, between which a missing number lies with this probability. Categories hold their fill."""
        if not 0 < level < 1:
            raise InputError(f"level is a probability between 0 and 1, such as 0.9, not {level!r}")
        table = _as_table(X)
        columns = self._columns(table)
        cells = self._read([columns])
        filler = self._filler(cells)
        center = filler.fill()
        variance = sum((draw - center) ** 2 for draw in self._draws(filler, _INTERVAL_DRAWS)) / _INTERVAL_DRAWS
        margin = stdtrit(_INTERVAL_DRAWS, (1 + level) / 2) * np.sqrt(np.nan_to_num(variance))
        margin[:, list(cells.labels)] = 0
        low = self._write(table, columns, cells, filler.finish(center - margin))
        high = self._write(table, columns, cells, filler.finish(center + margin))
        return low, high

    def validate(self, X: Any) -> dict[str, Any]:
        """Hide known cells, fill them, and return each feature's error as JSON values. Give rows new to `fit`."""
        columns = self._columns(_as_table(X))
        if not row_count(columns):
            raise InputError("there are no rows to validate on")
        random = self._random()
        sample = RowSample(self._time_columns(), self.group, random)
        sample.add(columns)
        cells = self._read(sample.tables())
        max_gap = self._parsed_max_gap()
        scores = validation.validate(cells, self.model_, max_gap=max_gap, causal=self.causal, random=random)
        return {"method": self.method, "rows": len(cells.values), "columns": scores}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _time_columns(self) -> list[Hashable]:
        if isinstance(self.time, list | tuple):
            return list(self.time)
        return [] if self.time is None else [self.time]

    def _role_columns(self) -> list[Hashable]:
        return self._time_columns() + ([] if self.group is None else [self.group])

    def _parsed_max_gap(self) -> MaxGap:
        """Check `method` and `max_gap`, and return the latter as rows or a timedelta."""
        return Imputation.parse({"method": self.method, "max_gap": self.max_gap}).max_gap

    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self.random_state)

    def _scan(self, tables: Iterable[Any]) -> tuple[list[ColumnStats], list[Columns]]:
        """Return the statistics of every column, and a sample of the rows."""
        time = self._time_columns()
        roles = self._role_columns()
        needs_clock = isinstance(self._parsed_max_gap(), timedelta)
        sample = RowSample(time, self.group, self._random())
        stats: dict[Hashable, ColumnStats] = {}
        for table in map(_as_table, tables):
            columns = named_columns(table)
            sample.add(columns)
            if needs_clock and not any(is_clock(columns[name].type) for name in time):
                raise InputError(
                    "max_gap is a duration, which needs a time column of timestamps; give a number of rows"
                )
            # Only pandas and numpy let a column mix numbers and words. In other tables, text is meant as text.
            may_mix = isinstance(table, pd.DataFrame | np.ndarray)
            for name, column in columns.items():
                column_stats = stats.setdefault(name, ColumnStats(name))
                if name not in roles:
                    column_stats.add(without_stray_words(column) if may_mix and not column_stats.count else column)
        if not any(map(row_count, sample.tables())):
            raise InputError("there are no rows to fit on")
        return list(stats.values()), sample.tables()

    def _apply_bounds(self, features: Features, empty: Sequence[Hashable]) -> None:
        for name, limits in (self.bounds or {}).items():
            if name in empty:
                continue
            require_columns([name], features["names"], "bounds")
            feature = features["names"].index(name)
            if features["levels"][feature]:
                raise InputError(f"bounds: column {name!r} is a category; only numbers have bounds")
            low, high = Imputation.parse({"bounds": {str(name): limits}}).bounds[str(name)]
            features["low"][feature] = -np.inf if low is None else low
            features["high"][feature] = np.inf if high is None else high
            features["has_bounds"][feature] = True

    def _columns(self, table: Any) -> Columns:
        check_is_fitted(self, "model_")
        columns = named_columns(table)
        if isinstance(table, np.ndarray) and list(columns) != self.columns_:
            if len(columns) != self.n_features_in_:
                # scikit-learn's own words, which its users know.
                raise InputError(
                    f"X has {len(columns)} features, but Imputer is expecting {self.n_features_in_} features as input"
                )
            raise InputError("an array has no names to match by; give a table with the columns' names, as when fitting")
        if columns.keys().isdisjoint(self.columns_):
            raise InputError(f"the table has none of the fitted columns, such as {self.columns_[0]!r}; check its names")
        return columns

    def _read(self, tables: Sequence[Columns]) -> Cells:
        return read_cells(tables, self.model_["features"], self._time_columns(), self.group)

    def _filler(self, cells: Cells) -> Filler:
        return Filler(cells.values, cells.times, self.model_, self._parsed_max_gap(), self.causal)

    def _fill_table(self, table: Any, columns: Columns, before: list[Columns], after: list[Columns]) -> Any:
        if not uses_neighbours(self.model_):
            before = []
            after = []
        cells = self._read([*before, columns, *after])
        return self._write(table, columns, cells, self._filler(cells).fill(), sum(map(row_count, before)))

    def _draws(self, filler: Filler, count: int) -> Iterator[Array]:
        if self.method in ("mean", *TIME_METHODS):
            raise InputError(f"method {self.method!r} has no model of its error to draw from; use mice or regression")
        random = self._random()
        return (filler.regress(random) for _ in range(count))

    def _write(self, table: Any, columns: Columns, cells: Cells, filled: Array, history_rows: int = 0) -> Any:
        patches = make_patches(columns, cells, filled, self.model_["features"], history_rows)
        patches |= placeholder_patches(columns, self.empty_columns_)
        names = list(columns)
        if not patches.keys() <= columns.keys():
            # A sensor is absent, and later steps of a pipeline expect it in its fitted place.
            fitted = [name for name in self.columns_ if name in columns or name in patches]
            names = list(dict.fromkeys([*fitted, *names]))
        return write(table, columns, patches, [name for name in names if name not in self.dropped_columns_])


def _as_table(X: Any) -> Any:
    """Return a table as it is. Anything else must be a 2-D array-like, which scikit-learn converts and checks."""
    is_table = hasattr(X, "columns") or hasattr(X, "__arrow_c_stream__")
    if not issparse(X) and (is_table or np.ma.isMaskedArray(X)):
        return X
    try:
        # Nested lists that mix numbers and text would otherwise become all text.
        array = np.array(X, object) if isinstance(X, list) and np.asarray(X).dtype.kind == "U" else X
        return check_array(array, dtype=None, ensure_all_finite=False, ensure_min_samples=0)
    except (TypeError, ValueError) as error:
        raise InputError(f"expected a pandas, Arrow or Polars table or a dense 2-D array: {error}") from None


def _slice_rows(columns: Columns, rows: slice) -> Columns:
    return {name: column[rows] for name, column in columns.items()}
