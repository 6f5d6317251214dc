"""Templates into responses. Whatever a user, a tool or a model wrote stays text."""

import json
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse

from agent.text import well_formed

_HEADERS = {
    # No script runs, nothing is fetched, and no other site can frame a button of ours.
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def link(request: Request, page: str, **query: object) -> str:
    """A path, with no host: behind a proxy, the server does not know its own."""
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"{request.scope['root_path']}/console{page}{'?' if given else ''}{given}"


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    page = _templates.get_template(template).render(
        link=lambda page="", **query: link(request, page, **query), **values
    )
    return HTMLResponse(well_formed(page), status, _HEADERS)


def _plain_json(value: Any) -> str:
    """Invisible characters are spelt out, so that an operator approves what they read."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _utc(seconds: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(form)


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(json=_plain_json, duration=_duration, utc=_utc)
