"""From a file's bytes to a title and text with Markdown headings. Blocking."""

import io
import zipfile
from collections.abc import Callable
from typing import NamedTuple

from agent.errors import InvalidInput

_MOST_UNPACKED_BYTES = 200_000_000


class Content(NamedTuple):
    title: str | None
    text: str


def _plain(data: bytes) -> Content:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInput(f"It is not UTF-8 (see byte {error.start}). Save it as UTF-8.") from None
    if "\0" in text:
        raise InvalidInput("It holds NUL bytes, so it is UTF-16 or not text. Save it as UTF-8.")
    return Content(None, text)


def _html(data: bytes) -> Content:
    from w3lib.encoding import html_to_unicode

    from agent.retrieval.html_text import title_and_text  # slow to import

    _, page = html_to_unicode(None, data)  # as a browser does
    return Content(*title_and_text(page))


def _pdf(data: bytes) -> Content:
    from pypdf import PdfReader

    pages = enumerate((page.extract_text() for page in PdfReader(io.BytesIO(data)).pages), 1)
    text = "\n\n".join(f"## Page {number}\n{page}" for number, page in pages if page.strip())
    if not text:
        raise InvalidInput("It has no text. A scanned PDF needs OCR first.")
    return Content(None, text)


def _docx(data: bytes) -> Content:
    import docx
    from docx.oxml.ns import qn

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MOST_UNPACKED_BYTES:
            raise InvalidInput(f"It unpacks to more than {_MOST_UNPACKED_BYTES:,} bytes.")
    document = docx.Document(io.BytesIO(data))
    levels = {"Title": 1} | {f"Heading {level}": level for level in range(1, 7)}
    marks = {s.style_id: "#" * levels[s.name] + " " for s in document.styles if s.name in levels}
    parts = []
    # Every paragraph, as python-docx's own lists leave out content controls and tracked insertions.
    for element in document.element.body.iter(qn("w:p")):
        runs = element.xpath("w:r | */w:r | */*/w:r")
        text = marks.get(element.style, "") + "".join(run.text for run in runs)
        holder = element.getparent()
        ends_block = holder.tag != qn("w:tc") or (
            element is holder[-1] and holder.getnext() is None
        )
        parts.append(text + ("\n\n" if ends_block else " | "))
    return Content(None, "".join(parts))


READERS: dict[str, Callable[[bytes], Content]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx", ".txt", ".text", ".rst"), _plain),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _html),
    ".pdf": _pdf,
    ".docx": _docx,
}


def read(suffix: str, data: bytes) -> Content:
    try:
        return READERS[suffix](data)
    except InvalidInput:
        raise
    except ModuleNotFoundError:
        raise InvalidInput(f"{suffix} files need turnkeep's `documents` extra.") from None
    except Exception as error:  # parsers raise anything at a damaged file
        raise InvalidInput(f"It cannot be read as {suffix} ({error}).") from error
