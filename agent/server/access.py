"""The server's `auth` hook: who may do what on the server's own routes.

The server filters its threads by an owner in their metadata. That is not enough alone: the journal
can hold a thread that the server has not heard of, or has forgotten in a crash, and whoever
created that id again would be given it. So the journal's owner is checked too.
"""

import re
import uuid
from contextlib import suppress
from typing import Any

from langgraph_sdk import Auth
from sqlalchemy import select
from starlette.exceptions import HTTPException

from agent.db.schema.journal import journal, threads
from agent.errors import NotAllowed, NotFound
from agent.graph.callers import caller_from, is_studio, permissions_of
from agent.graph.compiled import Agent
from agent.journal.reading import in_slices
from agent.server.admission import screen_run
from agent.server.statuses import errors_as_http
from agent.server.tokens import Tokens, not_signed_in
from agent.tools.approvals import Caller

OWNER = "owner"
_THREAD_IN_PATH = re.compile("/threads/([^/]+)")
_Filter = dict[str, str] | None


def build_auth(agent: Agent, graph_id: str, tokens: Tokens) -> Auth:
    async def authenticate(authorization: str | None, scope: dict[str, Any]) -> dict[str, Any]:
        _spell_thread_id_canonically(scope)
        try:
            caller = await tokens.caller(authorization)
        except HTTPException as refusal:
            raise Auth.exceptions.HTTPException(refusal.status_code, refusal.detail) from None
        return {
            "identity": caller.name if caller.is_signed_in else "",
            "permissions": permissions_of(caller),
        }

    # One handler for everything, so that what a later server adds is closed to users.
    async def authorize(ctx: Auth.types.AuthContext, value: Any) -> _Filter:
        if tokens.are_required and is_studio(ctx.user) and not ctx.user.is_authenticated:
            # `langgraph dev` takes anyone's word for being Studio.
            raise not_signed_in("This server takes tokens, and cannot tell who Studio's user is.")
        caller = caller_from(ctx.user, ctx.permissions)
        with errors_as_http():
            if ctx.resource == "threads":
                owned = await _on_threads(agent, caller, ctx.action, value)
                if ctx.action == "create_run":
                    await screen_run(agent, graph_id, value)
                return owned
            may_look = ctx.resource == "assistants" and ctx.action in ("read", "search")
            if not (caller.is_operator or may_look):
                raise NotAllowed(f"Only an operator has this access to {ctx.resource}.")
            return None

    auth = Auth()
    auth.authenticate(authenticate)
    auth.on(authorize)
    return auth


def _spell_thread_id_canonically(scope: dict[str, Any]) -> None:
    """The server authorises a UUID however it is spelt, but hands the graph the client's spelling.

    To the journal that is another thread, which could be another user's.
    """
    with suppress(ValueError):  # no UUID, which the server will say
        scope["path"] = _THREAD_IN_PATH.sub(lambda m: f"/threads/{uuid.UUID(m[1])}", scope["path"])


async def _on_threads(agent: Agent, caller: Caller, action: str, value: Any) -> _Filter:
    named = [str(name) for name in value.get("thread_ids") or [value.get("thread_id")] if name]
    owners = await _owners(agent, named)
    if not caller.is_operator and any(owner != caller.name for owner in owners):
        raise NotFound("There is no such thread.")
    if action == "delete" and value.get("run_id"):
        await _check_run_is_on_thread(agent, str(value["run_id"]), named[0])
    if action in ("create", "create_run") or not caller.is_operator:
        owner = owners[0] if owners else caller.name if caller.is_signed_in else None
        if owner is not None and value.get("metadata") is not None:
            value["metadata"][OWNER] = owner
    # A journal belongs to whoever speaks first, so an operator must not start another user's.
    starts = caller.is_signed_in and not owners and _may_add_messages(action, value)
    return {OWNER: caller.name} if starts or not caller.is_operator else None


def _may_add_messages(action: str, value: Any) -> bool:
    if action == "create_run":
        return (value["kwargs"].get("command") or {}).get("resume") is None
    return action == "update" and "metadata" not in value  # which is how `update_state` asks


async def _owners(agent: Agent, thread_ids: list[str]) -> list[str | None]:
    """The user of each of these threads that has a journal."""
    query = select(threads.c.user_id).where(threads.c.lineage.is_not(None))
    return await agent.parts.journal.database.read(
        lambda connection: [
            owner
            for some in in_slices(thread_ids)
            for owner in connection.scalars(query.where(threads.c.thread_id.in_(some)))
        ]
    )


async def _check_run_is_on_thread(agent: Agent, run_id: str, thread_id: str) -> None:
    # The server has its checkpointer roll a run back before it checks whose run that is.
    query = select(threads.c.thread_id).join_from(journal, threads)
    elsewhere = query.where(journal.c.run_id == run_id, threads.c.thread_id != thread_id)
    if await agent.parts.journal.database.read(lambda c: c.execute(elsewhere).first()):
        raise NotFound("There is no such run on this thread.")
