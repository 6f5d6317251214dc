"""A transcript for the terminal, for a script and for a document."""

import re
import textwrap
from datetime import UTC, datetime

from langchain_core.messages import ToolMessage

from agent.cli.output import as_json_text, inert
from agent.journal.messages import calls_of, kind_of
from agent.journal.transcript import TranscriptEntry


def as_json_line(entry: TranscriptEntry) -> str:
    return as_json_text(entry.as_data()) + "\n"


def as_lines(entry: TranscriptEntry) -> list[str]:
    message = entry.message
    lines = [f"  → {call['name']} {as_json_text(call['args'])}" for call in calls_of(message)]
    # Later lines are indented, so that a message cannot pass for another speaker's.
    text = textwrap.indent(message.text, "    ").lstrip()
    if isinstance(message, ToolMessage):
        return [f"  ← [{entry.call.status if entry.call else message.status}] {text}"]
    return [f"{kind_of(message)}: {text}", *lines] if text or not lines else lines


def as_markdown(entry: TranscriptEntry) -> str:
    message = entry.message
    status = f" ({entry.call.status})" if entry.call else ""
    when = f"{datetime.fromtimestamp(entry.at, UTC):%Y-%m-%d %H:%M:%S} UTC"
    blocks: list[str] = [message.text] if message.text else []
    blocks += [f"{call['name']} {as_json_text(call['args'])}" for call in calls_of(message)]
    return f"### {kind_of(message).title()}{status}, {when}\n\n" + "".join(map(_fenced, blocks))


def _fenced(text: str) -> str:
    """In a fence that the text cannot close, so that its HTML and image links stay text."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{inert(text)}\n{fence}\n\n"
