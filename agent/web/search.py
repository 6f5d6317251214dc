"""One web search: ask the provider, read its pages, and pick passages from the thread's shelf."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from agent.background import in_thread
from agent.breaker import Breaker, BreakerOpen
from agent.errors import InvalidInput
from agent.retrieval import Hit, excerpt, mentions
from agent.settings import Settings
from agent.web.extraction import TITLE_CHARS, Page, one_line
from agent.web.http import cause_of, within
from agent.web.providers import Link, Provider
from agent.web.reader import Reader, Reading
from agent.web.results import Source, WebResult
from agent.web.selection import spread
from agent.web.shelf import PASSAGE_CHARS, Shelf
from agent.web.urls import BlockList, normal_form, web_url

_CANDIDATES = 200
_Read = list[tuple[Link, Reading]]


class Searcher:
    def __init__(
        self,
        settings: Settings,
        provider: Provider,
        reader: Reader,
        shelf: Shelf,
        blocked: BlockList,
    ) -> None:
        self._settings = settings
        self._provider = provider
        self._reader = reader
        self._shelf = shelf
        self._blocked = blocked
        self._breaker = Breaker("web search")

    async def snippets(self, query: str) -> WebResult:
        """The provider's own results."""
        links, degraded = await self._links(query)
        share = self._share(len(links))
        return WebResult([_snippet(link, share) for link in links.values()], degraded)

    async def search(self, query: str, thread: int | None) -> WebResult:
        links, degraded = await self._links(query)
        readings = await asyncio.gather(
            *(self._reader.read(web_url(link.url), thread, list(links)) for link in links.values())
        )
        degraded += tuple(reason for reading in readings for reason in reading.degraded)
        pairs = zip(links.values(), readings, strict=True)
        read = [(link, reading) for link, reading in pairs if not reading.is_blocked]
        if thread is None:
            return WebResult(await self._excerpts(query, read), degraded)
        sources, faults = await self._from_shelf(query, read, thread)
        return WebResult(sources, degraded + faults)

    async def _excerpts(self, query: str, read: _Read) -> list[Source]:
        """With no index to compare the pages, each gets an equal share."""
        share = self._share(len(read))
        sources = [
            (page and await excerpted(page, query, share)) or _snippet(link, share)
            for link, (page, *_) in read
        ]
        return list({source.url: source for source in sources}.values())

    async def _from_shelf(
        self, query: str, read: _Read, thread: int
    ) -> tuple[list[Source], tuple[str, ...]]:
        share = self._share(len(read))
        # What the index cannot speak for has its room first.
        unindexed = [_snippet(link, share) for link, reading in read if not reading.is_indexed]
        room = self._settings.web_search_chars - _size(unindexed)
        listed = {_name(reading) for _, reading in read}
        faults: tuple[str, ...] = ()
        try:
            found = await self._passages(query, thread, room, listed)
        except Exception as error:
            faults = (f"the pages could not be searched: {cause_of(error)}",)
            found = {}
        sources = list(found.values())
        room -= _size(sources)
        # The provider thought these relevant, though no passage stands out. The model has been
        # told of the older ones before, so they are named only if there is nothing better.
        unquoted = [
            link
            for link, reading in read
            if reading.is_indexed and _name(reading) not in found and (reading.is_new or not found)
        ]
        sources += [_snippet(link, room // len(unquoted)) for link in unquoted]
        return sources + unindexed, faults

    def _share(self, sources: int) -> int:
        return self._settings.web_search_chars // max(sources, 1)

    async def _links(self, query: str) -> tuple[dict[str, Link], tuple[str, ...]]:
        """The links to read, by normal form, and why some may be missing."""
        try:
            with self._breaker.attempt():
                async with within(self._settings.web_timeout_seconds):
                    given, shortfall = await self._provider.search(query)
        except BreakerOpen:
            return {}, ("the search provider has been failing, and was not asked",)
        except Exception as error:
            return {}, (f"the search provider failed: {cause_of(error)}",)
        links: dict[str, Link] = {}
        for link in given:
            with suppress(InvalidInput):  # a magnet link, say
                if (url := web_url(link.url)) not in self._blocked:
                    tidy = Link(str(url), link.title or "", link.snippet or "")
                    links.setdefault(normal_form(url), tidy)
        degraded = [f"the search provider fell short: {shortfall}"] if shortfall else []
        if given and not links:
            degraded.append(f"all {len(given)} results are on blocked domains or not web pages")
        limit = min(self._settings.web_results, self._settings.web_pages_per_thread)
        return dict(list(links.items())[:limit]), tuple(degraded)

    async def _passages(
        self, query: str, thread: int, room: int, listed: set[str | None]
    ) -> dict[str, Source]:
        urls = await self._shelf.urls(thread)
        allowed = [name for name, url in urls.items() if web_url(url) not in self._blocked]
        found = await self._shelf.search(thread, query, _CANDIDATES, allowed)
        by_page: dict[str, list[Hit]] = defaultdict(list)
        for hit in spread(found.hits, room, listed):
            by_page[hit.source or ""].append(hit)
        return {
            name: Source(
                urls[name],
                hits[0].heading or "",
                [hit.text for hit in sorted(hits, key=lambda hit: hit.start)],
            )
            for name, hits in by_page.items()
        }


def _name(reading: Reading) -> str | None:
    return reading.page and normal_form(web_url(reading.page.url))


def _size(sources: list[Source]) -> int:
    return sum(len(passage) for source in sources for passage in source.passages)


def _snippet(link: Link, room: int) -> Source:
    text = one_line(link.snippet, min(room, PASSAGE_CHARS)) if room else ""
    return Source(link.url, one_line(link.title, TITLE_CHARS), [text] if text else [], True)


async def excerpted(page: Page, query: str, room: int) -> Source | None:
    """The sentences of one page that best fit `query`, if any does. It needs no index."""

    def work() -> Source | None:
        if len(page.text) > room and not mentions(page.text, query):
            return None
        return Source(page.url, page.title, [excerpt(page.text, query, room)])

    return await asyncio.wrap_future(in_thread(work))
