"""Texts, files and folders as candidates to import. Blocking."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from agent.errors import InvalidInput
from agent.knowledge import formats
from agent.knowledge.formats import Content
from agent.knowledge.records import Added, Document
from agent.knowledge.sections import opening_title
from agent.settings import Settings
from agent.text import checked_id

_OTHER_TYPE = f"Its type is not one of {' '.join(formats.READERS)}."


class Candidate(NamedTuple):
    """A document that is parsed only if its digest is new."""

    document_id: str
    source: str
    digest: str
    size: int
    content: Callable[[], Content]


def from_documents(
    documents: Iterable[Document], settings: Settings
) -> Iterator[Candidate | Added]:
    for each in documents:
        given_id, text, title, source = each.document_id, each.text, each.title, each.source
        try:
            if not isinstance(text, str):
                raise InvalidInput(f"Its text is {type(text).__name__}, not str.")
            data = text.encode(errors="surrogatepass")
            content = partial(Content, title, text)
            yield _candidate(given_id, source or str(given_id), title, data, content, settings)
        except InvalidInput as error:
            yield Added(str(given_id), "failed", reason=str(error))


def from_paths(
    paths: Iterable[str | os.PathLike[str]], settings: Settings
) -> Iterator[Candidate | Added]:
    for given in paths:
        path = Path(file_id(given))
        if given == "":  # as from an unset shell variable: it must not share the current folder
            yield Added("", "failed", reason="The path is empty.")
        elif os.path.isdir(path):
            yield from _from_folder(path, settings)
        else:
            yield _from_file(path, path.name, settings)


def file_id(path: str | os.PathLike[str]) -> str:
    """Absolute, so that two folders' README.md never replace each other."""
    return os.path.realpath(os.path.expanduser(path))


def _from_folder(top: Path, settings: Settings) -> Iterator[Candidate | Added]:
    folders = [top]
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            yield Added(str(folder), "failed", reason=f"{error.strerror}.")
            continue
        for entry in entries:
            path = Path(entry.path)
            if entry.name.startswith((".", "~$")):  # hidden, or Word's lock on an open file
                continue
            if entry.is_symlink():  # it may lead to something that was never meant to be shared
                yield Added(str(path), "skipped", reason="It is a link; name it to add it.")
            elif entry.is_dir():
                folders.append(path)
            elif path.suffix.lower() in formats.READERS:
                yield _from_file(path, path.relative_to(top).as_posix(), settings)
            else:
                yield Added(str(path), "skipped", reason=_OTHER_TYPE)


def _from_file(path: Path, source: str, settings: Settings) -> Candidate | Added:
    try:
        _check_size(path.stat().st_size, settings)
        if not path.is_file():
            raise InvalidInput("It is not a regular file.")
        if path.suffix.lower() not in formats.READERS:
            raise InvalidInput(_OTHER_TYPE)
        data = path.read_bytes()
        return _candidate(path, source, None, data, partial(_parsed, path, data), settings)
    except OSError as error:
        return Added(str(path), "failed", reason=f"{error.strerror}.")
    except InvalidInput as error:
        return Added(str(path), "failed", reason=str(error))


def _parsed(path: Path, data: bytes) -> Content:
    title, text = formats.read(path.suffix.lower(), data)
    return Content(title or opening_title(text) or path.stem, text)


def _candidate(
    given_id: object,
    source: str,
    title: str | None,
    data: bytes,
    content: Callable[[], Content],
    settings: Settings,
) -> Candidate:
    _check_size(len(data), settings)
    document_id = checked_id(given_id, "document id")
    if given_id is None or not document_id:  # as "None", each such one would replace the last
        raise InvalidInput("The document id is empty.")
    recipe = ascii((source, title, settings.knowledge_chunk_chars)).encode()
    return Candidate(document_id, source, xxh3_128_hexdigest(recipe + data), len(data), content)


def _check_size(size: int, settings: Settings) -> None:
    limit = settings.knowledge_max_document_bytes
    if size > limit:
        raise InvalidInput(f"It has {size:,} bytes; knowledge_max_document_bytes is {limit:,}.")
