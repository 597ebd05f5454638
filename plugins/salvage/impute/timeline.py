"""Moved to `salvage.core.tables`."""

from salvage.core.tables import as_labels, row_count

__all__ = ["as_labels", "row_count"]
