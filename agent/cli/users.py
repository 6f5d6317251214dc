"""`turnkeep users`. Imports are late, so that `--help` does not wait for LangChain."""

import sys
from typing import TYPE_CHECKING

import click

from agent.cli.common import json_option, open_journal, runs_async
from agent.cli.output import local_time, show, show_json, show_table
from agent.errors import NotFound

if TYPE_CHECKING:
    from agent.memory import Memory

user_argument = click.argument("user_id", metavar="USER")


def _open_memory() -> "Memory":
    from agent.checkpoint import saver_on
    from agent.memory import Memory

    journal = open_journal()
    return Memory(journal, saver_on(journal))


@click.group()
def users() -> None:
    """See, correct and erase what is remembered of a user."""


@users.command("show")
@user_argument
@json_option
@runs_async
async def show_command(user_id: str, as_json: bool) -> None:
    """Print a user's profile, and where each fact is from."""
    facts = await _open_memory().facts(user_id)
    if as_json:
        show_json([fact._asdict() for fact in facts])
        return
    rows = [(f.field, f.value, local_time(f.stated_at), f.thread_id or "(set)") for f in facts]
    show_table(["FIELD", "VALUE", "STATED", "THREAD"], rows, "Nothing is known of this user.")


@users.command("set")
@user_argument
@click.argument("field")
@click.argument("value")
@runs_async
async def set_command(user_id: str, field: str, value: str) -> None:
    """Correct or add a field of a profile."""
    await _open_memory().correct_profile(user_id, {field: value})
    show("Set.")


@users.command()
@user_argument
@click.argument("field")
@runs_async
async def unset(user_id: str, field: str) -> None:
    """Remove a field from a profile. The transcripts stay as they are."""
    from agent.memory.facts import field_name

    memory = _open_memory()
    if field_name(field) not in await memory.profile(user_id):
        raise NotFound(f"The profile of {user_id!r} has no field {field!r}.")
    await memory.correct_profile(user_id, {field: None})
    show("Removed.")


@users.command()
@user_argument
@click.argument("query")
@json_option
@runs_async
async def recall(user_id: str, query: str, as_json: bool) -> None:
    """Search a user's threads by words, as the model's recall tool does."""
    found = await _open_memory().recall(query, user_id=user_id)
    if as_json:
        show_json(found.as_data())
    else:
        show(str(found))


@users.command()
@user_argument
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@runs_async
async def delete(user_id: str, yes: bool) -> None:
    """Erase a user's threads, their profile, and all else that came from them."""
    if not yes and sys.stdin.isatty():
        click.confirm(f"Erase user {user_id!r} and all their threads for good?", abort=True)
    memory = _open_memory()
    had_profile = bool(await memory.facts(user_id))
    count = await memory.erase_user(user_id)
    if not count and not had_profile:
        raise NotFound(f"Nothing is stored of user {user_id!r}.")
    show(f"Deleted the user, with {count} thread{'' if count == 1 else 's'}.")
