"""Tools written for LangGraph's ToolNode work unchanged."""

from typing import Annotated, Any

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, Tool, ToolException, tool
from langgraph.config import get_stream_writer
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from agent import build_agent
from tests.support.models import FunctionModel
from tests.support.talk import answer, on, say, statuses


@tool
def with_runtime(n: int, runtime: ToolRuntime[dict]):
    """Reads its runtime."""
    return f"{n} {runtime.tool_call_id} {len(runtime.state['messages'])} {runtime.context['shop']}"


@tool
async def with_injections(
    messages: Annotated[list, InjectedState("messages")],
    call_id: Annotated[str, InjectedToolCallId],
    store: Annotated[Any, InjectedStore()],
    config: RunnableConfig,
):
    """Reads what is injected."""
    return f"{len(messages)} {call_id} {type(store).__name__} {config['configurable']['thread_id']}"


@tool
def with_command(call_id: Annotated[str, InjectedToolCallId]):
    """Answers with a Command."""
    return Command(update={"messages": [ToolMessage("commanded", tool_call_id=call_id)]})


class Subclassed(BaseTool):
    name: str = "subclassed"
    description: str = "Written as a class."
    handle_tool_error: Any = True

    def _run(self, n: int):
        raise ToolException(f"handled {n}")


single_input = Tool("single_input", str.upper, "Takes one string.")


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ('!with_runtime {"n": 1, "runtime": "forged"}', "1 call_0 2 A"),
        ('!with_injections {"messages": []}', "2 call_0 InMemoryStore t"),
        ("!with_command", "commanded"),
        ('!subclassed {"n": 1}', "handled 1"),
        ('!single_input {"__arg1": "x"}', "X"),
    ],
)
async def test_a_tool_gets_what_it_asks_for(settings, call, result):
    tools = [with_runtime, with_injections, with_command, Subclassed(), single_input]
    graph = build_agent(FunctionModel(), tools, settings=settings, store=InMemoryStore())
    assert (
        answer(await graph.ainvoke(say(call), on(), context={"shop": "A"})) == f"results: {result}"
    )


@pytest.mark.parametrize(
    ("artifact", "kept"),
    [({"rows": [1]}, {"rows": [1]}), (object(), "[A object that could not be stored.]")],
)
async def test_an_artifact_is_kept(settings, artifact, kept):
    @tool(response_format="content_and_artifact")
    def query():
        """Has a by-product."""
        return "one row", artifact

    await build_agent(FunctionModel(), [query], settings=settings).ainvoke(say("!query"), on())
    restarted = build_agent(FunctionModel(), settings=settings)
    assert (await restarted.aget_state(on())).values["messages"][2].artifact == kept
    assert await statuses(restarted) == ["done"]


async def test_return_direct_ends_the_turn_with_the_result(settings):
    model = FunctionModel()
    direct = tool("direct", description="Is the answer.", return_direct=True)(lambda: "as it is")
    graph = build_agent(model, [direct], settings=settings)
    for _ in range(2):
        assert answer(await graph.ainvoke(say("!direct", "m1"), on())) == "as it is"
    assert len(model.requests) == 1
    assert answer(await graph.ainvoke(say("next"), on())) == "echo: next"


def test_stream_writers_reach_the_caller(settings):
    @tool
    def report(runtime: ToolRuntime):
        """Reports progress."""
        runtime.stream_writer("half")
        get_stream_writer()("all")

    graph = build_agent(FunctionModel(), [report], settings=settings)
    assert list(graph.stream(say("!report"), on(), stream_mode="custom")) == ["half", "all"]
