"""`turnkeep kb`."""

import os
import sys
from collections import Counter

import click
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from agent.cli.common import json_option, limit_option, runs_async
from agent.cli.output import inert, local_time, show, show_json, show_table
from agent.errors import NotFound
from agent.knowledge import Added, Knowledge
from agent.knowledge.sources import file_id
from agent.settings import Settings
from agent.text import shortened


@click.group()
def kb() -> None:
    """The knowledge base that `knowledge_search` searches."""


@kb.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@json_option
@runs_async
async def add(paths: tuple[str, ...], as_json: bool) -> None:
    """Add files and folders: Markdown, text, HTML, PDF and DOCX.

    A changed file replaces its old version. If any file fails, the rest go on and the exit
    status is 1.
    """
    counts: Counter[str] = Counter()
    console = Console(stderr=True, soft_wrap=True)
    columns = (SpinnerColumn(), TextColumn("{task.completed} files"), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=None)

        def report(added: Added) -> None:
            counts[added.status] += 1
            bar.advance(task)
            if not as_json and added.status != "unchanged":
                detail = added.reason or _counted(added.chunks, "chunk")
                line = inert(f"{added.status:<8} {added.document_id}: {detail}")
                print(line, file=sys.stderr)  # the live display keeps what is printed above it

        outcomes = await Knowledge().add_files(*paths, progress=report)
    if as_json:
        show_json([added._asdict() for added in outcomes])
    else:
        show(", ".join(f"{count} {status}" for status, count in counts.items()) or "No files.")
    if counts["failed"]:
        raise SystemExit(1)


@kb.command("list")
@limit_option(100)
@click.option("--after", metavar="ID", help="Start after this document.")
@json_option
@runs_async
async def list_command(limit: int, after: str | None, as_json: bool) -> None:
    """List documents, in order of id."""
    found = await Knowledge().documents(limit=limit + 1, after=after)
    page = found[:limit]
    if as_json:
        show_json([document._asdict() for document in page])
    else:
        rows = [
            (d.document_id, shortened(d.title, 40), d.chunks, local_time(d.added_at)) for d in page
        ]
        show_table(["ID", "TITLE", "CHUNKS", "ADDED"], rows, "No documents.")
    if len(found) > limit:
        show("There are more: pass the last id as --after, or raise --limit.", err=True)


@kb.command()
@click.argument("names", nargs=-1, required=True, metavar="ID_OR_PATH...")
@json_option
@runs_async
async def remove(names: tuple[str, ...], as_json: bool) -> None:
    """Remove documents by id, or by the path of their file or folder."""
    knowledge = Knowledge()
    stored = {document.document_id for document in await knowledge.documents()}
    ids = sorted({document_id for name in names for document_id in _named(name, stored)})
    await knowledge.remove(*ids)
    if as_json:
        show_json({"removed": ids})
    else:
        show(f"Removed {_counted(len(ids), 'document')}.")


def _named(name: str, stored: set[str]) -> list[str]:
    path = file_id(name)
    for exact in (name, path):
        if exact in stored:
            return [exact]
    # An empty name, as from an unset shell variable, is not the current folder.
    if name and (inside := [each for each in stored if each.startswith(path + os.sep)]):
        return inside
    raise NotFound(f"There is no document {name!r}. Nothing was removed.")


@kb.command()
@click.argument("words", nargs=-1, required=True, metavar="QUERY")
@limit_option(5)
@click.option("--no-model", is_flag=True, help="Do not rewrite or rerank with the set model.")
@json_option
@runs_async
async def search(words: tuple[str, ...], limit: int, no_model: bool, as_json: bool) -> None:
    """Search as the agent does, and print the best chunks."""
    settings = Settings()
    model = None
    if settings.model and not no_model:
        from agent.providers import configured_model  # slow to import

        model = configured_model(settings)
    result = await Knowledge(settings, model).search(" ".join(words), limit)
    if as_json:
        show_json(result._asdict() | {"hits": [hit._asdict() for hit in result.hits]})
        return
    for reason in result.degraded:
        show(f"Degraded: {reason}.", err=True, fg="yellow")
    for number, hit in enumerate(result.hits, 1):
        show(f"[{number}] {hit.source}  {hit.heading}".rstrip(), bold=True)
        show(hit.text + "\n")
    if not result.hits:
        show("No matches.")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
