"""Printing. Whatever a user, a tool or a model wrote stays text: it cannot drive the terminal."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import click
from rich.cells import cell_len

# Control characters other than tab and newline, direction overrides, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def show(text: str = "", *, nl: bool = True, err: bool = False, **style: Any) -> None:
    click.secho(inert(text), nl=nl, err=err, **style)


def as_json_text(value: Any, indent: int | None = None) -> str:
    # What `inert` writes is also a JSON escape, so the value is unchanged.
    return inert(json.dumps(value, ensure_ascii=False, indent=indent, default=str))


def show_json(value: Any) -> None:
    click.echo(as_json_text(value, indent=2))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    cells = [["-" if v is None else " ".join(inert(str(v)).split()) for v in row] for row in rows]
    if not cells:
        click.echo(empty)
        return
    widths = [max(map(cell_len, column)) for column in zip(headings, *cells, strict=True)]
    for row in (headings, *cells):
        padded = (c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True))
        click.secho("  ".join(padded).rstrip(), bold=row is headings)


def local_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"
