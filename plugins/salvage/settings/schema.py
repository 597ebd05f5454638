"""The JSON Schema with which editors complete and check a Dataset's YAML."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from salvage.settings.base import Settings


class _YamlSchema(GenerateJsonSchema):
    def str_schema(self, schema: Any) -> JsonSchemaValue:
        # A number is taken as text where text is wanted, such as the column 59.
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # it would only repeat the key


def json_schema(settings: type[Settings]) -> dict[str, Any]:
    return {"$schema": _YamlSchema.schema_dialect} | settings.model_json_schema(schema_generator=_YamlSchema)
