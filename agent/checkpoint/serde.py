"""The default serialiser: it builds only listed classes, and says so when it meets another."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

import ormsgpack
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph._internal import _serde
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde._msgpack import SAFE_MSGPACK_TYPES

from agent.errors import ConfigurationError, StorageError
from agent.journal.messages import unvalidated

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

# Makes `compile` tell a checkpointer the classes in the graph's schema, as in LangGraph's strict
# mode. This half of that mode forbids nothing. Set on import, as subgraphs are compiled early.
_serde.STRICT_MSGPACK_ENABLED = True  # type: ignore[attr-defined]


class SafeSerializer(jsonplus.JsonPlusSerializer):
    """LangGraph's strict serialiser would return an unlisted object as a dict; this one raises."""

    def __init__(self, classes: Iterable[type | ClassName] = ()) -> None:
        super().__init__(allowed_msgpack_modules=None)
        self._listed: set[ClassName] = set()
        self._unpack_ext_hook = jsonplus._create_msgpack_ext_hook(self._listed)
        self.with_msgpack_allowlist(classes)

    def with_msgpack_allowlist(self, extra_allowlist: Iterable[type | ClassName]) -> Self:
        """Changes this serialiser: the LangGraph server would give a copy to its wrapper only."""
        self._listed.update(
            (c.__module__, c.__name__) if isinstance(c, type) else c for c in extra_allowlist
        )
        return self

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        name = _MESSAGE_TYPES.get(type(obj))
        if name and not obj.__pydantic_extra__:
            with suppress(ormsgpack.MsgpackEncodeError):
                return name, ormsgpack.packb(obj.__dict__, option=_PLAIN_DATA_ONLY)
        return super().dumps_typed(obj)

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
        return super().loads_typed(data)

    def _check(self, objects: list[tuple[int, bytes]]) -> None:
        while objects:
            code, packed = objects.pop()
            fields = _unpack(packed, objects)
            if code not in _NAMES_A_CLASS or (name := tuple(fields[:2])) in SAFE_MSGPACK_TYPES:
                continue
            dotted = ".".join(name)
            if name not in self._listed:
                raise ConfigurationError(
                    f"A checkpoint holds an object of class {dotted!r}, which is not listed, so it "
                    "was not built. Nothing is lost. If the class is yours, name it in the "
                    "setting checkpoint_classes, or pass it in build_saver's allowed_classes."
                )
            if not hasattr(sys.modules.get(name[0]), name[1]):
                raise ConfigurationError(
                    f"A checkpoint holds an object of class {dotted!r}, which cannot be found by "
                    "that name. Define it at the top level of a module that is imported."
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
    return unvalidated(message_class, fields, fields)
