"""Runs the calls of one reply, committing each start and each result."""

import asyncio
import copy
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.messages import BaseMessage, ToolCall
from langchain_core.runnables import RunnableConfig

from agent import telemetry
from agent.background import settled
from agent.journal.calls import Call
from agent.journal.draft import Draft
from agent.journal.store import Change
from agent.journal.turn import Turn
from agent.journal.vocabulary import Status
from agent.tools import planning
from agent.tools.questions import tool_config
from agent.tools.recovery import call_info, keep_late_result, recovered
from agent.tools.results import CutShort, accept, after_attempt
from agent.tools.toolbox import GraphState, Running, Toolbox

INTERRUPTED = "its run was interrupted"


class BatchRunner:
    def __init__(
        self, turn: Turn, toolbox: Toolbox, after_commit: Callable[[Draft], Awaitable[None]]
    ) -> None:
        self._turn = turn
        self._toolbox = toolbox
        self._settings = turn.journal.settings
        self._after_commit = after_commit
        # Calls that an earlier run started are to be recovered, never simply launched.
        self._orphans = turn.state.calls_with(Status.RUNNING)
        self._launched = {(call.key, call.attempts) for call in self._orphans}

    async def persist(self, reply: BaseMessage, calls: list[Call]) -> None:
        await self._commit("calls_decided", lambda draft: planning.add_reply(draft, reply, calls))

    async def execute(self, state: GraphState, config: RunnableConfig) -> None:
        """Run until every call has its result, or the thread waits for a person."""
        while self._turn.is_held and self._turn.state.open_calls:
            await self._turn.check()
            ready = self._recorded_but_not_launched(self._turn.state.calls_with(Status.RUNNING))
            if not ready:
                await self._take_over()
            elif len(ready) == 1:
                await self._run(ready[0], state, config)
            else:
                await _all(*(self._run(call, state, config) for call in ready))

    def take_back_starts(self, draft: Draft) -> None:
        """For a run that stops early: what it never launched is not in doubt."""
        for call in self._recorded_but_not_launched(draft.state.calls_with(Status.RUNNING)):
            draft.put_call(call.unstarted())

    def _recorded_but_not_launched(self, running: list[Call]) -> list[Call]:
        return [call for call in running if (call.key, call.attempts) not in self._launched]

    async def _take_over(self) -> None:
        """Carry on with a batch that an earlier run left."""
        outcomes = [(call, await self._recover(call, INTERRUPTED)) for call in self._orphans]
        self._orphans = []

        def carry_on(draft: Draft) -> None:
            for orphan, outcome in outcomes:
                accept(draft, orphan, outcome)
            for call in draft.state.calls_with(Status.PENDING):
                # The tools may have changed since the call was checked.
                if (checked := planning.checked(call, self._toolbox)) != call:
                    draft.put_call(checked)

        await self._commit("call_started", carry_on)

    async def _run(self, call: Call, state: GraphState, config: RunnableConfig) -> None:
        thread = self._turn.state
        running: Running | None = None
        try:
            with telemetry.span(
                "tool", thread_id=thread.thread_id, call_key=call.key, tool=call.tool
            ) as event:
                running = self._launch(call, state, config)
                outcome = await self._outcome(call, running)
                event["status"] = outcome.status.value
            if outcome.question:
                self._launched.discard((call.key, call.attempts))  # it was not a whole attempt
            await self._commit("call_finished", lambda draft: accept(draft, call, outcome))
        except BaseException:
            if running is not None:
                self._stop_waiting(call, running)
            raise

    def _launch(self, call: Call, state: GraphState, config: RunnableConfig) -> Running:
        self._launched.add((call.key, call.attempts))
        arguments = copy.deepcopy(call.arguments)  # the tool may change what it is given
        asked = ToolCall(name=call.tool, args=arguments, id=call.call_id, type="tool_call")
        own_config = tool_config(config, call, call_info(call, self._turn.state))
        try:
            return self._toolbox.start(asked, state, own_config)
        except Exception as error:  # it wants a store, or a part of the state, that is not there
            failed: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
            failed.set_exception(error)
            return failed

    async def _outcome(self, call: Call, running: Running) -> Call:
        known = self._toolbox.get(call.tool)
        timeout = (known and known.policy.timeout) or self._settings.tool_timeout_seconds
        timeout = min(timeout, max(self._turn.seconds_left, 0))
        if not await settled(running, timeout):
            self._stop_waiting(call, running)
            return await self._recover(call, f"it timed out after {timeout:.3g} s")
        try:
            return after_attempt(call, running, self._settings)
        except CutShort as cause:
            return await self._recover(call, str(cause))

    def _stop_waiting(self, call: Call, running: Running) -> None:
        running.cancel()  # a thread cannot be stopped, and a task may decline
        keep_late_result(call, running, self._turn.state, self._turn.journal)

    async def _recover(self, call: Call, cause: str) -> Call:
        return await recovered(call, cause, self._turn.state, self._toolbox, self._settings)

    async def _commit(self, point: str, change: Change) -> None:
        """Whatever may start next is recorded as started in the same commit."""

        def change_and_schedule(draft: Draft) -> None:
            change(draft)
            planning.schedule(draft, self._toolbox, self._settings.approval_ttl_seconds)

        await self._after_commit(await self._turn.commit(point, change_and_schedule))


async def _all(*calls: Awaitable[None]) -> None:
    """Like `gather`, but a failure first stops the others, and is raised as it is."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise
