"""`turnkeep threads`. Imports are late, so that `list` does not wait for LangChain."""

import sys
import time
from typing import TYPE_CHECKING, Any, TextIO

import click

from agent.cli.common import (
    json_option,
    limit_option,
    open_agent,
    open_journal,
    runs_async,
    user_option,
)
from agent.cli.output import local_time, show, show_json, show_table
from agent.db import Database
from agent.errors import TurnkeepError
from agent.journal.listing import list_threads
from agent.journal.vocabulary import Phase
from agent.settings import Settings

if TYPE_CHECKING:
    from agent.graph.threads import Threads

thread_argument = click.argument("thread_id", metavar="THREAD")


def _open_threads() -> "Threads":
    from agent.checkpoint import saver_on
    from agent.graph.threads import Threads

    journal = open_journal()
    return Threads(journal, saver_on(journal))


@click.group()
def threads() -> None:
    """List, read, export, resume, cancel and delete threads."""


@threads.command("list")
@user_option
@click.option("--status", type=click.Choice([phase.value for phase in Phase]))
@click.option("--before", type=int, help="Continue a listing, from the key that it printed.")
@limit_option(50)
@json_option
@runs_async
async def list_command(as_json: bool, **filters: Any) -> None:
    """List threads, the most recently created first."""
    found = await list_threads(Database(Settings()), **filters)
    if as_json:
        show_json([info._asdict() for info in found])
        return
    rows = [(t.thread_id, t.user_id, t.status, t.turns, local_time(t.updated_at)) for t in found]
    show_table(["THREAD", "USER", "STATUS", "TURNS", "UPDATED"], rows, "No threads.")
    if len(found) == filters["limit"]:
        show(f"For more, pass --before {found[-1].key}", err=True, dim=True)


@threads.command("show")
@thread_argument
@click.option("--after", type=int, default=0, help="Continue from this position.")
@click.option("--limit", type=click.IntRange(1), help="Messages on the page. By default, all.")
@json_option
@runs_async
async def show_command(thread_id: str, after: int, limit: int | None, as_json: bool) -> None:
    """Print a thread's transcript."""
    from agent.cli.transcripts import as_lines

    opened = _open_threads()
    info = await opened.get(thread_id)
    if limit is None:
        entries, next_page = [entry async for entry in opened.read(thread_id, after=after)], None
    else:
        entries, next_page = await opened.transcript(thread_id, after=after, limit=limit)
    if as_json:
        show_json(info._asdict() | {"messages": [e.as_data() for e in entries], "next": next_page})
        return
    show("\n".join(line for entry in entries for line in as_lines(entry)))
    more = f" For more, pass --after {next_page}" if next_page else ""
    show(f"The thread is {info.status}.{more}", err=True, dim=True)


@threads.command()
@thread_argument
@click.option("--format", "form", type=click.Choice(["jsonl", "markdown"]), default="jsonl")
@click.option("--output", "-o", type=click.File("w", encoding="utf-8", lazy=True), default="-")
@runs_async
async def export(thread_id: str, form: str, output: TextIO) -> None:
    """Write a thread's whole transcript as JSON Lines or Markdown."""
    from agent.cli.transcripts import as_json_line, as_markdown

    render = as_json_line if form == "jsonl" else as_markdown
    async for entry in _open_threads().read(thread_id):
        output.write(render(entry))


@threads.command()
@click.argument("thread_id", metavar="[THREAD]", required=False)
@click.option("--abandoned", is_flag=True, help="Resume every turn whose worker died.")
@click.option(
    "--max-age",
    type=click.FloatRange(0),
    default=3600,
    show_default=True,
    help="With --abandoned, leave turns that stopped more than this many seconds ago.",
)
@json_option
@runs_async
async def resume(thread_id: str | None, abandoned: bool, max_age: float, as_json: bool) -> None:
    """Carry on with an unfinished turn."""
    from agent.cli.turns import run_and_report, run_turn

    if abandoned == (thread_id is not None):
        raise click.UsageError("Give either THREAD or --abandoned.")
    agent = open_agent()
    if thread_id is not None:
        await run_and_report(agent, None, thread_id, as_json=as_json)
        if not as_json:
            show(
                f"The thread is {(await agent.threads.get(thread_id)).status}.", err=True, dim=True
            )
        return
    outcomes = {}
    async for crashed in agent.threads.crashed(since=time.time() - max_age):
        try:
            end = await run_turn(agent, None, crashed, quiet=True)
            outcomes[crashed] = "waiting" if end.interrupts else "answered"
        except TurnkeepError as error:
            outcomes[crashed] = f"failed: {error}"
    if as_json:
        show_json([{"thread_id": name, "status": status} for name, status in outcomes.items()])
    else:
        show_table(["THREAD", "OUTCOME"], outcomes.items(), "No worker has left a turn.")
    if any(status.startswith("failed") for status in outcomes.values()):
        raise SystemExit(1)


@threads.command()
@thread_argument
@runs_async
async def cancel(thread_id: str) -> None:
    """Close a thread's open turn. Nothing more of it runs."""
    was_open = await _open_threads().cancel(thread_id)
    show("Cancelled." if was_open else "The thread has no open turn.")


@threads.command()
@thread_argument
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@runs_async
async def delete(thread_id: str, yes: bool) -> None:
    """Erase a thread, with its ledger and all that was remembered from it."""
    opened = _open_threads()
    await opened.get(thread_id)
    if not yes and sys.stdin.isatty():
        click.confirm(f"Erase thread {thread_id!r} for good?", abort=True)
    await opened.delete(thread_id)
    show("Deleted.")
