"""The utility model, and what makes one of its replies unfit to remember."""

import asyncio
from typing import NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from agent.errors import ModelError
from agent.journal.messages import calls_of
from agent.memory.excerpts import excerpt
from agent.memory.tokens import message_tokens
from agent.providers import Chat
from agent.providers.arguments import FINISH_KEYS, early_stop
from agent.settings import Settings
from agent.text import well_formed


class Task(NamedTuple):
    instructions: str
    cue: str
    """It follows the material. Without it, a small model carries the conversation on instead."""

    def room_in(self, budget: int) -> int:
        """The tokens that are left for material."""
        return budget - sum(map(message_tokens, self.request("")))

    def request(self, material: str) -> list[BaseMessage]:
        asked = f"{material}\n\n---\n{self.cue}"
        return [SystemMessage(self.instructions), HumanMessage(asked)]


class UnfitReply(ModelError):
    """Its text never quotes the reply, so it may be logged."""


class Scribe:
    def __init__(self, model: BaseChatModel, settings: Settings) -> None:
        self._chat = Chat(model, settings)
        self._timeout = settings.utility_timeout_seconds

    async def write(self, task: Task, material: str, budget: int) -> str:
        """The model's whole reply, to a request of at most `budget` tokens."""
        request = task.request(excerpt(material, task.room_in(budget)))
        async with asyncio.timeout(self._timeout):
            reply = await self._chat.ask(request)
        if early_stop(reply) or _is_refusal(reply):
            raise UnfitReply("cut off or refused")
        text = without_thoughts(reply.text)
        if not text or text.startswith("<think>") or calls_of(reply):
            raise UnfitReply("no text")
        return well_formed(text)


def _is_refusal(reply: AIMessage) -> bool:
    endings = [reply.response_metadata.get(key) for key in FINISH_KEYS]
    return "refusal" in endings or bool(reply.additional_kwargs.get("refusal"))


def without_thoughts(reply: str) -> str:
    """Some servers leave a reasoning model's thoughts in the text, before the answer."""
    return reply.rpartition("</think>")[2].strip()


def is_language_model(model: BaseChatModel) -> bool:
    """A keyless stand-in says that it is none, and is never asked to write or to judge."""
    return getattr(model, "is_language_model", True)


def cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, UnfitReply) else type(error).__name__
