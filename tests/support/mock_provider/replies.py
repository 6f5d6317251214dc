"""What a reply function can have the provider send."""

import json
from dataclasses import dataclass, field

from langchain_core.messages import AIMessage


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    """Each is (id, name, the arguments as raw text)."""
    reasoning: str = ""
    finish: str | None = None
    """The label; by default "tool_calls" or "stop"."""
    drop_after: int | None = None
    """Break the connection after this many events of a stream, or in the middle of a body."""
    drop_cleanly: bool = False
    """End the dropped stream as a proxy does, with no error at the level of HTTP."""
    usage: bool = True

    @classmethod
    def of(cls, given):
        if isinstance(given, str):
            return cls(given)
        if not isinstance(given, AIMessage):
            return given
        calls = [(c["id"], c["name"], json.dumps(c["args"])) for c in given.tool_calls]
        calls += [(c["id"], c["name"], c["args"]) for c in given.invalid_tool_calls]
        return cls(given.text, calls)


@dataclass
class Failure(Exception):
    """An HTTP error. Returned by a reply function, it is not counted as a rejection."""

    status: int
    message: str = "Something went wrong."
    code: str | None = None
    param: str | None = None
    headers: dict = field(default_factory=dict)

    def body(self):
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        fields = {"message": self.message, "type": kind, "param": self.param, "code": self.code}
        return {"error": fields}


def require(holds, message, **details):
    if not holds:
        raise Failure(400, message, **details)


def pieces(text):
    """Text as a stream's tokens. Long text comes in about fifty."""
    size = max(4, len(text) // 50)
    return [text[start : start + size] for start in range(0, len(text), size)]


def tokens(value):
    return len(json.dumps(value)) // 4
