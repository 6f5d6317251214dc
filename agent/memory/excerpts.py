"""Text and messages cut down to a number of tokens, with a mark where something is missing."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from agent.journal.messages import calls_of
from agent.memory.tokens import arguments_text, as_text, count_tokens, frame_tokens

_MARK = " [… excerpt: {:,} characters left out …] "
_LEAST_PER_PART = 32
_ARGUMENTS_FRAME = count_tokens(as_text({"excerpt": ""}))
_MOST_CHARS_PER_TOKEN = 8


def shares(wants: Sequence[int], room: int) -> list[int]:
    """Divide `room`: small wants are met in full, and the large ones split the rest evenly."""
    given = list(wants)
    for served, index in enumerate(sorted(range(len(wants)), key=wants.__getitem__)):
        given[index] = min(wants[index], room // (len(wants) - served))
        room -= given[index]
    return given


def excerpt(text: str, tokens: int) -> str:
    """`text` if it fits; otherwise its start and its end."""
    if len(text) <= tokens * _MOST_CHARS_PER_TOKEN and count_tokens(text) <= tokens:
        return text
    room = tokens - count_tokens(_MARK.format(len(text)))
    if room < 0:
        return "…" if tokens >= count_tokens("…") else ""
    head = _chars_within(text, room - room // 4)
    tail = _chars_within(text[: -room * _MOST_CHARS_PER_TOKEN - 1 : -1], room // 4)
    return text[:head] + _MARK.format(len(text) - head - tail) + text[len(text) - tail :]


def excerpts(texts: Sequence[str], tokens: int) -> list[str]:
    """The texts, with the longest cut until all fit together."""
    return list(map(excerpt, texts, shares([count_tokens(text) for text in texts], tokens)))


def _chars_within(text: str, tokens: int) -> int:
    chars = min(len(text), tokens * _MOST_CHARS_PER_TOKEN)
    while (cost := count_tokens(text[:chars])) > tokens:
        chars = chars * tokens // cost
    return chars


def least_tokens(message: BaseMessage) -> int:
    """The smallest size that `cut_message` can be asked for."""
    return frame_tokens(message) + _LEAST_PER_PART * (1 + len(calls_of(message)))


def readable_text(message: BaseMessage) -> str:
    """The message's text, and a mention of each block that is not text."""
    if isinstance(message.content, str) or isinstance(message, AIMessage):
        return str(message.text)
    return "\n".join(
        block
        if isinstance(block, str)
        else str(block.get("text", f"[{block.get('type')} left out]"))
        for block in message.content
    )


def cut_message(message: BaseMessage, tokens: int) -> BaseMessage:
    """A copy within `tokens`. It keeps its calls, and loses attachments and reasoning."""
    calls = calls_of(message)
    texts = [readable_text(message), *map(arguments_text, calls)]
    sizes = [count_tokens(text) for text in texts]
    given = shares(sizes, tokens - frame_tokens(message))
    update: dict[str, Any] = {"content": excerpt(texts[0], given[0]), "additional_kwargs": {}}
    if isinstance(message, AIMessage):
        cut = [
            call if size <= share else {**call, "args": _cut_arguments(call["args"], share)}
            for call, size, share in zip(calls, sizes[1:], given[1:], strict=True)
        ]
        valid = len(message.tool_calls)
        update |= {"tool_calls": cut[:valid], "invalid_tool_calls": cut[valid:]}
    return message.model_copy(update=update)


def _cut_arguments(arguments: Any, tokens: int) -> Any:
    if isinstance(arguments, str):  # of a call that did not parse
        return excerpt(arguments, tokens)
    # Providers want an object. Quoting JSON inside JSON can double its size.
    return {"excerpt": excerpt(as_text(arguments), (tokens - _ARGUMENTS_FRAME) // 2)}
