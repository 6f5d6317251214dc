"""The default serialiser: it builds only listed classes, and says so when it meets another."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import ormsgpack
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph._internal import _serde
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde._msgpack import SAFE_MSGPACK_TYPES

from agent.errors import ConfigurationError, StorageError

ClassName = tuple[str, ...]

# Messages are most of most states, and pydantic's dump and validation most of their cost.
_MESSAGES: dict[str, type[BaseMessage]] = {
    "human": HumanMessage,
    "ai": AIMessage,
    "tool": ToolMessage,
    "system": SystemMessage,
}
_MESSAGE_TYPES = {message_class: name for name, message_class in _MESSAGES.items()}
_MESSAGE_FIELDS = {name: set(known.model_fields) for name, known in _MESSAGES.items()}
_PLAIN_DATA_ONLY = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
_NAMES_A_CLASS = range(jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG, jsonplus.EXT_PYDANTIC_V2 + 1)


def ask_graphs_for_their_classes() -> None:
    """Make `compile` tell a checkpointer the classes in the graph's schema, by `with_allowlist`.

    LangGraph does so only in its strict mode. This half of that mode forbids nothing.
    """
    _serde.STRICT_MSGPACK_ENABLED = True  # type: ignore[attr-defined]


class SafeSerializer:
    """LangGraph's strict serialiser would return an unlisted object as a dict; this one raises."""

    def __init__(self, classes: Iterable[type | ClassName] = ()) -> None:
        self.listed = frozenset(
            (c.__module__, c.__name__) if isinstance(c, type) else c for c in classes
        )
        self._general = jsonplus.JsonPlusSerializer(allowed_msgpack_modules=self.listed)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        name = _MESSAGE_TYPES.get(type(obj))
        if name and not obj.__pydantic_extra__:
            with suppress(ormsgpack.MsgpackEncodeError):
                return name, ormsgpack.packb(obj.__dict__, option=_PLAIN_DATA_ONLY)
        return self._general.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        name, packed = data
        if name in _MESSAGES:
            return _message(name, ormsgpack.unpackb(packed))
        if name == "msgpack":
            objects: list[tuple[int, bytes]] = []
            plain = _unpack(packed, objects)
            if not objects:
                return plain
            self._check(objects)
        elif name not in ("null", "bytes", "bytearray"):
            raise StorageError(
                f"A checkpoint holds data of type {name!r}, which another serialiser wrote. Pass "
                "that one to build_saver as `serde`."
            )
        return self._general.loads_typed(data)

    def _check(self, objects: list[tuple[int, bytes]]) -> None:
        while objects:
            code, packed = objects.pop()
            fields = _unpack(packed, objects)
            if code not in _NAMES_A_CLASS or (name := tuple(fields[:2])) in SAFE_MSGPACK_TYPES:
                continue
            dotted = ".".join(name)
            if name not in self.listed:
                raise ConfigurationError(
                    f"A checkpoint holds an object of class {dotted!r}, which is not listed, so it "
                    "was not built. If the class is yours, pass it to "
                    "build_saver(allowed_classes=[...]). Nothing is lost."
                )
            if not hasattr(sys.modules.get(name[0]), name[1]):
                raise ConfigurationError(
                    f"A checkpoint holds an object of class {dotted!r}, which cannot be found by "
                    "that name. Define the class at the top level of its module."
                )


def _unpack(packed: bytes, objects: list[tuple[int, bytes]]) -> Any:
    """The plain data in `packed`. What would be an object is added to `objects` instead."""
    return ormsgpack.unpackb(
        packed, ext_hook=lambda *found: objects.append(found), option=ormsgpack.OPT_NON_STR_KEYS
    )


def _message(name: str, fields: dict[str, Any]) -> BaseMessage:
    message_class = _MESSAGES[name]
    if fields.keys() != _MESSAGE_FIELDS[name]:  # from another version of LangChain
        return message_class(**fields)
    message = message_class.__new__(message_class)
    message.__setstate__(
        {
            "__dict__": fields,
            "__pydantic_fields_set__": set(fields),
            "__pydantic_extra__": {},
            "__pydantic_private__": None,
        }
    )
    return message
