"""Reading cases from JSON Lines, or from CSV as a spreadsheet saves it."""

import csv
import difflib
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from agent.errors import InvalidInput
from agent.evals.cases import Case, checked_cases

DESK_CASES = Path(__file__).with_name("support_desk.jsonl")
MAX_FILE_BYTES = 64 * 2**20
_COLUMNS = tuple(Case.model_fields)
_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 50
_ONE_A_LINE = "Write one case on each line, with no list around them."

Located = Iterator[tuple[str, dict[str, Any]]]


def read_cases(path: str | os.PathLike[str], encoding: str = "utf-8-sig") -> list[Case]:
    """The cases of a file. A fault raises `InvalidInput`, which names the line."""
    try:
        text = _text_of(path, encoding)
        is_json = Path(path).suffix.lower() in (".jsonl", ".ndjson", ".json")
        is_json = is_json or text.lstrip().startswith("{")
        return checked_cases(_json_lines(text) if is_json else _csv_rows(text))
    except InvalidInput as error:
        raise InvalidInput(f"{os.fspath(path)}: {error}") from None


def _text_of(path: str | os.PathLike[str], encoding: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InvalidInput(f"The file is over the limit of {MAX_FILE_BYTES // 2**20} MB.")
        return io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except (OSError, LookupError) as error:
        raise InvalidInput(f"The file cannot be read ({error}).") from None
    except UnicodeError:
        raise InvalidInput(
            f"The file is not {encoding.removesuffix('-sig').upper()} text. Save it as CSV UTF-8, "
            "or name its encoding, as in --encoding gbk or --encoding utf-16."
        ) from None


@lru_cache(maxsize=256)
def _column(heading: str) -> str:
    """`Expected intent`, `expectedIntent` and `EXPECTED_INTENT` are one column."""
    letters = re.sub(r"[\W_]", "", heading.casefold())
    return next((name for name in _COLUMNS if name.replace("_", "") == letters), heading.strip())


@lru_cache(maxsize=256)
def _fault_in(columns: tuple[str, ...]) -> str | None:
    """Other columns are ignored, unless that would silently drop an expectation."""
    for name in _COLUMNS:
        if columns.count(name) > 1:
            return f"{name!r} is there twice"
    absent = [name for name in _COLUMNS if name not in columns]
    for other in (column for column in columns if column not in _COLUMNS):
        meant = difflib.get_close_matches(other.casefold(), absent, 1, cutoff=0.85)
        if meant := meant or [name for name in absent if name == f"expected_{other.casefold()}"]:
            return f"{other!r} is not a known column; did you mean {meant[0]!r}?"
    return None


def _check_columns(columns: list[str], line: int) -> None:
    if fault := _fault_in(tuple(columns)):
        raise InvalidInput(f"line {line}: {fault}")


def _json_lines(text: str) -> Located:
    for line, content in enumerate(text.split("\n"), 1):
        if not content.strip():
            continue
        try:
            fields = json.loads(content)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise InvalidInput(
                f"line {line}: not one whole JSON object ({reason}). {_ONE_A_LINE}"
            ) from None
        if not isinstance(fields, dict):
            raise InvalidInput(f"line {line}: not a JSON object. {_ONE_A_LINE}")
        columns = [_column(name) for name in fields]
        _check_columns(columns, line)
        yield f"line {line}", _known(columns, list(fields.values()))


def _known(columns: list[str], values: list[Any]) -> dict[str, Any]:
    return {name: value for name, value in zip(columns, values, strict=False) if name in _COLUMNS}


def _csv_rows(text: str) -> Located:
    if not text.strip():
        return
    header_line, delimiter, columns = _header(text)
    lines = islice(io.StringIO(text), header_line, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            if "".join(cells[len(columns) :]).strip():
                raise InvalidInput(
                    f"line {line}: {len(cells)} cells under {len(columns)} headings. "
                    f"Put text that holds {delimiter!r} in double quotes."
                )
            fields = _known(columns, cells)
            repeats_header = all(_column(fields.get(n, "")[:20]) == n for n in ("id", "input"))
            if "".join(cells).strip() and not repeats_header:
                yield f"line {line}", fields | {"input": _turns_in(fields.get("input", ""), line)}
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(f"line {line}: not valid CSV ({error}). Check its quotes.") from None


def _header(text: str) -> tuple[int, str, list[str]]:
    """The first line that names `id` and `input`, with its delimiter. Any above it are titles."""
    nearest: tuple[int, list[str]] = (1, ["id", "input"])
    most_known = 0
    for line, content in enumerate(islice(io.StringIO(text), _LINES_BEFORE_HEADER), 1):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                [cells] = csv.reader([content], delimiter=delimiter, skipinitialspace=True)
                columns = [_column(cell) for cell in cells]
                missing = [name for name in ("id", "input") if name not in columns]
                if not missing:
                    _check_columns(columns, line)
                    return line, delimiter, columns
                if (known := len(set(columns) & set(_COLUMNS))) > most_known:
                    most_known, nearest = known, (line, missing)
    line, missing = nearest
    raise InvalidInput(
        f"line {line}: the header has no column {' or '.join(map(repr, missing))}. "
        f"The columns are id and input, and optionally {', '.join(_COLUMNS[2:])}."
    )


def _turns_in(cell: str, line: int) -> Any:
    """Several turns are a JSON list in one cell."""
    if not re.fullmatch(r"""\s*\[\s*["'“{].*\]\s*""", cell, re.S):
        return cell
    try:
        return json.loads(cell, strict=False)
    except (ValueError, RecursionError):
        raise InvalidInput(
            f"line {line}: 'input' looks like a list of turns, but is not valid JSON. "
            'Write ["first", "second"], with straight double quotes.'
        ) from None
