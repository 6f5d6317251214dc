"""All of an HTML page's text, with Markdown headings.

An article extractor would drop the lists and short answers of a manual.
"""

import re

from lxml import etree  # type: ignore[import-untyped]

_NOT_CONTENT = frozenset(["title", "script", "style", "template", "noscript", "svg", "nav"])
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_PARAGRAPHS = ("p", "blockquote", "table", "ul", "ol", "dl", "section", "article", "hr")
_LINES = ("div", "li", "tr", "dt", "dd", "br", "summary", "caption", "figcaption", "option")
_CELLS = ("td", "th")
_PAGE_PARTS = ("header", "footer", "aside", "main", "address", "details", "button", "label")
# What is written before and after an element.
_EDGES = {
    **dict.fromkeys(_PARAGRAPHS, ("\n\n", "\n\n")),
    **dict.fromkeys(_LINES + _PAGE_PARTS, ("\n", "\n")),
    **dict.fromkeys(_CELLS, ("", " | ")),
    **{tag: (f"\n\n{'#' * level} ", "\n\n") for level, tag in enumerate(_HEADINGS, 1)},
    "pre": ("\n\n```\n", "\n```\n\n"),
}
_SPACE = re.compile(r"\s+")


def title_and_text(page: str) -> tuple[str, str]:
    parser = etree.HTMLParser(target=_Writer(), encoding="utf-8", huge_tree=True)
    parser.feed(page.encode())
    result: tuple[str, str] = parser.close()
    return result


class _Writer:
    """Takes the parser's events. A tree would silently lose whatever unclosed tags nest deeply."""

    def __init__(self) -> None:
        self._title: list[str] = []
        self._parts = ["\n"]
        self._hiding: list[str] = []
        self._open_pre = 0
        # A cell's first and last line breaks are left out, or its paragraphs would split its row.
        self._cell_start = 0

    def start(self, tag: str, _: object) -> None:
        if tag in _NOT_CONTENT:
            self._hiding.append(tag)
        self._open_pre += tag == "pre"
        self._edge(tag, 0)
        if tag in _CELLS:
            self._cell_start = len(self._parts)

    def end(self, tag: str) -> None:
        while tag in _CELLS and len(self._parts) > self._cell_start and self._parts[-1].isspace():
            self._parts.pop()
        self._edge(tag, 1)
        self._open_pre -= tag == "pre"
        if tag in _NOT_CONTENT:
            self._hiding.pop()

    def data(self, text: str) -> None:
        if self._hiding == ["title"]:
            self._title.append(text)
        if not self._open_pre:
            text = _SPACE.sub(" ", text)
            text = text.lstrip() if self._parts[-1][-1].isspace() else text
        self._write(text)

    def close(self) -> tuple[str, str]:
        return "".join(self._title).strip(), re.sub("\n{3,}", "\n\n", "".join(self._parts)).strip()

    def _edge(self, tag: str, side: int) -> None:
        edge = _EDGES.get(tag, ("", ""))[side]
        if edge.isspace() and not side and len(self._parts) == self._cell_start:
            return
        if edge != "\n" or not self._parts[-1].endswith(("\n", "# ")):
            self._write(edge)

    def _write(self, text: str) -> None:
        if text and not self._hiding:
            self._parts.append(text)
