"""What the subcommands share."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from agent import Agent
    from agent.journal.store import Journal

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
user_option = click.option("--user", "user_id", help="A user id.")


def limit_option(default: int) -> Callable[[Any], Any]:
    return click.option("--limit", type=click.IntRange(1), default=default, show_default=True)


def runs_async(command: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(*args: Any, **options: Any) -> None:
        asyncio.run(command(*args, **options))

    return run


def open_agent() -> "Agent":
    from agent.desk.assembly import shipped_agent
    from agent.settings import Settings

    return shipped_agent(Settings())


def open_journal() -> "Journal":
    """For commands that need neither the model nor the tools, and work when those are broken."""
    from agent.db import Database
    from agent.journal.store import Journal
    from agent.settings import Settings

    settings = Settings()
    return Journal(Database(settings), settings)
