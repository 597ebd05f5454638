"""Public functions take settings as keyword arguments, and answer a misspelt one as a Dataset does."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import ParamSpec, TypeVar

from salvage.errors import InputError, unknown_name

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def checked_keywords(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Raise `InputError`, with the nearest valid name, for a keyword that the function does not have."""
    known = [name for name in signature(function).parameters if name != "self"]

    @wraps(function)
    def checked(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        for name in keywords:
            if name not in known:
                raise InputError(unknown_name("setting", name, known))
        return function(*arguments, **keywords)

    return checked
