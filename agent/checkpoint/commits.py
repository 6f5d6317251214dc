"""Lets a step's pending writes share one commit with the checkpoint that follows them."""

import asyncio
from typing import Any, NamedTuple

from agent.checkpoint.compression import compress
from agent.checkpoint.queries import value_id
from agent.db import Database, Rows
from agent.db.schema.checkpoints import VALUE, checkpoints

Row = dict[str, Any]
# LangGraph sends the checkpoint a moment after the writes, and does not wait for them meanwhile.
_LINGER_SECONDS = 0.01


class Addition(NamedTuple):
    """Checkpoints or writes, and the values that they bring."""

    rows: list[Row]
    values: dict[bytes, bytes]


def rows_of(thread: int, *additions: Addition) -> list[Row]:
    values = {digest: packed for added in additions for digest, packed in added.values.items()}
    place = {"thread": thread, "kind": VALUE, "ns": "", "slot": ""}
    return [
        *(row for added in additions for row in added.rows),
        *(place | {"id": value_id(d), "data": compress(packed)} for d, packed in values.items()),
    ]


class Commits:
    """Each method returns once its own rows are on disk, or raises `Conflict`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # By event loop and thread, so each entry is touched by one loop only.
        self._waiting: dict[tuple[object, int], dict[asyncio.Future[bool], Addition]] = {}

    async def now(self, thread: int, addition: Addition) -> None:
        riders = self._waiting.pop((asyncio.get_running_loop(), thread), {})
        has_landed = False
        try:
            rows = rows_of(thread, *riders.values(), addition)
            await self._database.insert(Rows(checkpoints, rows, skip_existing=True))
            has_landed = True
        finally:
            for carried in riders:
                if not carried.done():
                    carried.set_result(has_landed)

    async def soon(self, thread: int, addition: Addition) -> None:
        loop = asyncio.get_running_loop()
        key, carried = (loop, thread), loop.create_future()
        self._waiting.setdefault(key, {})[carried] = addition

        def stop_waiting() -> None:
            riders = self._waiting.get(key, {})
            if riders.pop(carried, None):
                if not riders:
                    del self._waiting[key]
                if not carried.done():
                    carried.set_result(False)

        timer = loop.call_later(_LINGER_SECONDS, stop_waiting)
        try:
            if await carried:
                return
        finally:
            timer.cancel()
            stop_waiting()
        await self.now(thread, addition)
