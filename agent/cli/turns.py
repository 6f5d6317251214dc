"""Runs a turn in the terminal."""

from typing import Any, NamedTuple

import click
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.types import Interrupt

from agent import Agent
from agent.cli.output import as_json_text, show, show_json
from agent.journal.messages import calls_of
from agent.text import shortened

_DETAIL_CHARS = 300


class TurnEnd(NamedTuple):
    answer: str | None
    interrupts: list[Interrupt]


def describe_step(message: BaseMessage) -> list[str]:
    """A line for each call or result in a message."""
    if isinstance(message, ToolMessage):
        return [f"  ← {shortened(' '.join(message.text.split()), _DETAIL_CHARS)}"]
    return [
        f"  → {call['name']} {shortened(as_json_text(call['args']), _DETAIL_CHARS)}"
        for call in calls_of(message)
    ]


async def run_turn(
    agent: Agent, given: Any, thread_id: str, user_id: str | None = None, *, quiet: bool = False
) -> TurnEnd:
    """The assistant's words go to standard output as they come, and calls to standard error."""
    config: Any = {"configurable": {"thread_id": thread_id, "user_id": user_id}}
    modes = ["values", "updates"] if quiet else ["values", "updates", "messages"]
    answer, interrupts, in_line = None, [], False
    try:
        async for mode, chunk in agent.astream(given, config, stream_mode=modes):
            if mode == "values":
                answer = chunk["messages"][-1].text if chunk.get("messages") else None
            elif mode == "messages":
                message, metadata = chunk
                is_ours = metadata.get("langgraph_node") != "execute_tools"
                if is_ours and isinstance(message, AIMessage) and message.text:
                    show(message.text, nl=False)
                    in_line = True
            elif "__interrupt__" in chunk:
                interrupts += chunk["__interrupt__"]
            elif not quiet:
                for line in _steps_in(chunk):
                    if in_line:
                        click.echo()
                    in_line = False
                    show(line, err=True, dim=True)
    finally:
        if in_line:
            click.echo()
    return TurnEnd(None if interrupts else answer, interrupts)


def _steps_in(updates: dict[str, Any]) -> list[str]:
    added = (update.get("messages") for update in updates.values() if update)
    messages = (message for some in added if isinstance(some, list) for message in some)
    return [line for message in messages for line in describe_step(message)]


def action_requests(interrupt: Interrupt) -> list[dict[str, Any]]:
    """The calls to approve; none if a tool is asking a question of its own."""
    requests = interrupt.value.get("action_requests") if isinstance(interrupt.value, dict) else None
    return [request for request in requests or () if "call" in request]


async def run_and_report(
    agent: Agent, given: Any, thread_id: str, user_id: str | None = None, *, as_json: bool
) -> None:
    """For commands that ask nothing: say what the turn came to, or what it waits for."""
    _report(await run_turn(agent, given, thread_id, user_id, quiet=as_json), thread_id, as_json)
    await agent.memory.settle()  # the process is about to end, and a summary may be under way


def _report(end: TurnEnd, thread_id: str, as_json: bool) -> None:
    if as_json:
        status = "waiting" if end.interrupts else "answered"
        pending = [{"id": i.id, "value": i.value} for i in end.interrupts]
        show_json(
            {"thread_id": thread_id, "status": status, "answer": end.answer, "pending": pending}
        )
        return
    for interrupt in end.interrupts:
        for request in action_requests(interrupt):
            show(f"{request['description']} Run: turnkeep calls approve {request['call']}")
        if not action_requests(interrupt):
            show(f"A tool asks: {as_json_text(interrupt.value)}")
            show(f"To answer, run: turnkeep chat --thread {thread_id}")
