"""The scikit-learn transformer."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from salvage.core.tables import named_columns
from salvage.errors import InputError, require_columns
from salvage.impute import methods, validation
from salvage.impute.cells import Cells, Features, read_cells
from salvage.impute.patterns import Matrix
from salvage.impute.summary import Sample, Summary, summarize
from salvage.impute.timeline import Columns, MaxGap, is_clock, row_count
from salvage.impute.writing import make_patches, write
from salvage.settings.imputation import Imputation

TRUSTED_TYPES = ["salvage.impute.imputer.Imputer", "datetime.timedelta"]
"""What `skops.io.loads` must trust to open a fitted imputer."""

CONTEXT_ROWS = 1_000
_INTERVAL_DRAWS = 30


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fills missing numbers, booleans and categories. Observed cells never change.

    Tables are pandas, Arrow, Polars or 2-D numpy, and come back as the same kind. Columns are matched by name.

    Args:
        method: `mean`, `previous`, `interpolate`, `regression`, `mice`, or `auto` to choose for each column.
        time: The time column, or a date and a time-of-day column. With it, `mice` also uses neighbouring readings.
        group: A column whose values separate the rows into series. No reading is carried from one to another.
        max_gap: The longest gap that `previous` and `interpolate` fill: rows, or a duration such as `"15min"`.
        bounds: `{column: (low, high)}`, in place of the range seen when fitting. `None` is no limit.
        random_state: Seeds the sample, the hidden cells and the draws.

    Attributes:
        methods_: The method of each feature.
    """

    stored_as = "imputer"

    def __init__(
        self,
        method: str = "mice",
        time: Any = None,
        *,
        group: Hashable = None,
        max_gap: int | str | timedelta | None = None,
        bounds: Mapping[Any, Sequence[float | None]] | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.method = method
        self.time = time
        self.group = group
        self.max_gap = max_gap
        self.bounds = bounds
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn to fill every column but the time and the group, each from all the others."""
        return self.fit_batches([X])

    def fit_batches(self, tables: Iterable[Any]) -> Self:
        """Fit on consecutive tables, holding one at a time and a bounded sample."""
        max_gap, random, roles = self._max_gap(), self._random(), [*self._time(), self.group]
        sample = Sample(self._time(), self.group, self._random())
        summaries: dict[Hashable, Summary] = {}
        for table in tables:
            columns: dict[Hashable, Any] = named_columns(table)
            sample.add(columns)
            if isinstance(max_gap, timedelta) and not any(is_clock(columns[name].type) for name in self._time()):
                raise InputError(
                    "max_gap is a duration, which needs a time column of timestamps; give a number of rows"
                )
            for name, column in columns.items():
                summaries.setdefault(name, Summary(name))
                if name not in roles:
                    summaries[name].add(column)
        if not any(map(row_count, sample.pieces())):
            raise InputError("there are no rows to fit on")
        features = summarize([summary for name, summary in summaries.items() if name not in roles])
        self._apply_bounds(features)
        cells, timed = read_cells(sample.pieces(), features, self._time(), self.group), bool(self._time())
        if self.method == "auto":
            self.model_ = validation.choose(cells, features, timed, max_gap, random)
        else:
            self.model_ = methods.learn(cells.values, cells.timeline, features, self.method, timed, random)
        self.columns_, self.n_features_in_ = list(summaries), len(summaries)
        return self

    @property
    def methods_(self) -> dict[Any, str]:
        return dict(zip(self.model_["features"]["names"], self.model_["methods"], strict=True))

    @property
    def feature_names_in_(self) -> Matrix:
        if not all(isinstance(name, str) for name in self.columns_):
            raise AttributeError("scikit-learn has feature names only where all are text")
        return np.array(self.columns_, object)

    def transform(self, X: Any, history: Any = None) -> Any:
        """Fill every gap. The rows of `history` come before these: they lend their readings, and are not returned."""
        before = [] if history is None else [self._columns(history)]
        return self._transform(X, self._columns(X), before, [])

    def transform_batches(self, tables: Iterable[Any]) -> Iterator[Any]:
        """Fill consecutive tables. Each sees the 1,000 rows before it, and up to as many from the next table."""
        before: list[Columns] = []
        read = ((table, self._columns(table)) for table in tables)
        for (table, columns), (_, following) in pairwise(chain(read, [(None, {})])):
            after = [_slice(following, slice(CONTEXT_ROWS))] if following else []
            yield self._transform(table, columns, before, after)
            if not methods.uses_neighbours(self.model_):
                continue
            before.append(_slice(columns, slice(-CONTEXT_ROWS, None)))
            while sum(map(row_count, before[1:])) >= CONTEXT_ROWS:
                del before[0]

    def flags(self, X: Any) -> pd.DataFrame:
        """True for each cell that `transform` fills; one column for each feature."""
        cells = self._read([self._columns(X)])
        missing = np.isnan(cells.values)[np.argsort(cells.order)]
        return pd.DataFrame(missing, X.index if isinstance(X, pd.DataFrame) else None, list(self.methods_))

    def draw(self, X: Any, count: int = 5) -> list[Any]:
        """Multiple imputation: complete tables whose filled cells vary as much as they are uncertain."""
        columns = self._columns(X)
        cells = self._read([columns])
        draws = (methods.settle(one, cells.values, self.model_) for one in self._draws(cells, count))
        return [self._write(X, columns, cells, one) for one in draws]

    def intervals(self, X: Any, level: float = 0.9) -> tuple[Any, Any]:
        """Two tables, between which a missing number lies with this probability. Categories hold their fill."""
        if not 0 < level < 1:
            raise InputError(f"level is a probability between 0 and 1, such as 0.9, not {level!r}")
        columns = self._columns(X)
        cells = self._read([columns])
        center = methods.fill(cells.values, cells.timeline, self.model_, self._max_gap())
        variance = sum((one - center) ** 2 for one in self._draws(cells, _INTERVAL_DRAWS)) / _INTERVAL_DRAWS
        margin = stdtrit(_INTERVAL_DRAWS, (1 + level) / 2) * np.sqrt(np.nan_to_num(variance))
        margin[:, list(cells.labels)] = 0
        low, high = (methods.settle(side, cells.values, self.model_) for side in (center - margin, center + margin))
        return self._write(X, columns, cells, low), self._write(X, columns, cells, high)

    def validate(self, X: Any) -> dict[str, Any]:
        """Hide known cells of rows that `fit` has not seen, fill them, and report each feature's error for JSON."""
        columns, random = self._columns(X), self._random()
        if not row_count(columns):
            raise InputError("there are no rows to validate on")
        sample = Sample(self._time(), self.group, random)
        sample.add(columns)
        cells = self._read(sample.pieces())
        scores = validation.report(cells, self.model_, self._max_gap(), random)
        return {"method": self.method, "rows": len(cells.values), "columns": scores}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def _time(self) -> list[Hashable]:
        return [] if self.time is None else list(self.time) if isinstance(self.time, list | tuple) else [self.time]

    def _max_gap(self) -> MaxGap:
        return Imputation.parse({"method": self.method, "max_gap": self.max_gap}).max_gap

    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self.random_state)

    def _apply_bounds(self, features: Features) -> None:
        for name, limits in (self.bounds or {}).items():
            require_columns([name], features["names"], "bounds")
            at = features["names"].index(name)
            if features["levels"][at]:
                raise InputError(f"bounds: column {name!r} is a category; only numbers have bounds")
            low, high = Imputation.parse({"bounds": {str(name): limits}}).bounds[str(name)]
            features["low"][at] = -np.inf if low is None else low
            features["high"][at] = np.inf if high is None else high
            features["has_bounds"][at] = True

    def _columns(self, table: Any) -> Columns:
        check_is_fitted(self)
        columns = named_columns(table)
        if isinstance(table, np.ndarray) and list(columns) != self.columns_:
            raise InputError(
                f"an array has no names to match by; give the {len(self.columns_)} columns as when fitting"
            )
        if columns.keys().isdisjoint(self.columns_):
            raise InputError(f"the table has none of the fitted columns, such as {self.columns_[0]!r}; check its names")
        return columns

    def _read(self, pieces: Sequence[Columns]) -> Cells:
        return read_cells(pieces, self.model_["features"], self._time(), self.group)

    def _transform(self, table: Any, columns: Columns, before: list[Columns], after: list[Columns]) -> Any:
        if not methods.uses_neighbours(self.model_):
            before = after = []
        cells = self._read([*before, columns, *after])
        filled = methods.fill(cells.values, cells.timeline, self.model_, self._max_gap())
        return self._write(table, columns, cells, filled, sum(map(row_count, before)))

    def _draws(self, cells: Cells, count: int) -> Iterator[Matrix]:
        if self.method in ("mean", *methods.ALONG_TIME):
            raise InputError(f"method {self.method!r} has no model of its error to draw from; use mice or regression")
        random = self._random()
        return (methods.draw(cells.values, cells.timeline, self.model_, random) for _ in range(count))

    def _write(self, table: Any, columns: Columns, cells: Cells, filled: Matrix, skip: int = 0) -> Any:
        patches, names = make_patches(columns, cells, filled, self.model_["features"], skip), list(columns)
        if not patches.keys() <= columns.keys():  # a sensor is absent: later steps of a pipeline expect it in its place
            fitted = [name for name in self.columns_ if name in columns or name in patches]
            names = list(dict.fromkeys([*fitted, *names]))
        return write(table, columns, patches, names)


def _slice(columns: Columns, rows: slice) -> Columns:
    return {name: column[rows] for name, column in columns.items()}
