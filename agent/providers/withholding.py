"""Leaving out of requests what a provider refuses, so that one message cannot ruin a thread.

The first reply that gets through records what was left out, and later requests to that model leave
it out from the start. The stored messages stay whole. The user's latest message is never left out:
if that is what was refused, they must hear of it.
"""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from agent.providers.history import ORIGIN, as_plain_text, is_from

_WITHHELD = "withheld"


class Part(StrEnum):
    CONTENT = "content"
    ATTACHMENTS = "attachments"
    REASONING = "reasoning"


def filtered_ids(messages: Iterable[BaseMessage]) -> set[str]:
    """The messages that a content filter refused. Quoted in a summary, they would trip it again."""
    records = (message.response_metadata.get(_WITHHELD, {}) for message in messages)
    return {key for record in records for key, part in record.items() if part == Part.CONTENT}


class Withholding:
    def __init__(self, messages: Sequence[BaseMessage], origin: str) -> None:
        self._messages = messages
        self._origin = origin
        self._new: dict[str, str] = {}
        self._parts: dict[str | None, str] = {}
        for message in messages:
            if is_from(origin, message):
                self._parts |= message.response_metadata.get(_WITHHELD, {})

    def history(self) -> list[BaseMessage]:
        parts = self._parts
        return [_without(parts[m.id], m) if m.id in parts else m for m in self._messages]

    def widen(self, part: Part) -> bool:
        """Withhold this part of the next likeliest messages. False if none is left to try."""
        for suspects in self._suspects(part):
            if ids := [m.id for m in suspects if m.id and self._parts.get(m.id) != part]:
                self._new |= dict.fromkeys(ids, part.value)
                self._parts |= self._new.items()
                return True
        return False

    def record_in(self, reply: AIMessage) -> None:
        if self._new:
            reply.response_metadata |= {_WITHHELD: self._new, ORIGIN: self._origin}

    def _suspects(self, part: Part) -> Iterator[list[BaseMessage]]:
        latest = next((m for m in reversed(self._messages) if m.type == "human"), None)
        messages = [
            m for m in self._messages if m is not latest and self._parts.get(m.id) != Part.CONTENT
        ]
        replies = [position for position, m in enumerate(messages) if m.type == "ai"]
        unanswered = messages[replies[-1] + 1 :] if replies else messages
        if part is Part.REASONING:
            yield [m for m in messages if m.type == "ai" and isinstance(m.content, list)]
        elif part is Part.ATTACHMENTS:
            for some in (unanswered, messages):
                yield [m for m in some if m.type != "ai" and _has_attachment(m)]
        else:
            yield [m for m in unanswered if m.type == "tool"]
            yield [m for m in unanswered if m.type == "human"]
            yield [m for m in messages if m.type == "tool"]


def _has_attachment(message: BaseMessage) -> bool:
    blocks = message.content if isinstance(message.content, list) else ()
    return any(isinstance(block, dict) and block.get("type") != "text" for block in blocks)


def _without(part: str, message: BaseMessage) -> BaseMessage:
    if isinstance(message, AIMessage):
        return as_plain_text(message)
    if part == Part.ATTACHMENTS:
        text = f"{message.text}\n[An attachment is withheld: the provider refused it.]"
    elif isinstance(message, ToolMessage):
        outcome = "The call succeeded. " if message.status == "success" else ""
        text = (
            f"[{outcome}Its result is withheld: the provider's content filter refused it. "
            "Do not repeat the call; tell the user.]"
        )
    else:
        text = "[This message is withheld: the provider's content filter refused it.]"
    return message.model_copy(update={"content": text})
