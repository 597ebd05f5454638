"""Importing Great Expectations without waiting for what it loads and seldom uses."""

import gc
import logging
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# Only its tests of distributions use these, and they take a third of its import.
_DEFERRED = ("scipy.stats", "altair")


class _DeferredModule(ModuleType):
    """Stands for a module, and imports it when one of its names is first used."""

    def __getattr__(self, name: str) -> Any:
        _withdraw(self)
        return getattr(import_module(self.__name__), name)


def import_great_expectations() -> None:
    if "great_expectations" in sys.modules:
        return
    # Importing it logs some 200 lines about its own docstrings.
    logging.getLogger("great_expectations").setLevel(logging.WARNING)
    stand_ins = [_DeferredModule(name) for name in _DEFERRED if name not in sys.modules]
    sys.modules.update({module.__name__: module for module in stand_ins})
    was_collecting = gc.isenabled()
    gc.disable()  # it makes a million lasting objects, which the collector would walk again and again
    try:
        import_module("great_expectations")
    finally:
        for module in stand_ins:
            _withdraw(module)
        if was_collecting:
            gc.enable()


def _withdraw(module: ModuleType) -> None:
    if sys.modules.get(module.__name__) is module:
        del sys.modules[module.__name__]
