"""`turnkeep gc`."""

import time
from datetime import timedelta

import click

from agent.checkpoint import saver_on
from agent.cli.common import json_option, open_journal, runs_async
from agent.cli.output import show, show_json
from agent.db import Conflict
from agent.errors import StorageError
from agent.journal.draft import Draft
from agent.journal.ledger import Ledger
from agent.journal.listing import ThreadInfo, list_threads
from agent.journal.store import Journal
from agent.journal.vocabulary import Phase, Status
from agent.web import Web

_DAYS = click.IntRange(0, 36_500)


@click.command()
@click.option(
    "--checkpoint-days",
    type=_DAYS,
    default=30,
    show_default=True,
    help="Keep checkpoints this long. A thread's latest always stays.",
)
@click.option(
    "--erase-threads-after",
    "thread_days",
    type=_DAYS,
    metavar="DAYS",
    help="Also erase threads, with their transcripts, that have been unused this long.",
)
@click.option("--dry-run", is_flag=True, help="Only count.")
@json_option
@runs_async
async def gc(checkpoint_days: int, thread_days: int | None, dry_run: bool, as_json: bool) -> None:
    """Remove old checkpoints and expired web pages. Transcripts stay, unless asked for."""
    journal = open_journal()
    saver = saver_on(journal)
    counts = {
        "checkpoints": await saver.aprune_older_than(timedelta(checkpoint_days), dry_run=dry_run)
    }
    counts["web_pages"], failed = await Web(journal.settings).sweep(dry_run=dry_run)
    counts["threads"] = 0
    if thread_days is not None:
        cutoff = time.time() - timedelta(thread_days).total_seconds()
        for info in await _unused_threads(journal, cutoff):
            if dry_run:
                counts["threads"] += 1
            elif await _claim(journal, info):
                await saver.adelete_thread(info.thread_id)
                counts["threads"] += 1
    if as_json:
        show_json(counts | {"dry_run": dry_run})
    else:
        listed = ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in counts.items())
        show(f"{'Would remove' if dry_run else 'Removed'}: {listed}.")
    if failed:
        raise StorageError(f"The web pages of {failed} threads could not be removed. Run gc again.")


async def _unused_threads(journal: Journal, cutoff: float) -> list[ThreadInfo]:
    """Not those with a call that a person has yet to settle, and still can."""
    expired = time.time() - journal.settings.approval_ttl_seconds
    unsettled = {
        call.thread_id
        for call in await Ledger(journal).list(needs_attention=True, limit=None)
        if call.status != Status.AWAITING_APPROVAL or call.updated_at > expired
    }
    return [
        info
        for info in await list_threads(journal.database, limit=None)
        if info.updated_at < cutoff
        and info.status != Phase.RUNNING
        and info.thread_id not in unsettled
    ]


async def _claim(journal: Journal, listed: ThreadInfo) -> bool:
    """Hold the thread, so that it accepts no message on its way out. False if it has moved."""
    state = await journal.load(listed.thread_id)
    if await list_threads(journal.database, thread_id=listed.thread_id) != [listed]:
        return False
    draft = Draft(state, lease_seconds=journal.settings.lease_seconds)
    draft.mark(Phase.RUNNING)
    try:
        await journal.commit(draft, "erasure_claimed")
    except Conflict:
        return False
    return True
