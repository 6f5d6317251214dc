"""The ledger for operators: find calls, count them, and settle those in doubt."""

import json
import logging
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, case, func, select

from agent import telemetry
from agent.db.schema.journal import tool_call_ledger as ledger
from agent.errors import InvalidInput, NotFound, StaleDecision, ThreadBusy
from agent.journal.draft import Draft
from agent.journal.listing import list_threads
from agent.journal.store import Journal
from agent.journal.vocabulary import Effect, Phase, Status
from agent.text import well_formed

_SHORTEST_PREFIX = 6


class LedgerEntry(NamedTuple):
    """A row of `tool_call_ledger`."""

    thread_id: str
    user_id: str | None
    turn: int
    call_key: str
    call_id: str
    tool: str
    effect: str
    arguments: dict[str, Any]
    arguments_hash: str
    status: str
    attempts: int
    started_at: float | None
    finished_at: float | None
    result: str | None
    error: str | None
    decided_by: str | None
    inherited: bool
    updated_at: float


class ToolStats(NamedTuple):
    tool: str
    calls: int
    done: int
    failed: int
    in_doubt: int
    mean_seconds: float | None
    max_seconds: float | None


_IS_WAITING = ledger.c.status.in_([Status.AWAITING_APPROVAL.value, Status.IN_DOUBT.value])
_IS_ACTING = (ledger.c.status == Status.RUNNING.value) & (ledger.c.effect != Effect.READ.value)


class Ledger:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    async def list(
        self,
        *,
        thread_id: str | None = None,
        user_id: str | None = None,
        status: str | None = None,
        tool: str | None = None,
        needs_attention: bool = False,
        limit: int | None = 100,
    ) -> "_Entries":
        """The most recently changed first."""
        wanted = {"thread_id": thread_id, "user_id": user_id, "status": status, "tool": tool}
        conditions = [ledger.c[name] == str(v) for name, v in wanted.items() if v is not None]
        if not needs_attention:
            return await self._find(*conditions, limit=limit)
        # Holders are not looked up in the query: Postgres would do so for every call ever started.
        found = await self._find(*conditions, _IS_WAITING | _IS_ACTING, limit=None)
        return [e for e in found if e.status != Status.RUNNING or await self._is_orphan(e)][:limit]

    async def get(self, key: str, *, thread_id: str | None = None) -> LedgerEntry:
        """The call whose key starts with `key`. A copied thread's entry needs its `thread_id`."""
        found = []
        if len(key) >= _SHORTEST_PREFIX and key.isascii() and key.isalnum():
            conditions: list[ColumnElement[bool]] = [
                ledger.c.call_key.between(key, key.ljust(32, "f"))
            ]
            if thread_id is not None:
                conditions.append(ledger.c.thread_id == thread_id)
            found = await self._find(*conditions, limit=None)
        if not found:
            raise NotFound(f"There is no call {key!r}.")
        originals = [entry for entry in found if not entry.inherited] or found
        if len(originals) > 1:
            raise InvalidInput(f"Several calls match {key!r}. Give the whole key and the thread.")
        return originals[0]

    async def stats(self) -> "_Stats":
        def count(status: Status) -> ColumnElement[int]:
            return func.count(case((ledger.c.status == status.value, 1)))

        ran = ledger.c.status == Status.DONE.value
        seconds = case((ran, ledger.c.finished_at - ledger.c.started_at))
        outcomes = map(count, (Status.DONE, Status.FAILED, Status.IN_DOUBT))
        query = (
            select(ledger.c.tool, func.count(), *outcomes, func.avg(seconds), func.max(seconds))
            .where(~ledger.c.inherited)
            .group_by(ledger.c.tool)
            .order_by(ledger.c.tool)
        )
        rows = await self._journal.database.read(lambda c: c.execute(query).all(), slow=True)
        return [ToolStats._make(row) for row in rows]

    async def resolve(
        self,
        key: str,
        *,
        happened: bool,
        note: str = "",
        by: str = "local",
        thread_id: str | None = None,
    ) -> LedgerEntry:
        """Record what a person found out about a call in doubt. The model is told."""
        entry = await self.get(key, thread_id=thread_id)
        state = await self._journal.load(entry.thread_id)
        is_held = await self._journal.leases.is_alive(state.key, state.holder)
        verdict = "took effect" if happened else "did not take effect"
        text = well_formed(f"An operator confirmed that this call {verdict}. {note}".strip())

        def settle(draft: Draft) -> None:
            call = draft.state.find_call(entry.call_key)
            if call is None or call.status not in (Status.IN_DOUBT, Status.RUNNING):
                status = call.status if call else entry.status
                raise StaleDecision(f"Call {entry.call_key} is {status}, so it is not in doubt.")
            if call.status is Status.RUNNING and (is_held or draft.state.holder != state.holder):
                raise ThreadBusy(f"Call {entry.call_key} is still running.")
            settled = call.ended(Status.DONE if happened else Status.FAILED, text)
            # The time that the operator took is not the tool's.
            settled = replace(settled, finished_at=call.finished_at, may_run_elsewhere=False)
            draft.put_call(replace(settled, decided_by=by))

        await self._journal.amend(state, "call_resolved", settle)
        telemetry.emit(
            "call.resolved",
            logging.INFO,
            thread_id=entry.thread_id,
            call_key=entry.call_key,
            happened=happened,
        )
        return await self.get(entry.call_key, thread_id=entry.thread_id)

    async def _is_orphan(self, entry: LedgerEntry) -> bool:
        found = await list_threads(self._journal.database, thread_id=entry.thread_id)
        return any(thread.status == Phase.ABANDONED for thread in found)

    async def _find(self, *conditions: ColumnElement[bool], limit: int | None) -> "_Entries":
        query = (
            select(*(ledger.c[name] for name in LedgerEntry._fields))
            .where(*conditions)
            .order_by(ledger.c.updated_at.desc(), ledger.c.seq.desc())
            .limit(limit)
        )
        rows = await self._journal.database.read(lambda c: c.execute(query).all(), slow=True)
        return [LedgerEntry(*row)._replace(arguments=json.loads(row.arguments)) for row in rows]


# Inside the class, `list` names the method.
_Entries = list[LedgerEntry]
_Stats = list[ToolStats]
