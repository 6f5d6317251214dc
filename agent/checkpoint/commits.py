"""Lets a step's pending writes share one commit with the checkpoint that follows them."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from agent.checkpoint.compression import compress
from agent.checkpoint.queries import value_id
from agent.db import Conflict, Database, Rows
from agent.db.schema.checkpoints import CHECKPOINT, VALUE, checkpoints

Row = dict[str, Any]
# LangGraph sends a checkpoint within this many rounds of the event loop after its step's writes.
_PATIENCE_TICKS = 6


class Addition(NamedTuple):
    """Checkpoints or writes, and the values that they bring."""

    rows: list[Row]
    values: dict[bytes, bytes]
    stored: set[bytes]
    """The values that its writer knows to be stored. It grows as commits land."""


def rows_of(thread: int, *additions: Addition) -> list[Row]:
    values = {d: v for added in additions for d, v in added.values.items() if d not in added.stored}
    place = {"thread": thread, "kind": VALUE, "ns": "", "slot": ""}
    return [
        *(row for added in additions for row in added.rows),
        *(place | {"id": value_id(d), "data": compress(packed)} for d, packed in values.items()),
    ]


@dataclass
class _Lane:
    """The commits of one thread on one event loop."""

    under_way: int = 0
    riders: dict[asyncio.Future[bool], Addition] = field(default_factory=dict)
    """Writes that wait to be taken along. Each is told whether it landed."""


class Commits:
    """Each method returns once its own rows are on disk, or raises `Conflict`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lanes: WeakValueDictionary[tuple[object, int], _Lane] = WeakValueDictionary()

    async def now(self, thread: int, addition: Addition) -> None:
        lane = self._lane(thread)
        riders, lane.riders = lane.riders, {}
        lane.under_way += 1
        has_landed = False
        try:
            additions = (*riders.values(), addition)
            await self._insert(rows_of(thread, *additions), may_overlap=lane.under_way > 1)
            has_landed = True
            for added in additions:
                added.stored.update(added.values)
        finally:
            lane.under_way -= 1
            _tell(riders, has_landed)
            _release_after(lane, _PATIENCE_TICKS)

    async def soon(self, thread: int, addition: Addition) -> None:
        """Join the thread's next commit, if one is asked for before this could have started."""
        lane, landed = self._lane(thread), asyncio.get_running_loop().create_future()
        lane.riders[landed] = addition
        _release_after(lane, _PATIENCE_TICKS)
        if not await landed:
            await self.now(thread, addition)

    async def _insert(self, rows: list[Row], may_overlap: bool) -> None:
        """A value or a write that is there already is no conflict, but a checkpoint is."""
        if not may_overlap:
            with suppress(Conflict):
                return await self._database.insert(Rows(checkpoints, rows))  # one statement
        return await self._database.insert(
            Rows(checkpoints, [row for row in rows if row["kind"] == CHECKPOINT]),
            Rows(
                checkpoints, [row for row in rows if row["kind"] != CHECKPOINT], skip_existing=True
            ),
        )

    def _lane(self, thread: int) -> _Lane:
        return self._lanes.setdefault((asyncio.get_running_loop(), thread), _Lane())


def _release_after(lane: _Lane, ticks: int) -> None:
    if lane.under_way or not lane.riders:
        return
    if ticks:
        asyncio.get_running_loop().call_soon(_release_after, lane, ticks - 1)
    else:
        riders, lane.riders = lane.riders, {}
        _tell(riders, False)


def _tell(riders: Iterable[asyncio.Future[bool]], has_landed: bool) -> None:
    for landed in riders:
        if not landed.done():
            landed.set_result(has_landed)
