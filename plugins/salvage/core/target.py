"""The one rule for whether a target holds classes or a quantity."""

from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import Column, is_number, observed
from salvage.errors import InputError

Task = Literal["classification", "regression"]

MAX_CLASSES = 100

MAX_NUMBERED_CLASSES = 10


def task_of(target: Column, declared: Task | None) -> Task:
    """Numbers are a quantity unless there are just two values, or a few whole ones that repeat."""
    values = target.filter(observed(target))
    if declared == "regression":
        if not is_number(values.type):
            raise InputError("training.task is regression, but the target holds text; declare its words as missing")
        return declared
    distinct = pc.unique(values)
    if is_number(values.type) and declared is None and len(distinct) != 2:
        numbers = distinct.cast(pa.float64(), safe=False).to_numpy()
        if len(distinct) > min(MAX_NUMBERED_CLASSES, len(values) // 2) or (numbers % 1).any():
            return "regression"
    if len(distinct) > MAX_CLASSES:
        raise InputError(
            f"the target has {len(distinct):,} classes, and the limit is {MAX_CLASSES}; "
            "if it is a quantity, declare the words in it as missing"
        )
    return "classification"
