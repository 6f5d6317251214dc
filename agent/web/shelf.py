"""Each thread's pages in SQL. A page counts as seen exactly while it is here and indexed."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, exists, func, or_, select, union

from agent import retrieval, telemetry
from agent.db import Conflict, Database
from agent.db.inserts import Rows, insert_rows
from agent.db.schema.journal import threads
from agent.db.schema.retrieval import collections, passages
from agent.db.schema.web import pages, redirects
from agent.db.sql import Now
from agent.errors import StorageError
from agent.settings import Settings
from agent.web.extraction import Page
from agent.web.urls import normal_form, web_url

PASSAGE_CHARS = 400
_COLLECTION = "web"
_IS_WEB = collections.c.name.endswith(f":{_COLLECTION}") & collections.c.thread.is_not(None)
_IS_OF_PAGE = (collections.c.thread == pages.c.thread) & (passages.c.source == pages.c.page)
_IN_COLLECTION = collections.c.key == passages.c.collection
_IS_INDEXED = exists().where(_IS_WEB, _IN_COLLECTION, _IS_OF_PAGE).correlate(pages)
_STRAY_PASSAGES = (
    select(collections.c.thread, passages.c.source)
    .join_from(collections, passages, _IN_COLLECTION)
    .where(_IS_WEB, ~exists().where(_IS_OF_PAGE).correlate(collections, passages))
    .distinct()
)


class Swept(NamedTuple):
    pages: int
    """Removed or, in a dry run, due."""
    failed: int = 0
    """Threads that could not be swept. The next sweep tries them again."""


class Shelf:
    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings)
        self._index = retrieval.Index(self._database, settings)
        self._cap = settings.web_pages_per_thread
        is_fresh = pages.c.fetched_at > Now() - settings.web_page_ttl_seconds
        self._is_kept = is_fresh & _IS_INDEXED

    async def thread_key(self, thread_id: str) -> int | None:
        statement = select(threads.c.key).where(threads.c.thread_id == thread_id)
        return await self._database.read(lambda connection: connection.scalars(statement).first())

    async def page(self, thread: int, name: str) -> Page | None:
        """`name` is the normal form of the page's URL, or of one that redirected to it."""
        statement = select(pages.c.url, pages.c.title, pages.c.text, pages.c.cut).where(
            _named(thread, name), self._is_kept
        )
        row = await self._database.read(lambda connection: connection.execute(statement).first())
        return Page(*row) if row else None

    async def urls(self, thread: int) -> dict[str, str]:
        """By their normal form, oldest first."""
        statement = (
            select(pages.c.page, pages.c.url)
            .where(pages.c.thread == thread, self._is_kept)
            .order_by(pages.c.fetched_at)
        )
        rows = await self._database.read(lambda connection: connection.execute(statement).all())
        return {row.page: row.url for row in rows}

    async def search(
        self, thread: int, query: str, k: int, names: Sequence[str]
    ) -> retrieval.Found:
        return await self._index.search(_collection(thread), query, k, sources=names)

    async def keep(self, thread: int, origin: str, page: Page, in_use: Sequence[str]) -> None:
        """Index what `origin` led to. The names `in_use` are the last to make room for it."""
        name = normal_form(web_url(page.url))
        batch = await self._index.prepare(
            [
                retrieval.Passage(chunk.text, name, page.title, chunk.start)
                for chunk in retrieval.chunks(page.text, PASSAGE_CHARS)
            ]
        )

        def work(connection: Connection) -> None:
            self._remove(connection, thread)
            is_there = exists().where(pages.c.thread == thread, pages.c.page == name)
            if not connection.scalar(select(is_there)):
                self._make_room(connection, thread, in_use)
                row = {"thread": thread, "page": name, **page._asdict()}
                insert_rows(connection, Rows(pages, [row]))
                retrieval.add(connection, _collection(thread), batch)
            if origin != name:
                row = {"thread": thread, "origin": origin, "page": name}
                insert_rows(connection, Rows(redirects, [row], skip_existing=True))

        await self._database.write(work)

    async def forget(self, thread: int, name: str | None) -> int:
        which = pages.c.thread == thread if name is None else _named(thread, name)
        return await self._clear(thread, which)

    async def sweep(self, dry_run: bool) -> Swept:
        due = union(select(pages.c.thread, pages.c.page).where(~self._is_kept), _STRAY_PASSAGES)
        leftovers = due.subquery()
        by_thread = select(leftovers.c.thread, func.count()).group_by(leftovers.c.thread)
        counts = await self._database.read(lambda c: c.execute(by_thread).all(), slow=True)
        if dry_run:
            return Swept(sum(count for _, count in counts))
        removed = failed = 0
        for thread, _ in counts:  # a transaction each, so that turns commit in between
            try:
                removed += await self._clear(thread)
            except (Conflict, StorageError):
                telemetry.emit("web.sweep_failed", logging.WARNING, thread_key=thread)
                failed += 1
        return Swept(removed, failed)

    async def _clear(self, thread: int, *which: ColumnElement[bool]) -> int:
        def work(connection: Connection) -> int:
            try:
                removed = self._remove(connection, thread, *which)
            except Conflict:
                return 0  # the thread was erased meanwhile, and its pages with it
            if not connection.scalar(select(exists().where(pages.c.thread == thread))):
                retrieval.drop(connection, _collection(thread))
            return removed

        return await self._database.write(work)

    def _make_room(self, connection: Connection, thread: int, in_use: Sequence[str]) -> None:
        is_in_use = _named(thread, *in_use)
        keepers = select(pages.c.page).where(pages.c.thread == thread)
        keepers = keepers.order_by(is_in_use.desc(), pages.c.fetched_at.desc())
        if surplus := connection.scalars(keepers.offset(self._cap - 1)).all():
            self._remove(connection, thread, pages.c.page.in_(surplus))

    def _remove(self, connection: Connection, thread: int, *which: ColumnElement[bool]) -> int:
        """Lock the thread's pages, and remove these, the expired and the half-removed."""
        retrieval.lock(connection, _collection(thread))
        statement = delete(pages).where(pages.c.thread == thread, or_(~self._is_kept, *which))
        names = set(connection.scalars(statement.returning(pages.c.page)))
        strays = connection.execute(_STRAY_PASSAGES.where(collections.c.thread == thread))
        if names := names | {name for _, name in strays}:
            retrieval.remove(connection, _collection(thread), list(names))
        return len(names)


def _collection(thread: int) -> retrieval.Collection:
    return retrieval.Collection(_COLLECTION, thread)


def _named(thread: int, *names: str) -> ColumnElement[bool]:
    led_to = select(redirects.c.page).where(
        redirects.c.thread == thread, redirects.c.origin.in_(names)
    )
    return (pages.c.thread == thread) & (pages.c.page.in_(names) | pages.c.page.in_(led_to))
