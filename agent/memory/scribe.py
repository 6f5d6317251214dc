"""The utility model, and what makes one of its replies unfit to remember."""

import asyncio

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, SystemMessage

from agent.errors import ModelError
from agent.journal.messages import calls_of
from agent.memory.excerpts import excerpt
from agent.memory.tokens import PER_MESSAGE, count_tokens
from agent.providers import Chat
from agent.settings import Settings
from agent.text import well_formed

_UNFINISHED = {
    "length",
    "max_tokens",
    "max_output_tokens",
    "incomplete",
    "content_filter",
    "refusal",
}
_WHY_IT_ENDED = ("finish_reason", "stop_reason", "done_reason", "status")


class UnfitReply(ModelError):
    """Its text never quotes the reply, so it may be logged."""


class Scribe:
    def __init__(self, model: BaseChatModel, settings: Settings) -> None:
        self._chat = Chat(model, settings)
        self._timeout = settings.utility_timeout_seconds

    async def write(self, task: str, material: str, budget: int) -> str:
        """The model's whole reply, to a request of at most `budget` tokens."""
        request = [SystemMessage(task), HumanMessage(excerpt(material, room_for(task, budget)))]
        async with asyncio.timeout(self._timeout):
            reply = await self._chat.ask(request)
        endings = {str(reply.response_metadata.get(key)).lower() for key in _WHY_IT_ENDED}
        if endings & _UNFINISHED or reply.additional_kwargs.get("refusal"):
            raise UnfitReply("cut off or refused")
        # Some servers leave a reasoning model's thoughts in the text.
        text = reply.text.rpartition("</think>")[2].strip()
        if not text or text.startswith("<think>") or calls_of(reply):
            raise UnfitReply("no text")
        return well_formed(text)


def room_for(task: str, budget: int) -> int:
    """The tokens that are left for material."""
    return budget - count_tokens(task) - 2 * PER_MESSAGE


def cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, UnfitReply) else type(error).__name__
