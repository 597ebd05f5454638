"""Importing Great Expectations as quickly as it allows."""

import logging
from importlib import import_module

from salvage.core.collector import collector_paused
from salvage.core.imports import deferred


def import_great_expectations() -> None:
    # Importing it logs some 200 lines about its own docstrings.
    logging.getLogger("great_expectations").setLevel(logging.WARNING)
    # Only a few of its expectations use these modules, and they take a third of its import.
    with collector_paused(), deferred("scipy.stats", "altair", "jsonschema"):
        import_module("great_expectations")
