"""Changes that the routes and the console make, so that the server's own clients see them too.

They go through the server's own routes, in this process and with the caller's token.
"""

import asyncio
import logging
import uuid
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

import httpx
from langgraph.types import Command
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from agent import errors, telemetry
from agent.background import settled
from agent.graph.callers import config_for
from agent.graph.compiled import Agent
from agent.journal.draft import Draft
from agent.journal.ledger import LedgerEntry
from agent.journal.listing import list_threads
from agent.journal.vocabulary import Phase
from agent.server.access import OWNER
from agent.server.statuses import status_of
from agent.tools.approvals import Caller

_WAIT_SECONDS = 10
_PAGE = 100


@dataclass(frozen=True)
class Visitor:
    """A caller of one of our routes."""

    caller: Caller
    authorization: str | None
    app: ASGIApp

    def may_see(self, user_id: str | None) -> bool:
        return self.caller.is_operator or self.caller.name == user_id

    async def ask_server(self, method: str, path: str, body: Any = None) -> Any:
        """None if the server has no such thing."""
        headers = {"Authorization": self.authorization} if self.authorization else {}
        transport = httpx.ASGITransport(self.app)
        async with httpx.AsyncClient(transport=transport, base_url="http://server") as client:
            response = await client.request(method, path, json=body, headers=headers)
        if response.status_code in (204, 404):
            return None
        if response.is_error:
            retry = {name: text for name, text in response.headers.items() if name == "retry-after"}
            raise HTTPException(response.status_code, response.json()["detail"], retry)
        return response.json()


class Operations:
    def __init__(self, agent: Agent, graph_id: str) -> None:
        self._agent = agent
        self._graph_id = graph_id
        self._running: set[asyncio.Task[None]] = set()

    async def decide(self, visitor: Visitor, entry: LedgerEntry, decision: dict[str, Any]) -> None:
        """Approve, edit or reject a waiting call, and carry on with its turn."""
        if entry.status != "awaiting_approval":
            raise errors.StaleDecision(f"Call {entry.call_key} is {entry.status}, not waiting.")
        resume = {"decisions": [decision | {"call": entry.call_key}]}
        await self.carry_on(visitor, entry.thread_id, resume)

    async def resolve(
        self, visitor: Visitor, entry: LedgerEntry, *, happened: bool, note: str, carry_on: bool
    ) -> None:
        """Record the outcome of a call in doubt. With `carry_on`, the model then answers it."""
        if not visitor.caller.is_operator:
            raise errors.NotAllowed("Only an operator can resolve a call.")
        thread_id, journal = entry.thread_id, self._agent.parts.journal
        await self._agent.calls.resolve(
            entry.call_key,
            happened=happened,
            note=note,
            by=visitor.caller.name,
            thread_id=thread_id,
        )
        if carry_on:
            await journal.amend(await journal.load(thread_id), "turn_reopened", _reopen)
            if (await self._agent.threads.get(thread_id)).status == Phase.ABANDONED:
                await self.carry_on(visitor, thread_id)

    async def carry_on(self, visitor: Visitor, thread_id: str, resume: Any = None) -> None:
        """Run the thread's open turn. Returns after a few seconds, if the turn takes longer."""
        run = self._run_on_server if _is_server_id(thread_id) else self._run_here
        await self._started(run(visitor, thread_id, resume), thread_id)

    async def erase_thread(self, visitor: Visitor, thread_id: str) -> None:
        """Either side may lack it: the server keeps a first message that the gate refused."""
        found = await list_threads(self._agent.parts.journal.database, thread_id=thread_id)
        is_in_journal = any(visitor.may_see(info.user_id) for info in found)
        if not (is_in_journal or await _on_server(visitor, "GET", thread_id)):
            raise errors.NotFound(f"There is no thread {thread_id!r}.")
        await _on_server(visitor, "DELETE", thread_id)
        await self._agent.threads.delete(thread_id)  # a foreign checkpointer has not

    async def erase_user(self, visitor: Visitor, user_id: str) -> None:
        # The server may have threads with no journal yet, and threads that name no owner.
        thread_ids: list[str] = []
        search = {"metadata": {OWNER: user_id}, "select": ["thread_id"], "limit": _PAGE}
        while found := await visitor.ask_server(
            "POST", "/threads/search", search | {"offset": len(thread_ids)}
        ):
            thread_ids += [thread["thread_id"] for thread in found]
        known = await self._agent.threads.list(user_id=user_id, limit=None)
        for thread_id in {*thread_ids, *(info.thread_id for info in known)}:
            await _on_server(visitor, "DELETE", thread_id)
        await self._agent.memory.erase_user(user_id)

    async def _run_on_server(self, visitor: Visitor, thread_id: str, resume: Any) -> None:
        thread = await _on_server(visitor, "GET", thread_id)
        assistant = thread and thread["metadata"].get("assistant_id")
        run = {"assistant_id": assistant or self._graph_id, "if_not_exists": "create"}
        command = {"command": {"resume": resume}} if resume else {}
        outcome = await visitor.ask_server("POST", f"/threads/{thread_id}/runs/wait", run | command)
        if outcome is None:
            raise errors.NotFound(f"The server has no assistant {run['assistant_id']!r}.")
        if failure := outcome.get("__error__"):
            kind = getattr(errors, failure["error"], Exception)
            raise HTTPException(status_of(kind), failure["message"])

    async def _run_here(self, visitor: Visitor, thread_id: str, resume: Any) -> None:
        configurable = {"thread_id": thread_id, **config_for(visitor.caller)}
        command: Command[Any] | None = Command(resume=resume) if resume else None
        await self._agent.ainvoke(command, {"configurable": configurable})

    async def _started(self, run: Coroutine[Any, Any, None], thread_id: str) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self._running.discard(task)
            if not task.cancelled() and (error := task.exception()):
                fields = {"thread_id": thread_id, "error": type(error).__name__}
                telemetry.emit("carry_on.failed", logging.WARNING, **fields)

        task = asyncio.create_task(run)
        self._running.add(task)  # the loop holds its tasks only weakly
        task.add_done_callback(ended)
        if await settled(task, _WAIT_SECONDS):
            task.result()


async def _on_server(visitor: Visitor, method: str, thread_id: str) -> Any:
    """The server's own copy of a thread, which has messages too."""
    if not _is_server_id(thread_id):
        return None
    return await visitor.ask_server(method, f"/threads/{thread_id}")


def _reopen(draft: Draft) -> None:
    """The model has said that a person would check. It gets a turn to say what they found."""
    if draft.state.phase is Phase.IDLE:
        draft.mark(Phase.ABANDONED)


def _is_server_id(thread_id: str) -> bool:
    """The server knows only UUIDs. Other threads come from Python or the command line."""
    try:
        return str(uuid.UUID(thread_id)) == thread_id
    except ValueError:
        return False
