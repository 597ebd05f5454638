"""Settings as lines of YAML that a user can paste into a Dataset."""

import math

import yaml


def quoted(text: str) -> str:
    """Return any name or path as a YAML string."""
    return yaml.safe_dump(text, default_style='"', width=math.inf, allow_unicode=True).strip()


def column_rules(rules: dict[str, str]) -> str:
    """Return the line that gives each of these columns its rule, such as `missing: [0]`."""
    entries = (f"{quoted(name)}: {{{rule}}}" for name, rule in rules.items())
    return f"columns: {{{', '.join(entries)}}}"
