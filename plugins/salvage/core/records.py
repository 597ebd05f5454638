"""Small results that stages hand on and manifests keep, as strict JSON."""

from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from salvage.core.storage import Location
from salvage.errors import InputError


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="null")

    stored_as: ClassVar[str]
    """The name of its file in an attempt. Stored attempts depend on it, so it stays when the class is renamed."""

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    def save(self, file: Location) -> Self:
        file.replace(self.to_bytes())
        return self

    @classmethod
    def find(cls, file: Location) -> Self | None:
        """The record in this file, or None where there is no file."""
        content = file.read()
        try:
            return None if content is None else cls.model_validate_json(content)
        except ValidationError as error:
            fault = error.errors()[0]
            cause = fault.get("ctx", {}).get("error")
            if isinstance(cause, InputError):
                raise InputError(f"{file}: {cause}") from None
            damage = f"{fault['msg']} at {fault['loc']}"
            raise InputError(f"{file} is damaged ({damage}); restore it from a backup") from None

    @classmethod
    def load(cls, file: Location) -> Self:
        record = cls.find(file)
        if record is None:
            raise InputError(f"{file} does not exist; the stage that writes it has not run, or it was removed")
        return record


class StoredFile(Record):
    path: str
    """Relative to the dataset's output folder."""
    checksum: str
    rows: int
