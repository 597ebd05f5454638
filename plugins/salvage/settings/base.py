"""What all settings share: unknown keys are refused, and errors read as one sentence."""

import re
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WithJsonSchema, model_validator

from salvage.errors import InputError, unknown_name

_UNITS = {"ms": "milliseconds", "s": "seconds", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DURATION = rf"(\d+(?:\.\d+)?) ?({'|'.join(_UNITS)})"
_DURATION_SCHEMA = {"type": "string", "pattern": f"^({_DURATION}|P.+)$", "examples": ["15min", "2h", "90d"]}
_MAX_REPR_LENGTH = 80
"""Of one setting's value, which can list thousands of columns."""


def _duration(value: Any) -> Any:
    if isinstance(value, timedelta) or str(value).startswith("P"):  # ISO 8601 is how pydantic saves one
        return value
    match = re.fullmatch(_DURATION, str(value))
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


Duration = Annotated[timedelta, BeforeValidator(_duration), Field(ge=timedelta(0)), WithJsonSchema(_DURATION_SCHEMA)]
Names = Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=list[str] | str | None)]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,  # YAML reads the marker -200 and the column 59 as numbers
        allow_inf_nan=False,
        defer_build=True,
        use_attribute_docstrings=True,
    )

    if not TYPE_CHECKING:

        def __init__(self, /, **settings: Any) -> None:
            try:
                super().__init__(**settings)
            except ValidationError as error:
                raise _as_input_error(error) from None

        # Otherwise pydantic would call it for nested settings too, and their faults would lose their paths.
        __init__.__pydantic_base_init__ = True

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
            raise _as_input_error(error) from None

    def updated(self, **changes: Any) -> Self:
        """Return a validated copy with some settings replaced."""
        return self.parse(self.model_dump(exclude_defaults=True) | changes)

    def __str__(self) -> str:
        return repr(self)

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        """Show only the settings that differ from their defaults."""
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if value != field.get_default(call_default_factory=True):
                yield name, _shortened(value)


class _Shown(str):
    """Text that a repr shows without quotes."""

    __repr__ = str.__str__


def _shortened(value: Any) -> Any:
    if isinstance(value, timedelta):
        return duration_text(value)
    if isinstance(value, list | dict) and len(repr(value)) > _MAX_REPR_LENGTH:
        return _Shown(f"{repr(value)[:_MAX_REPR_LENGTH]}...")
    return value


def _as_input_error(error: ValidationError) -> InputError:
    faults = []
    for fault in error.errors():
        key = ".".join(map(str, fault["loc"]))
        reason = fault["msg"].removeprefix("Value error, ")
        faults.append(f"{key}: {reason}" if key else reason)
    return InputError("; ".join(faults))
