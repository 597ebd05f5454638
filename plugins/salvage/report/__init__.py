"""The report of an attempt: one HTML page that needs no other file."""

from salvage.report.page import write_report

__all__ = ["write_report"]
