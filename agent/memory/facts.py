"""A profile as it is stored: for each field, the newest statement that still stands."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, bindparam, delete, func, insert, select

from agent.db.schema.journal import journal, threads
from agent.db.schema.memory import facts
from agent.errors import InvalidInput
from agent.journal.state import ThreadState
from agent.text import well_formed

MAX_FIELD_CHARS = 60
MAX_VALUE_CHARS = 300


class Fact(NamedTuple):
    field: str
    value: str
    stated_at: float
    thread_id: str | None
    """Where the user said it. None for a correction."""


def field_name(given: str) -> str:
    """One spelling for "Home city", "home-city" and "home_city"."""
    return "_".join(re.findall(r"[^\W_]+", given.casefold()))


def _newest(*apart_by: ColumnElement[Any]) -> Select[Any]:
    """Corrections first, then from new to old, which is the order in which they are kept."""
    is_correction = facts.c.thread.is_(None)
    source = (journal.c.thread == facts.c.thread, journal.c.seq == facts.c.seq)
    is_live = select(journal.c.live).where(*source).scalar_subquery()
    newest_first = (facts.c.stated_at.desc(), is_correction.desc(), facts.c.key.desc())
    place = func.row_number().over(partition_by=(facts.c.field, *apart_by), order_by=newest_first)
    ranked = (
        select(facts, place.label("place"), *apart_by)
        .where(facts.c.user_id == bindparam("user_id"), is_correction | is_live)
        .subquery()
    )
    thread_id = select(threads.c.thread_id).where(threads.c.key == ranked.c.thread)
    return (
        select(ranked, thread_id.scalar_subquery().label("thread_id"))
        .where(ranked.c.place == 1)
        .order_by(ranked.c.thread.is_not(None), ranked.c.stated_at.desc())
    )


def _time_of(seq: Any) -> ColumnElement[float]:
    record = (journal.c.thread == bindparam("viewer"), journal.c.seq == seq)
    return select(journal.c.at).where(*record).scalar_subquery()


# A thread's requests keep their prefix from one summary to the next, so what is said elsewhere
# meanwhile waits for the next. Corrections do not wait.
_is_due = (
    facts.c.thread.is_(None)
    | ((facts.c.thread != bindparam("viewer")) & (facts.c.stated_at <= _time_of(1)))
    | (facts.c.learned_at < func.coalesce(_time_of(bindparam("summary")), 0))
)
_CURRENT = _newest()
_BY_VIEWER = _newest(_is_due.label("is_due"))


def read_facts(connection: Connection, user_id: str) -> list[Fact]:
    rows = connection.execute(_CURRENT, {"user_id": user_id})
    found = (Fact(r.field, r.value, r.stated_at, r.thread_id) for r in rows if r.value is not None)
    return sorted(found)


def facts_for(connection: Connection, state: ThreadState) -> tuple[dict[str, str], bool]:
    """The fields that a thread shows, and whether others wait for its next summary."""
    viewer = {"user_id": state.user_id, "viewer": state.key, "summary": state.summary_seq}
    rows = connection.execute(_BY_VIEWER, viewer).all()
    shown = {row.field: row.value for row in rows if row.is_due and row.value is not None}
    return shown, not all(row.is_due for row in rows)


def checked_changes(changes: Mapping[str, str | None]) -> dict[str, str | None]:
    checked: dict[str, str | None] = {}
    for given, value in changes.items():
        field = field_name(str(given))
        if not 0 < len(field) <= MAX_FIELD_CHARS:
            raise InvalidInput(f"A field's name is 1 to {MAX_FIELD_CHARS} letters or digits.")
        if value is not None:
            value = well_formed(value).strip() if isinstance(value, str) else ""
            if not 0 < len(value) <= MAX_VALUE_CHARS:
                raise InvalidInput(
                    f"The value of {field!r} must be text of 1 to {MAX_VALUE_CHARS} characters."
                )
        checked[field] = value
    return checked


def correct(connection: Connection, user_id: str, changes: Mapping[str, str | None]) -> None:
    """Replace all that is stored of these fields. A removal leaves a row to outrank older words."""
    for field, value in changes.items():
        connection.execute(delete(facts).where(facts.c.user_id == user_id, facts.c.field == field))
        connection.execute(insert(facts).values(user_id=user_id, field=field, value=value))
