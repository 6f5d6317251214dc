"""`turnkeep calls`."""

import json
from typing import Any

import click
from langgraph.types import Command

from agent.cli.common import (
    json_option,
    limit_option,
    open_agent,
    open_journal,
    runs_async,
    user_option,
)
from agent.cli.output import as_json_text, local_time, show, show_json, show_table
from agent.journal.ledger import Ledger, LedgerEntry
from agent.journal.vocabulary import Status
from agent.text import shortened

call_argument = click.argument("key", metavar="CALL")
thread_option = click.option("--thread", "thread_id", help="Only this thread's calls.")


def show_calls(entries: list[LedgerEntry]) -> None:
    rows = [
        (
            *(entry.call_key[:12], entry.thread_id, entry.tool, entry.status, entry.attempts),
            local_time(entry.updated_at),
            shortened(as_json_text(entry.arguments), 60),
        )
        for entry in entries
    ]
    headings = ["CALL", "THREAD", "TOOL", "STATUS", "ATTEMPTS", "UPDATED", "ARGUMENTS"]
    show_table(headings, rows, "No calls.")


@click.group()
def calls() -> None:
    """The ledger of tool calls. CALL is a call's key, or its first six characters or more."""


@calls.command("list")
@thread_option
@user_option
@click.option("--status", type=click.Choice([status.value for status in Status]))
@click.option("--tool")
@click.option("--attention", "needs_attention", is_flag=True, help="Only those that need a person.")
@limit_option(100)
@json_option
@runs_async
async def list_command(as_json: bool, **filters: Any) -> None:
    """List calls, the most recently changed first."""
    entries = await Ledger(open_journal()).list(**filters)
    if as_json:
        show_json([entry._asdict() for entry in entries])
    else:
        show_calls(entries)


@calls.command()
@call_argument
@click.option("--args", "edited", help="Run it with these arguments instead, given as JSON.")
@json_option
@runs_async
async def approve(key: str, edited: str | None, as_json: bool) -> None:
    """Approve a waiting call, and carry on with its turn."""
    decision: dict[str, Any] = {"type": "approve"}
    if edited is not None:
        try:
            decision = {"type": "edit", "edited_action": {"args": json.loads(edited)}}
        except ValueError as error:
            raise click.BadParameter(f"not JSON: {error}", param_hint="--args") from None
    await _decide(key, decision, as_json)


@calls.command()
@call_argument
@click.option("--reason", default="", help="What the model is told.")
@json_option
@runs_async
async def reject(key: str, reason: str, as_json: bool) -> None:
    """Reject a waiting call, and carry on with its turn."""
    await _decide(key, {"type": "reject", "message": reason}, as_json)


async def _decide(key: str, decision: dict[str, Any], as_json: bool) -> None:
    from agent.cli.turns import run_and_report

    agent = open_agent()
    entry = await agent.calls.get(key)
    bound = decision | {"call": entry.call_key, "arguments_hash": entry.arguments_hash}
    resume: Command[Any] = Command(resume={"decisions": [bound]})
    await run_and_report(agent, resume, entry.thread_id, as_json=as_json)


@calls.command()
@call_argument
@click.option("--happened/--did-not-happen", default=None, help="What you found. One is needed.")
@click.option("--note", default="", help="What else the model is told, such as a receipt.")
@thread_option
@json_option
@runs_async
async def resolve(key: str, happened: bool | None, as_json: bool, **details: Any) -> None:
    """Record the real outcome of a call that is in doubt."""
    if happened is None:
        raise click.UsageError("Pass --happened or --did-not-happen.")
    entry = await Ledger(open_journal()).resolve(key, happened=happened, **details)
    if as_json:
        show_json(entry._asdict())
    else:
        show(f"Call {entry.call_key} is now {entry.status}.")


@calls.command()
@json_option
@runs_async
async def stats(as_json: bool) -> None:
    """Count outcomes, and time the successes, for each tool."""
    found = await Ledger(open_journal()).stats()
    if as_json:
        show_json([tool._asdict() for tool in found])
        return
    rows = [
        (*tool[:5], *(None if s is None else f"{s * 1000:.0f}" for s in tool[5:])) for tool in found
    ]
    headings = ["TOOL", "CALLS", "DONE", "FAILED", "IN DOUBT", "MEAN MS", "MAX MS"]
    show_table(headings, rows, "No calls.")
