"""Importing Great Expectations as quickly as it allows."""

import gc
import logging
from importlib import import_module

from salvage.core.imports import deferred


def import_great_expectations() -> None:
    # Importing it logs some 200 lines about its own docstrings.
    logging.getLogger("great_expectations").setLevel(logging.WARNING)
    was_collecting = gc.isenabled()
    gc.disable()  # it makes many lasting objects, which the collector would walk again and again
    try:
        # Only a few of its expectations use these, and they take a third of its import.
        with deferred("scipy.stats", "altair", "jsonschema"):
            import_module("great_expectations")
    finally:
        if was_collecting:
            gc.enable()
