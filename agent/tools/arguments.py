"""Checking a call's arguments against its tool's schema, before anything runs."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import pydantic
import pydantic.v1
from langchain_core.tools import BaseTool, Tool

from agent.text import shortened

Arguments = dict[str, Any]
_FAULTS_SHOWN = 10


class BadArguments(Exception):
    """Its text is for the model, or for the person who edited the call."""


def hash_of(arguments: Any) -> str:
    canonical = json.dumps(_whole_floats_as_ints(arguments), sort_keys=True, default=str)
    return hashlib.blake2b(canonical.encode(), digest_size=16).hexdigest()


def _whole_floats_as_ints(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _whole_floats_as_ints(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_floats_as_ints(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def validator_for(tool: BaseTool) -> Callable[[Arguments], Arguments]:
    """A function that raises `BadArguments`, or returns the arguments in normal form.

    The normal form is what we hash, so that "12" and 12, or a default spelled out, are known for
    the same call.
    """
    if isinstance(tool, Tool) and tool.args_schema is None:  # takes one string, by any name
        return _json_schema_validator({"minProperties": 1, "maxProperties": 1})
    offered = tool.tool_call_schema
    if isinstance(offered, dict):
        return _json_schema_validator(offered)
    # The full schema has the author's validators, but also the arguments that we inject.
    full = tool.get_input_schema()
    injects = set(_field_names(full)) != set(_field_names(offered))
    return _model_validator(offered if injects else full)


def _field_names(model: Any) -> list[str]:
    return list(model.model_fields if issubclass(model, pydantic.BaseModel) else model.__fields__)


def _model_validator(model: Any) -> Callable[[Arguments], Arguments]:
    def validate(arguments: Arguments) -> Arguments:
        as_given = {"exclude_defaults": True, "exclude_unset": True}
        try:
            if issubclass(model, pydantic.BaseModel):
                return dict(model.model_validate(arguments).model_dump(**as_given))
            return dict(model.parse_obj(arguments).dict(**as_given))
        except (pydantic.ValidationError, pydantic.v1.ValidationError) as error:
            raise _refusal([(fault["loc"], fault["msg"]) for fault in error.errors()]) from None
        except Exception as error:  # raised by one of the author's validators
            raise _refusal([((), f"{type(error).__name__}: {error}")]) from None

    return validate


def _json_schema_validator(schema: dict[str, Any]) -> Callable[[Arguments], Arguments]:
    import jsonschema
    import referencing

    checker_class = jsonschema.validators.validator_for(schema)
    checker = checker_class(schema, registry=referencing.Registry())  # never fetch a $ref

    def validate(arguments: Arguments) -> Arguments:
        try:
            faults = [(fault.path, fault.message) for fault in checker.iter_errors(arguments)]
        except Exception as error:
            raise _refusal([((), f"the tool's own schema is not valid: {error}")]) from None
        if faults:
            raise _refusal(faults)
        return arguments

    return validate


def _refusal(faults: list[tuple[Any, str]]) -> BadArguments:
    lines = (
        f"{'.'.join(map(str, path)) or 'arguments'}: {shortened(message, 300)}"
        for path, message in faults[:_FAULTS_SHOWN]
    )
    return BadArguments("; ".join(lines))
