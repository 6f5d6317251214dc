"""Tools and short cuts for talking to the mock provider."""

import json

from langchain_core.messages import AIMessage, ToolMessage

from agent import Settings, build_agent, effect
from tests.support.models import obey
from tests.support.talk import answer, on, say


class Till:
    def __init__(self):
        self.paid = []

        @effect("once")
        def pay(cents: int = 1):
            """Pay."""
            self.paid.append(cents)
            return f"paid {cents}"

        @effect("read")
        async def look(what: str = "nothing"):
            """Look."""
            return f"saw {what[::-1]}"

        self.tools = [pay, look]

    def agent(self, model, database_url="sqlite:///turnkeep.db", **settings):
        settings = Settings(database_url=database_url, **settings)
        return build_agent(model, self.tools, settings=settings, system_prompt="Be brief.")


def first(*replies):
    """A reply function that gives these, and then obeys."""
    waiting = list(replies)
    return lambda messages: waiting.pop(0) if waiting else obey(messages)


async def streamed(graph, given):
    """The chunks of the assistant's messages, and the last state."""
    chunks, state = [], None
    async for mode, item in graph.astream(given, on(), stream_mode=["messages", "values"]):
        if mode == "values":
            state = item
        elif isinstance(item[0], AIMessage):
            chunks.append(item[0])
    return chunks, state


async def talk(graph, text, stream=False):
    given = None if text is None else say(text)
    return answer((await streamed(graph, given))[1] if stream else await graph.ainvoke(given, on()))


async def stored(graph, kind=AIMessage | ToolMessage):
    page = await graph.threads.transcript("t", limit=1000)
    return [message for message in page.messages if isinstance(message, kind)]


def last_request(provider):
    return json.dumps(provider.requests[-1], ensure_ascii=False)
