"""Siemens WinCC writes each time twice: spelled for the locale, and as a number that shows how to read the spelling."""

from collections.abc import Mapping
from contextlib import suppress

from salvage.ingest.read.cells import TextCells, TypedCells
from salvage.ingest.read.shapes import DATE, ORDERS, Trait
from salvage.ingest.read.times import DAY

_DAYS_BEFORE_1970 = 25_569  # Time_ms counts millionths of a day from 30 December 1899


def settle_dates(cells: Mapping[str, TextCells | TypedCells]) -> None:
    """Leave TimeString with the one order of day and month that agrees with Time_ms."""
    spelled, counted = cells.get("TimeString"), cells.get("Time_ms")
    if not isinstance(spelled, TextCells) or counted is None or not spelled.evidence.some & Trait.ORDER_MATTERS:
        return
    row = int(((spelled.micros[Trait.DAY_FIRST] != spelled.micros[Trait.MONTH_FIRST]) & spelled.present).argmax())
    with suppress(ValueError):
        days = float(str(counted.values[row].as_py()).replace(",", ".")) / 1e6 - _DAYS_BEFORE_1970
        for order in ORDERS:
            if spelled.evidence.every & order and abs(spelled.micros[order][row] / DAY - days) < 0.5:
                spelled.evidence = spelled.evidence._replace(every=spelled.evidence.every & ~DATE | order)
