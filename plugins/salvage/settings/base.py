"""What all settings share: unknown keys are refused, and errors read as one sentence."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from salvage.errors import InputError, unknown_name

_UNITS = {"ms": "milliseconds", "s": "seconds", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _duration(value: Any) -> Any:
    if isinstance(value, timedelta) or str(value).startswith("P"):  # ISO 8601 is how pydantic saves one
        return value
    match = re.fullmatch(rf"(\d+(?:\.\d+)?) ?({'|'.join(_UNITS)})", str(value))
    if match:
        return timedelta(**{_UNITS[match[2]]: float(match[1])})
    raise ValueError(f"{value!r} is no duration; write a number and one of {', '.join(_UNITS)}, such as 15min or 90d")


def duration_text(duration: timedelta) -> str:
    """Write a duration as a user would: in the largest unit that leaves a whole number."""
    sizes = {unit: timedelta(**{name: 1}) for unit, name in _UNITS.items() if unit != "w"}
    unit = next((unit for unit in reversed(sizes) if not duration % sizes[unit]), "ms")
    return f"{duration / sizes[unit]:.15g}{unit}"


def _as_list(value: Any) -> Any:
    if value is None:
        return []
    return [value] if isinstance(value, str | int | float) else value


Duration = Annotated[timedelta, BeforeValidator(_duration), Field(ge=timedelta(0))]
Names = Annotated[list[str], BeforeValidator(_as_list)]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    # Numbers are taken as text where text is wanted: YAML reads the marker -200 and the column 59 as numbers.
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown_name("setting", key, cls.model_fields))
        return given

    @classmethod
    def parse(cls, given: Any) -> Self:
        """Validate a mapping, raising `InputError` with every fault on one line."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            faults = [(".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")) for e in error.errors()]
            raise InputError("; ".join(f"{key}: {why}" if key else why for key, why in faults)) from None

    def updated(self, **changes: Any) -> Self:
        """Return a validated copy with some settings replaced."""
        return self.parse(self.model_dump(exclude_defaults=True) | changes)
