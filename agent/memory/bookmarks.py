"""How far the index and the profile have read a thread. Any process can carry on from there."""

from typing import Literal, NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, bindparam, func, select, text

from agent.db import Conflict
from agent.db.schema.journal import journal, threads
from agent.db.schema.memory import bookmarks

Reader = Literal["index", "profile"]


class Bookmark(NamedTuple):
    thread: int
    reader: Reader
    seq: int
    failures: int


class Owner(NamedTuple):
    """Whose memory it is: a user's, or where there is no user, one thread's."""

    user_id: str | None
    thread: int | None = None

    @classmethod
    def of(cls, user_id: str | None, thread: int) -> "Owner":
        return cls(user_id, thread if user_id is None else None)


def _stored(column: Column[int]) -> ColumnElement[int]:
    # A subquery, as a join would let the planner read other users' bookmarks.
    own = (bookmarks.c.thread == threads.c.key, bookmarks.c.reader == bindparam("reader"))
    return func.coalesce(select(column).where(*own).scalar_subquery(), 0)


_END = select(func.max(journal.c.seq)).where(journal.c.thread == threads.c.key).scalar_subquery()
_BEHIND = (
    select(threads.c.key, _stored(bookmarks.c.seq), _stored(bookmarks.c.failures))
    .where(_stored(bookmarks.c.seq) < _END)
    .order_by(threads.c.key.desc())
)
_OF_THREAD = _BEHIND.where(threads.c.key == bindparam("thread"))
_of_user = threads.c.user_id == bindparam("user_id")
_OF_USER = _BEHIND.where(_of_user)
_latest = select(threads.c.key).where(_of_user).order_by(threads.c.key.desc()).limit(20)
_OF_USER_LATELY = _BEHIND.where(threads.c.key.in_(_latest.correlate(None)))
_MOVE = text(
    "INSERT INTO turnkeep_bookmarks (thread, reader, seq, failures)"
    " VALUES (:thread, :reader, :to, :failures) ON CONFLICT (thread, reader) DO UPDATE"
    " SET seq = :to, failures = :failures WHERE turnkeep_bookmarks.seq = :seq RETURNING seq"
)


def behind(
    connection: Connection,
    reader: Reader,
    user_id: str | None = None,
    thread: int | None = None,
    *,
    lately: bool = False,
) -> list[Bookmark]:
    """Bookmarks with records after them, newest thread first: of `thread`, or else the user's."""
    query = _OF_THREAD if thread else _OF_USER_LATELY if lately else _OF_USER
    rows = connection.execute(query, {"reader": reader, "user_id": user_id, "thread": thread})
    return [Bookmark(key, reader, seq, failures) for key, seq, failures in rows]


def move(connection: Connection, bookmark: Bookmark, to: int, failures: int = 0) -> None:
    """Raises `Conflict` if another reader came first, or the thread is erased."""
    moved = connection.execute(_MOVE, bookmark._asdict() | {"to": to, "failures": failures})
    if not moved.all():
        raise Conflict("The bookmark has moved.")
