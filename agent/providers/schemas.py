"""Strict tool schemas, for the tools whose schema can be made strict and still mean the same."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from agent.providers.dialects import Dialect

Schema = dict[str, Any]
_KEYWORDS = {
    *("type", "description", "enum", "const", "anyOf", "pattern", "format", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("items", "minItems", "maxItems", "properties", "required", "additionalProperties"),
}
_ANNOTATIONS = {"default", "title", "examples", "$schema"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_MAX_DEPTH = 10


class _NotStrict(Exception):
    pass


class ToolSchemas:
    def __init__(self, tools: Sequence[BaseTool], dialect: Dialect) -> None:
        self.plain = [convert_to_openai_tool(tool) for tool in tools]
        made = [None if dialect.strict == "never" else _strict_tool(tool) for tool in self.plain]
        if dialect.strict == "all_or_none" and not all(made):
            made = [None] * len(made)
        self.strict = [strict or plain for strict, plain in zip(made, self.plain, strict=True)]
        self.originals = {
            plain["function"]["name"]: plain["function"]["parameters"]
            for strict, plain in zip(made, self.plain, strict=True)
            if strict
        }
        """By name, the schema of each tool that has a strict one."""

    def restore_omissions(self, reply: AIMessage) -> None:
        """Under a strict schema, the model leaves an argument out by saying null."""
        for call in reply.tool_calls:
            if schema := self.originals.get(call["name"]):
                call["args"] = _without_omitted(call["args"], schema)


def _strict_tool(tool: Schema) -> Schema | None:
    schema = tool.get("function", {}).get("parameters", {})
    if schema.get("type") != "object" or "anyOf" in schema:
        return None
    try:
        strict = _strict(schema, depth=0)
    except _NotStrict:
        return None
    return tool | {"function": tool["function"] | {"parameters": strict, "strict": True}}


def _require(holds: object) -> None:
    if not holds:
        raise _NotStrict


def _strict(schema: Any, depth: int) -> Schema:
    _require(isinstance(schema, dict) and depth < _MAX_DEPTH)
    _require(schema.keys() <= _KEYWORDS | _ANNOTATIONS and schema.keys() & {"type", "anyOf"})
    _require("format" not in schema or schema["format"] in _FORMATS)
    _require("(?" not in schema.get("pattern", ""))  # no looking around
    strict = {key: value for key, value in schema.items() if key in _KEYWORDS}
    if schema.get("default") is not None:
        note = f"Default: {schema['default']!r}."
        strict["description"] = f"{schema.get('description', '')} {note}".lstrip()
    if "anyOf" in schema:
        strict["anyOf"] = [_strict(option, depth) for option in schema["anyOf"]]
        # With two, we could not tell which of them a null belongs to.
        _require(all(len(_options(schema, kind)) < 2 for kind in ("object", "array")))
    if "array" in schema.get("type", ()):
        strict["items"] = _strict(schema.get("items"), depth + 1)
    if "object" in schema.get("type", ()):
        strict |= _closed(schema, depth)
    return strict


def _closed(schema: Schema, depth: int) -> Schema:
    given, required = schema.get("properties", {}), schema.get("required", [])
    is_a_free_mapping = depth and not given
    _require(schema.get("additionalProperties", False) is False and not is_a_free_mapping)
    _require(given.keys() >= set(required))
    properties = {name: _strict(part, depth + 1) for name, part in given.items()}
    for name, part in given.items():
        if name in required:
            continue
        if _options(part, "null"):
            _require(part.get("default", ...) is None)  # or null and absent would differ
        else:
            properties[name] = _or_null(properties[name])
    return {"properties": properties, "required": list(given), "additionalProperties": False}


def _or_null(schema: Schema) -> Schema:
    described = {"description": schema.pop("description")} if "description" in schema else {}
    options = schema["anyOf"] if schema.keys() == {"anyOf"} else [schema]
    return {"anyOf": [*options, {"type": "null"}], **described}


def _options(schema: Schema, kind: str) -> list[Schema]:
    """The alternatives in a schema that are of this type."""
    own = [schema] if kind in schema.get("type", ()) else []
    return own + [found for option in schema.get("anyOf", ()) for found in _options(option, kind)]


def _without_omitted(value: Any, schema: Schema) -> Any:
    if isinstance(value, list) and (arrays := _options(schema, "array")):
        return [_without_omitted(item, arrays[0]["items"]) for item in value]
    if not (isinstance(value, dict) and (objects := _options(schema, "object"))):
        return value
    properties, required = objects[0].get("properties", {}), objects[0].get("required", ())
    kept = {}
    for name, item in value.items():
        part = properties.get(name, {})
        if item is not None or not part or name in required or _options(part, "null"):
            kept[name] = _without_omitted(item, part)
    return kept
