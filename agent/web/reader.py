"""Gets a page for a thread: from its shelf if it is there, and otherwise once from the web."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

import httpx

from agent.web.extraction import Page
from agent.web.fetcher import Fetcher
from agent.web.http import cause_of, within
from agent.web.shelf import Shelf
from agent.web.urls import Blocked, BlockList, normal_form, web_url


class Reading(NamedTuple):
    page: Page | None
    is_new: bool = True
    is_indexed: bool = False
    is_blocked: bool = False
    degraded: tuple[str, ...] = ()


class Reader:
    def __init__(self, fetcher: Fetcher, shelf: Shelf, blocked: BlockList, seconds: float) -> None:
        self._fetcher = fetcher
        self._shelf = shelf
        self._blocked = blocked
        self._seconds = seconds
        # These spare a second download. It is the shelf's key that prevents a second copy.
        self._locks = WeakValueDictionary[tuple[object, int, str], asyncio.Lock]()

    async def read(self, url: httpx.URL, thread: int | None, in_use: Sequence[str] = ()) -> Reading:
        """Never fails: one bad page must not cost a search the others."""
        try:
            async with within(self._seconds):
                if thread is None:
                    reading = Reading(await self._fetcher.get(url))
                else:
                    key = (asyncio.get_running_loop(), thread, normal_form(url))
                    async with self._locks.setdefault(key, asyncio.Lock()):
                        reading = await self._read_once(url, thread, in_use)
        except Exception as error:
            reason = f"{url} was not read: {cause_of(error)}"
            return Reading(None, is_blocked=isinstance(error, Blocked), degraded=(reason,))
        if reading.page and reading.page.cut:
            cut = f"the last {reading.page.cut:,} characters of {url} were left out"
            return reading._replace(degraded=(*reading.degraded, cut))
        return reading

    async def _read_once(self, url: httpx.URL, thread: int, in_use: Sequence[str]) -> Reading:
        name = normal_form(url)
        if page := await self._shelf.page(thread, name):
            # The list may have grown since the page was kept.
            self._blocked.check(url)
            self._blocked.check(web_url(page.url))
            return Reading(page, is_new=False, is_indexed=True)
        page = await self._fetcher.get(url)
        try:
            await self._shelf.keep(thread, name, page, in_use)
        except Exception as error:
            return Reading(page, degraded=(f"{url} was not indexed: {cause_of(error)}",))
        return Reading(page, is_indexed=True)
