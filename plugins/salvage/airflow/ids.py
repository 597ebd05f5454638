"""What Airflow accepts as the id of a DAG or a run, and as a schedule."""

import hashlib
import re

from croniter import croniter

_PRESETS = {"@once", "@continuous", "@quarterly"}
"""The schedules that Airflow knows and cron does not."""


def safe_id(name: str) -> str:
    """Return a form of the name that DAG ids and run ids accept. Different names give different ids.

    >>> safe_id("mill"), safe_id("line 1")[:7]
    ('mill', 'line_1-')
    """
    plain = re.sub(r"[^A-Za-z0-9_.-]|(?<=\.)\.", "_", name)  # Airflow also refuses two dots in a row
    if plain == name:
        return name
    return f"{plain}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def is_valid_schedule(schedule: str) -> bool:
    """Airflow drops all the DAGs of a file if one of them has a schedule that it cannot parse."""
    return schedule in _PRESETS or croniter.is_valid(schedule)
