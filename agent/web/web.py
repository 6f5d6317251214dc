"""`Web`: search and fetch from Python, and the same as tools."""

import logging
from typing import TYPE_CHECKING, Any

import httpx

from agent import telemetry
from agent.errors import ConfigurationError, InvalidInput, StorageError
from agent.settings import Settings
from agent.text import well_formed
from agent.web.addresses import Resolver, system_resolver
from agent.web.fetcher import Fetcher
from agent.web.providers import Provider, configured_provider
from agent.web.reader import Reader
from agent.web.results import Source, WebResult
from agent.web.search import Searcher, excerpted
from agent.web.shelf import Shelf, Swept
from agent.web.urls import BlockList, normal_form, web_url

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

MAX_QUERY_CHARS = 400  # Tavily's limit
_NO_DATABASE = "the database failed, so no page was indexed or reused"
_NO_MATCH = "the page has no word of the question, so this is only its first part"
_NO_THREAD = "the thread is not in the database of web search, so no page was kept for it"


class Web:
    """Opens nothing until first used, and needs no closing.

    `provider` replaces the one in `settings`. `resolver` and `transport` replace DNS and HTTP for
    pages; addresses are checked all the same.

    With a `thread_id`, pages are kept for that thread and reused; without one, nothing is stored.
    Bad input raises. A failure of the provider, a page or the index is in the result's `degraded`.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        provider: Provider | None = None,
        resolver: Resolver = system_resolver,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._settings = settings = settings or Settings()
        provider = provider or configured_provider(settings)
        blocked = BlockList(settings.web_blocked_domains)
        fetcher = Fetcher(settings, blocked, resolver, transport)
        self._shelf = Shelf(settings)
        self._reader = Reader(fetcher, self._shelf, blocked, settings.web_timeout_seconds)
        self._searcher = provider and Searcher(
            settings, provider, self._reader, self._shelf, blocked
        )

    def tools(self) -> list["BaseTool"]:
        """`web_search` and `web_fetch`, or none without a provider."""
        from agent.web.tools import web_tools  # LangChain is slow to import, and gc needs none

        return web_tools(self.search, self.fetch) if self._searcher else []

    async def search(self, query: str, *, thread_id: str | None = None) -> WebResult:
        """The passages that best answer `query`, from its results and the thread's other pages."""
        if not self._searcher:
            raise ConfigurationError("Web search needs tavily_api_key or searxng_url.")
        query = _checked(query)
        with telemetry.span("web.search", thread_id=thread_id) as event:
            thread, faults = await self._thread(thread_id)
            if _NO_DATABASE in faults:
                return _reported(await self._searcher.snippets(query), event, *faults)
            return _reported(await self._searcher.search(query, thread), event, *faults)

    async def fetch(
        self, url: str, question: str | None = None, *, start: int = 0, thread_id: str | None = None
    ) -> WebResult:
        """A page's text from character `start` on or, given a `question`, the parts that fit it."""
        target = web_url(url)
        question = _checked(question) if question else None
        with telemetry.span("web.fetch", thread_id=thread_id) as event:
            thread, faults = await self._thread(thread_id)
            reading = await self._reader.read(target, thread)
            if (page := reading.page) is None:
                return _reported(WebResult([]), event, *reading.degraded)
            if not 0 <= start < len(page.text):
                raise InvalidInput(f"start must be from 0 to {len(page.text) - 1} for this page.")
            stop = start + self._settings.web_fetch_chars
            if question:
                rest = page._replace(text=page.text[start:])
                if source := await excerpted(rest, question, stop - start):
                    return _reported(WebResult([source]), event, *reading.degraded, *faults)
                faults.append(_NO_MATCH)
            source = Source(page.url, page.title, [page.text[start:stop]])
            result = WebResult([source], next_start=stop if stop < len(page.text) else None)
            return _reported(result, event, *reading.degraded, *faults)

    async def pages(self, thread_id: str) -> list[str]:
        """The URLs of the pages that a thread keeps, oldest first."""
        thread = await self._shelf.thread_key(thread_id)
        return [] if thread is None else list((await self._shelf.urls(thread)).values())

    async def forget(self, thread_id: str, url: str | None = None) -> int:
        """Remove one of a thread's pages, or all. Returns how many went; none is no error."""
        name = None if url is None else normal_form(web_url(url))
        thread = await self._shelf.thread_key(thread_id)
        return 0 if thread is None else await self._shelf.forget(thread, name)

    async def sweep(self, *, dry_run: bool = False) -> Swept:
        """Remove every thread's expired and half-removed pages. It needs no provider."""
        return await self._shelf.sweep(dry_run)

    async def _thread(self, thread_id: str | None) -> tuple[int | None, list[str]]:
        """The thread's key, or else why pages cannot be kept for it."""
        if thread_id is None:
            return None, []
        try:
            key = await self._shelf.thread_key(thread_id)
        except StorageError:
            return None, [_NO_DATABASE]
        return key, [_NO_THREAD] if key is None else []


def _checked(query: str) -> str:
    if len(query) > MAX_QUERY_CHARS:
        raise InvalidInput(
            f"The query has {len(query)} characters; the limit is {MAX_QUERY_CHARS}."
        )
    if not query.strip():
        raise InvalidInput("The query is empty.")
    return well_formed(query.strip())


def _reported(result: WebResult, event: dict[str, Any], *reasons: str) -> WebResult:
    """Events get counts only: a reason can name a URL, which is a tool's argument."""
    result = result._replace(degraded=result.degraded + reasons)
    counts = {"sources": len(result.sources), "faults": len(result.degraded)}
    event.update(counts)
    if result.degraded:
        telemetry.emit("web.degraded", logging.WARNING, thread_id=event["thread_id"], **counts)
    return result
