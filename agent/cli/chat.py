"""`turnkeep chat` and `turnkeep ask`."""

import contextlib
import json
import sys
import uuid
from typing import Any

import click
from langchain_core.messages import HumanMessage
from langgraph.types import Command, Interrupt

from agent import Agent, InvalidInput, NotFound, RunError
from agent.background import run_sync
from agent.cli.common import json_option, open_agent, runs_async, user_option
from agent.cli.output import as_json_text, show
from agent.cli.turns import action_requests, run_and_report, run_turn

thread_option = click.option("--thread", "thread_id", help="Continue this thread, or start it.")


def _new_thread_id() -> str:
    return str(uuid.uuid4())  # the form that the LangGraph server also accepts


@click.command()
@click.argument("text")
@thread_option
@user_option
@click.option("--id", "message_id", help="A message id. Sending it again gives the stored answer.")
@json_option
@runs_async
async def ask(
    text: str, thread_id: str | None, user_id: str | None, message_id: str | None, as_json: bool
) -> None:
    """Send TEXT and print the answer. With - as TEXT, read it from standard input."""
    message = HumanMessage(sys.stdin.read() if text == "-" else text, id=message_id)
    thread = _new_thread_id() if thread_id is None else thread_id
    await run_and_report(open_agent(), {"messages": [message]}, thread, user_id, as_json=as_json)
    if thread_id is None and not as_json:
        show(f"To go on, pass --thread {thread}", err=True, dim=True)


@click.command()
@thread_option
@user_option
def chat(thread_id: str | None, user_id: str | None) -> None:
    """Talk with the agent. Ctrl-C stops a turn, and Ctrl-D leaves."""
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  # gives input() line editing, where there is one

    session = _Session(open_agent(), thread_id or _new_thread_id(), user_id)
    model = session.agent.parts.settings.model or "built-in rules (TURNKEEP_MODEL is not set)"
    show(f"Thread {session.thread_id}. Model: {model}. Ctrl-D leaves.", dim=True)
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        session.finish_open_turn()
        while True:
            if text := input("you> ").strip():
                session.talk({"messages": [HumanMessage(text)]})
    show(f"\nTo go on: turnkeep chat --thread {session.thread_id}", dim=True)
    memory = session.agent.memory  # so that the next chat starts with what this one taught
    run_sync(memory.catch_up(user_id) if user_id else memory.settle())


class _Session:
    def __init__(self, agent: Agent, thread_id: str, user_id: str | None) -> None:
        self.agent = agent
        self.thread_id = thread_id
        self._user_id = user_id

    def finish_open_turn(self) -> None:
        try:
            status = run_sync(self.agent.threads.get(self.thread_id)).status
        except NotFound:
            return
        if status == "waiting" or (
            status != "idle"
            and _choose("The last turn is unfinished. Resume it?", "yes", "no") == "yes"
        ):
            self.talk(None)

    def talk(self, given: Any) -> None:
        while interrupts := self._run(given):
            given = Command(resume={interrupt.id: _answer(interrupt) for interrupt in interrupts})

    def _run(self, given: Any) -> list[Interrupt]:
        try:
            return run_sync(run_turn(self.agent, given, self.thread_id, self._user_id)).interrupts
        except KeyboardInterrupt:
            show("\nStopped.", err=True)
        except (InvalidInput, RunError) as error:
            show(f"Error: {error}", err=True, fg="red")
            is_waiting = isinstance(given, Command) or hasattr(error, "pending")
            if is_waiting and run_sync(self.agent.threads.get(self.thread_id)).status == "waiting":
                return self._run(None)  # ask again
        return []


def _answer(interrupt: Interrupt) -> Any:
    if requests := action_requests(interrupt):
        return {"decisions": [_decision(request) for request in requests]}
    question = interrupt.value
    show(question if isinstance(question, str) else as_json_text(question), fg="yellow")
    return input("answer> ")


def _decision(request: dict[str, Any]) -> dict[str, Any]:
    show(request["description"], fg="yellow")
    show(f"  {request['name']} {as_json_text(request['args'])}")
    choice = _choose("Approve?", "yes", "no", "edit")
    if choice == "no":
        return {"type": "reject", "message": input("reason (optional)> ")}
    while choice == "edit":
        try:
            arguments = json.loads(input("arguments as JSON> "))
            return {"type": "edit", "edited_action": {"name": request["name"], "args": arguments}}
        except ValueError as error:
            show(f"That is not JSON: {error}", fg="red")
    return {"type": "approve"}


def _choose(question: str, *choices: str) -> str:
    """No default: a stray Enter must not approve anything."""
    while True:
        typed = input(f"{question} [{'/'.join(choices)}] ").strip().lower()
        for choice in choices:
            if typed and choice.startswith(typed):
                return choice
