"""What providers ask of tool definitions."""

import re

from tests.support.mock_provider.replies import require

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NOT_IN_STRICT = ("allOf", "oneOf", "not", "if", "patternProperties", "uniqueItems", "prefixItems")


def check_name(name):
    require(NAME.fullmatch(name or ""), f"Invalid name {name!r}: it does not match {NAME.pattern}.")


def check_functions(functions):
    require(len(functions) <= 128, "Invalid 'tools': array too long.")
    for function in functions:
        check_name(function["name"])
        if function.get("strict"):
            schema = function["parameters"]
            is_object = schema.get("type") == "object" and "anyOf" not in schema
            require(is_object, "Invalid schema: the root must be of type 'object'.")
            _check_strict(schema)


def _check_strict(schema):
    for keyword in _NOT_IN_STRICT:
        require(keyword not in schema, f"Invalid schema: {keyword!r} is not permitted.")
    require({"type", "anyOf", "$ref"} & set(schema), "Invalid schema: it must have a 'type' key.")
    require("$ref" not in schema or len(schema) == 1, "Invalid schema: $ref cannot have keywords.")
    types = schema.get("type", [])
    properties = schema.get("properties", {})
    if "object" in types:
        require(
            schema.get("additionalProperties") is False,
            "Invalid schema: 'additionalProperties' is required to be supplied and to be false.",
        )
        require(
            set(schema.get("required", [])) == set(properties),
            "Invalid schema: 'required' is required to include every key in properties.",
        )
    parts = [*properties.values(), *schema.get("anyOf", []), *schema.get("$defs", {}).values()]
    if "array" in types:
        require("items" in schema, "Invalid schema: array schema missing items.")
        parts.append(schema["items"])
    for part in parts:
        _check_strict(part)
