"""Text that every database, provider and serialiser can take."""

import re
from typing import Any

from agent.errors import InvalidInput

MAX_NESTING = 100
MAX_ID_CHARS = 256
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot carry, with U+FFFD."""
    return text if text.isascii() else _LONE_SURROGATE.sub("\ufffd", text)


def storable(value: Any, depth: int = 0) -> Any:
    """A copy of JSON-like data with well-formed text, and integers past 64 bits as digits."""
    if isinstance(value, str):
        return well_formed(value)
    if depth > MAX_NESTING:
        raise InvalidInput(f"The data is nested more than {MAX_NESTING} levels deep.")
    if isinstance(value, dict):
        return {storable(k): storable(v, depth + 1) for k, v in value.items()}
    if isinstance(value, list):
        return [storable(item, depth + 1) for item in value]
    if isinstance(value, int) and value.bit_length() > 63:
        return str(value)
    return value


def checked_id(value: object, what: str) -> str:
    """An id as text. Ids are refused rather than mended: mending could make two of them one."""
    text = str(value)
    if len(text) > MAX_ID_CHARS:
        raise InvalidInput(f"The {what} has {len(text)} characters; the limit is {MAX_ID_CHARS}.")
    if well_formed(text) != text:
        raise InvalidInput(f"The {what} {text!a} is not valid Unicode.")
    return text


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
