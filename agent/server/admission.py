"""Refusals that are made before the server queues a run.

Once queued, a run can only fail: the client has had its 200, the thread is marked "error", and
with `interrupt` or `rollback` the run before it is cancelled. So what is certain to be refused is
refused here, with a status of its own. The gate still has the last word.
"""

import uuid
from collections.abc import Mapping
from typing import Any

from langgraph_api.command import map_cmd  # type: ignore[import-untyped]
from langgraph_sdk import get_client
from langgraph_sdk.errors import NotFoundError

from agent.errors import NotFound, StaleDecision
from agent.graph.arrival import look_up, sort_out
from agent.graph.checkpoints import latest_checkpoint
from agent.graph.compiled import Agent
from agent.graph.gate import check_owner, refuse_while_waiting
from agent.graph.request import Request, read_config, read_input
from agent.journal.draft import Draft
from agent.journal.state import ThreadState
from agent.journal.vocabulary import Phase
from agent.tools.approvals import Decider


async def screen_run(agent: Agent, graph_id: str, run: Mapping[str, Any]) -> None:
    """`run` is what the server hands to a `create_run` handler."""
    settings, given = agent.parts.settings, run["kwargs"]
    # What the server will add to the client's config. A stateless run has no thread yet.
    added = {"thread_id": run.get("thread_id") or uuid.uuid4(), "graph_id": graph_id}
    request = read_config({"configurable": given["config"]["configurable"] | added}, settings)
    if await _graph_of(str(run["assistant_id"])) == graph_id:  # the server may have other graphs
        command = given.get("command")
        read_input(request, map_cmd(command) if command else given.get("input"), settings)
        state = await agent.parts.journal.load(request.thread_id)
        await _screen_on_thread(agent, request, state)
    if settings.rate_limit is not False:
        await agent.count_run(request)


async def _graph_of(assistant_id: str) -> str:
    async with get_client(api_key=None) as server:  # with no URL, a call within this process
        try:
            return (await server.assistants.get(assistant_id))["graph_id"]
        except NotFoundError:
            raise NotFound(f"There is no assistant {assistant_id}.") from None


async def _may_fork(agent: Agent, request: Request) -> bool:
    """Naming the latest checkpoint is no fork. With a foreign checkpointer, only the gate knows."""
    if request.checkpoint_id is None:
        return False
    latest = await latest_checkpoint(agent.parts.saver, request.thread_id)
    return latest is None or latest.id != request.checkpoint_id


async def _screen_on_thread(agent: Agent, request: Request, state: ThreadState) -> None:
    if request.messages:
        check_owner(request, state)
    decides = request.resume is not None and not request.cancels
    if decides and state.phase is Phase.IDLE:
        raise StaleDecision("The thread is not waiting for a decision.")
    if state.phase is not Phase.WAITING or await _may_fork(agent, request):
        return
    if request.messages:
        known = await agent.parts.journal.database.read(lambda c: look_up(c, state, request))
        if not sort_out(request, state, known, None).resent:
            refuse_while_waiting(state)
    elif decides:
        try:  # on a draft that is thrown away
            decider = Decider(Draft(state), request.caller, agent.parts.toolbox)
            decider.apply(request.resume, frozenset())
        except StaleDecision:
            if request.checkpoint_id is None:  # a checkpoint may yet say what the decision is for
                raise
