"""The title and main text of a downloaded page."""

import re
from typing import NamedTuple

from agent.text import shortened, well_formed
from agent.web.http import WebFailure

# Indexing more at once would hold SQLite's write lock, and so every turn, for too long.
MAX_PAGE_CHARS = 300_000
# Extraction costs time and memory by the tag, on a thread that no timeout can stop.
MAX_TAGS = 100_000
TITLE_CHARS = 150
# Unclosed tags nest this deep, and there lxml's tree ends without a word, whatever follows.
_AT_THE_DEPTH_LIMIT = "/*" * 255
_HTML_TYPES = frozenset({"text/html", "application/xhtml+xml"})
READABLE_TYPES = _HTML_TYPES | {"text/plain", "text/markdown", "text/csv", "application/json"}
_MEDIA_TYPE = re.compile(r"[a-z]{1,12}/[a-z0-9.+-]{1,30}")
# Control characters, and the tag characters that a model reads and a person cannot see.
_INVISIBLE = re.compile("[\x00-\x08\x0d-\x1f\x7f-\x9f\U000e0000-\U000e007f]")


class Page(NamedTuple):
    url: str
    """Where the redirects ended."""
    title: str
    text: str
    cut: int
    """Characters at the end that were left out."""


def media_type(content_type: str) -> str:
    found = _MEDIA_TYPE.match(content_type.strip().lower())
    return found[0] if found else "of an unknown type"


def extract(url: str, content_type: str, body: bytes) -> Page:
    """Blocks: call it on a thread."""
    from w3lib.encoding import html_to_unicode

    # As a browser does. trafilatura would guess, whatever the page declares.
    _, text = html_to_unicode(content_type, body, url=url)
    title = ""
    if media_type(content_type) in _HTML_TYPES:
        title, text = _article(text)
    if not (text := _visible("\n".join(text.splitlines())).strip()):
        raise WebFailure("it has no text; it may need JavaScript")
    cut = max(len(text) - MAX_PAGE_CHARS, 0)
    return Page(url, one_line(title, TITLE_CHARS), text[:MAX_PAGE_CHARS], cut)


def _article(html: str) -> tuple[str, str]:
    import trafilatura  # slow to import
    from trafilatura.settings import Document

    from agent.retrieval.html_text import title_and_text

    if html.count("<") > MAX_TAGS:
        raise WebFailure(f"it has more than {MAX_TAGS:,} HTML tags")
    tree = trafilatura.load_html(html)
    if tree is None:
        return "", ""
    if tree.xpath(_AT_THE_DEPTH_LIMIT):
        return title_and_text(html)
    found = trafilatura.bare_extraction(
        tree,
        include_comments=False,
        with_metadata=True,  # for the title; the search for a date would double the work
        date_extraction_params={"extensive_search": False},
    )
    page = found if isinstance(found, Document) else Document()
    return page.title or "", page.text or ""


def one_line(text: str, limit: int) -> str:
    return shortened(_visible(" ".join(text.split())), limit)


def _visible(text: str) -> str:
    return _INVISIBLE.sub("", well_formed(text))
