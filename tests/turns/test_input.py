"""Input that is refused, and input that only looks as if it should be."""

from decimal import Decimal

import pytest
from langchain_core.messages import HumanMessage, ToolMessage

from agent import InvalidInput, effect
from tests.support.models import calls
from tests.support.talk import answer, on, say, transcript


def nested(depth):
    value = {}
    for _ in range(depth):
        value = {"a": value}
    return value


@pytest.mark.parametrize(
    ("given", "config", "cause"),
    [
        (say("hi"), None, "thread id"),
        (say("hi"), on(" "), "thread id"),
        (say("hi"), on("x" * 257), "limit is 256"),
        (say("hi"), on("\ud800"), "not valid Unicode"),
        (say(""), on(), "empty"),
        (say(" \n"), on(), "empty"),
        (say([{"type": "text", "text": ""}]), on(), "empty"),
        (say("x" * 200_001), on(), "max_message_chars"),
        (say([{"type": "x", "x": nested(200)}]), on(), "nested"),
        ({}, on(), "no message"),
        ({"messages": []}, on(), "no message"),
        ("hi", on(), "no message"),
        ({"messages": [{"content": "hi"}]}, on(), "cannot be read"),
        ({"messages": [{"role": "assistant", "content": "hi"}]}, on(), "no new user message"),
        ({"messages": [HumanMessage("a", id="m"), HumanMessage("b", id="m")]}, on(), "Two"),
        ({"messages": [HumanMessage("a", additional_kwargs={"x": object()})]}, on(), "stored"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_input_gets_a_clear_error_and_stores_nothing(graph, given, config, cause):
    with pytest.raises(InvalidInput, match=cause):
        await graph.ainvoke(given, config)
    assert await graph.threads.list() == []
    assert [c async for c in graph.checkpointer.alist(None)] == []


async def test_odd_ids_are_kept_apart(any_graph):
    ids = ["a'b\"c", "{x}", "会话", "a\0b", "ab", "\x1b", "%", "a:b|c", "A", "a", 7]
    for odd in ids:
        for _ in range(2):
            await any_graph.ainvoke(say(f"in {odd!r}", id=str(odd)), on(odd, user_id=odd))
    for odd in ids:
        assert await transcript(any_graph, str(odd)) == [f"in {odd!r}", f"echo: in {odd!r}"]
        assert len(await any_graph.threads.list(user_id=str(odd))) == 1


async def test_nul_and_lone_surrogates_never_break_a_thread(world, database_url):
    odd = "a\0b\ud83d你"

    @effect("read")
    def mirror(text: str, big: int):
        """Returns odd text."""
        return f"{odd} {text} {big}"

    world.model.function = lambda messages: (
        odd + messages[-1].text
        if isinstance(messages[-1], ToolMessage)
        else calls(("mirror", {"text": odd, "big": 10**30}), (odd, {odd: odd}))
    )
    for message_id in ("m1", "m1", "m2"):
        graph = world.agent(database_url, extra_tools=[mirror])
        state = await graph.ainvoke(say(odd, message_id), on())
    clean = "a\0b\ufffd你"
    assert [m.text for m in state["messages"]] == await transcript(graph)
    assert (await transcript(graph))[:3] == [clean, "", f"{clean} {clean} {10**30}"]
    assert len(state["messages"]) == 10
    assert answer((await graph.aget_state(on())).values) == answer(state)


async def test_a_reloaded_message_is_the_message_that_was_stored(world, database_url):
    blocks = [
        {"type": "text", "text": "look"},
        {"type": "image_url", "image_url": {"url": "data:,"}},
    ]
    sent = HumanMessage(blocks, id="m1", name="ann", additional_kwargs={"price": Decimal("1.50")})
    first = await world.agent(database_url).ainvoke({"messages": [sent]}, on())
    assert first["messages"][0] == sent
    assert (await world.agent(database_url).aget_state(on())).values == first
