"""A document's chunks, each under the Markdown headings that lead to it."""

import re
from collections.abc import Iterator

from agent.retrieval import Passage, chunks
from agent.text import shortened

_LONGEST_HEADING = 120
_HEADING_OR_FENCE = re.compile(r"^(?:(#{1,6})[ \t]+(\S.*)| {0,3}(`{3,}|~{3,})(.*))", re.MULTILINE)


def opening_title(text: str) -> str:
    found = _HEADING_OR_FENCE.match(text.lstrip().partition("\r")[0])
    return _name(found[2]) if found and found[1] == "#" else ""


def passages(document_id: str, title: str, text: str, size: int) -> list[Passage]:
    found = []
    title = _name(title)
    for start, stop, names in _sections(text):
        path = dict.fromkeys(filter(None, [title, *names]))
        found += [
            Passage(chunk.text, document_id, " > ".join(path) or None, start + chunk.start)
            for chunk in chunks(text[start:stop], size)
        ]
    return found


def _sections(text: str) -> Iterator[tuple[int, int, list[str]]]:
    above: dict[int, str] = {}
    start = body = 0
    for heading in _headings(text):
        # A heading with nothing under it joins the next section.
        if text[body : heading.start()].strip():
            yield start, heading.start(), list(above.values())
            start = heading.start()
        level, body = len(heading[1]), heading.end()
        above = {n: name for n, name in above.items() if n < level} | {level: _name(heading[2])}
    yield start, len(text), list(above.values())


def _headings(text: str) -> Iterator[re.Match[str]]:
    open_fence = ""
    for line in _HEADING_OR_FENCE.finditer(text):
        fence, rest = line[3], line[4]
        if not fence:
            if not open_fence:
                yield line
        elif not open_fence:
            open_fence = "" if "`" in rest else fence
        elif fence.startswith(open_fence) and not rest.strip():
            open_fence = ""


def _name(heading: str) -> str:
    return shortened(" ".join(heading.split()), _LONGEST_HEADING)
