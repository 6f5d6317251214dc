"""A case: what is said to the agent, and what should come of it."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from agent.errors import InvalidInput
from agent.text import checked_id, well_formed

MAX_CASES = 100_000
_BETWEEN_TOOLS = re.compile(r"[\s,;|，；、]+")


def digest(value: Any) -> str:
    canonical = json.dumps(value, sort_keys=True, default=str)
    return hashlib.blake2b(canonical.encode(), digest_size=8).hexdigest()


class Case(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    id: str
    input: str | list[str]
    """One message, or the user's messages of several turns."""
    expected_intent: str | None = None
    expected_tools: list[str] | None = None
    """None expects nothing; an empty list expects that no tool is called."""
    reference: str | None = None
    """A good answer, for the judge."""
    user_id: str | None = None
    """Whom the tools take the user for."""

    @property
    def turns(self) -> list[str]:
        return [self.input] if isinstance(self.input, str) else self.input

    @property
    def fingerprint(self) -> str:
        """Two runs share a case only if this is the same: an edited case is another case."""
        tools = self.expected_tools and sorted(name.casefold() for name in self.expected_tools)
        intent = self.expected_intent and self.expected_intent.casefold()
        return digest([self.id, self.turns, intent, tools, self.reference, self.user_id])

    @field_validator("id", "user_id", mode="before")
    @classmethod
    def _id(cls, value: Any) -> str | None:
        return (text := _text(value)) and checked_id(text, "id")

    @field_validator("expected_intent", "reference", mode="before")
    @classmethod
    def _optional_text(cls, value: Any) -> str | None:
        return _text(value)

    @field_validator("input", mode="before")
    @classmethod
    def _turns(cls, value: Any) -> str | list[str]:
        turns = [_user_text(turn) for turn in (value if isinstance(value, list) else [value])]
        if not turns:
            raise ValueError("it is empty")
        return turns if len(turns) > 1 else turns[0]

    @field_validator("expected_tools", mode="before")
    @classmethod
    def _tool_names(cls, value: Any) -> list[str] | None:
        if not isinstance(value, list | tuple):
            if (text := _text(value)) is None:
                return None
            value = [] if text.casefold() == "none" else _BETWEEN_TOOLS.split(text.strip("[]"))
        names = ((_text(name) or "").strip("'\"") for name in value)
        return list(dict.fromkeys(filter(None, names)))


def _text(value: Any) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str | int | float):
        raise ValueError(f"it should be text, not a {type(value).__name__}")
    return well_formed(str(value)).replace("\r\n", "\n").strip() or None


def _user_text(turn: Any) -> str:
    if isinstance(turn, Mapping):
        if turn.get("role", "user") not in ("user", "human"):
            raise ValueError("it can hold only the user's messages; the agent writes the others")
        turn = turn.get("content")
    if (text := _text(turn)) is None:
        raise ValueError("it has an empty message")
    return text


def checked_cases(given: Iterable[tuple[str, Case | Mapping[str, Any]]]) -> list[Case]:
    """Cases from pairs of a place, such as "line 3", and what stands there."""
    cases: list[Case] = []
    places: dict[str, str] = {}
    for place, fields in given:
        case = fields if isinstance(fields, Case) else _case_at(place, fields)
        if case.id in places:
            raise InvalidInput(f"{place}: duplicate id {case.id!r}, first at {places[case.id]}.")
        if len(cases) == MAX_CASES:
            raise InvalidInput(f"{place}: a run takes at most {MAX_CASES:,} cases.")
        places[case.id] = place
        cases.append(case)
    if not cases:
        raise InvalidInput("There are no cases.")
    return cases


def _case_at(place: str, fields: Mapping[str, Any]) -> Case:
    for name in ("id", "input"):
        if fields.get(name) is None or not str(fields[name]).strip():
            raise InvalidInput(f"{place}: {name!r} is missing.")
    try:
        return Case.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
        raise InvalidInput(f"{place}: bad {fault['loc'][0]!r}: {reason}.") from None


class Spelling:
    """Makes `Refund` and `refund` one label, spelled as it was first seen."""

    def __init__(self, known: Iterable[str]) -> None:
        self._exact = dict.fromkeys(known)
        self._folded = {name.casefold(): name for name in reversed(self._exact)}

    def of(self, label: str) -> str:
        return label if label in self._exact else self._folded.setdefault(label.casefold(), label)

    def applied_to(self, case: Case) -> Case:
        intent = case.expected_intent and self.of(case.expected_intent)
        tools = case.expected_tools and [self.of(name) for name in case.expected_tools]
        return case.model_copy(update={"expected_intent": intent, "expected_tools": tools})
