"""How providers differ, and which of them a model is."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from agent.errors import ConfigurationError


@dataclass(frozen=True)
class Dialect:
    name: str
    call_id: re.Pattern[str] = re.compile(".+", re.S)
    """The ids that it takes. Any other, and a repeat, is replaced in the request."""
    new_call_id: str = "tk{number:07}"
    one_system_message: bool = True
    """It takes one system message, first, and needs a user message."""
    strict: Literal["never", "each_tool", "all_or_none"] = "never"
    limits_parallel_calls: bool = False
    """It knows `parallel_tool_calls`."""
    reasoning_content: Literal["never", "its_own", "always"] = "never"
    """Which earlier assistant messages carry that field."""


_KIMI_ID = r"functions\.[\w-]+:\d+"  # Kimi stops calling tools if these are rewritten
OPENAI = Dialect(
    "openai",
    call_id=re.compile(".{1,40}"),
    one_system_message=False,
    strict="each_tool",
    limits_parallel_calls=True,
)
RESPONSES = replace(OPENAI, name="responses", call_id=re.compile(".{1,64}"))
DEEPSEEK = Dialect("deepseek", reasoning_content="always")
KIMI = Dialect("kimi", new_call_id="functions.{name}:{number}", reasoning_content="always")
COMPATIBLE = Dialect(
    "compatible",
    call_id=re.compile(_KIMI_ID + "|.{1,40}"),
    limits_parallel_calls=True,
    reasoning_content="its_own",
)
# For a model that is not a `ChatOpenAI`, whose own package words the request.
LANGCHAIN = Dialect("langchain", call_id=re.compile(_KIMI_ID + r"|[\w-]{1,64}", re.A))

_BY_NAME = {dialect.name: dialect for dialect in (OPENAI, RESPONSES, DEEPSEEK, KIMI, COMPATIBLE)}
# The first that matches "model@host" decides.
_SIGNS = (
    ("deepseek", DEEPSEEK),
    ("kimi|moonshot", KIMI),
    (r"^(gpt-\d|chatgpt|o\d)|[@.]openai\.(azure\.)?com$", OPENAI),
)


def choose(name: str | None, model: str, host: str, path: str) -> Dialect:
    """The dialect with this name or, given none, the one that the model and its URL suggest."""
    if name is None:
        place = f"{model}@{host}".lower()
        dialect = next((found for sign, found in _SIGNS if re.search(sign, place)), COMPATIBLE)
    elif name in _BY_NAME:
        dialect = _BY_NAME[name]
    else:
        raise ConfigurationError(f"The dialect {name!r} is not one of {', '.join(_BY_NAME)}.")
    if dialect is DEEPSEEK and path.rstrip("/").endswith("/beta"):
        return replace(dialect, strict="all_or_none")
    if dialect.limits_parallel_calls and re.match(r"o\d", model):  # refused even when false
        return replace(dialect, limits_parallel_calls=False)
    return dialect
