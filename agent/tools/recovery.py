"""What becomes of a call that was cut short by a crash, a cancel or a timeout."""

import asyncio
import logging
from dataclasses import replace

from agent import telemetry
from agent.background import call_hook, detach
from agent.errors import StorageError
from agent.journal.calls import Call
from agent.journal.state import ThreadState
from agent.journal.store import Journal
from agent.journal.vocabulary import Effect, Status
from agent.settings import Settings
from agent.text import well_formed
from agent.tools.effects import CallInfo, Outcome
from agent.tools.results import CutShort, accept, after_attempt
from agent.tools.toolbox import Running, Toolbox

_LATE_RESULT_PAUSES = (0, 0.5, 1, 2, 4, 8, 16, 32)


def call_info(call: Call, state: ThreadState) -> CallInfo:
    return CallInfo(
        call.idempotency_key,
        state.thread_id,
        state.user_id,
        call.tool,
        call.arguments,
        call.attempts,
    )


async def recovered(
    call: Call,
    cause: str,
    state: ThreadState,
    toolbox: Toolbox,
    settings: Settings,
    *,
    may_rerun: bool = True,
) -> Call:
    """The entry as the effects table leaves it: to be run again, settled, or in doubt."""
    known = toolbox.get(call.tool)
    # The stricter of what the tool was then and is now: a release may have come between.
    repeatable = known is not None and Effect.ONCE not in (call.effect, known.policy.effect)
    if repeatable and may_rerun and call.attempts < settings.tool_attempts:
        outcome = replace(call, status=Status.PENDING)
    elif call.effect is Effect.READ:
        outcome = call.ended(Status.FAILED, f"Error: the call gave no result: {cause}.")
    else:
        outcome = await _reconciled(call, cause, state, toolbox, settings)
    telemetry.emit(
        "call.recovered",
        logging.WARNING,
        thread_id=state.thread_id,
        call_key=call.key,
        tool=call.tool,
        status=outcome.status.value,
    )
    return outcome


async def _reconciled(
    call: Call, cause: str, state: ThreadState, toolbox: Toolbox, settings: Settings
) -> Call:
    known = toolbox.get(call.tool)
    if known is None or known.policy.reconcile is None:
        return call.in_doubt(cause)
    timeout = known.policy.timeout or settings.tool_timeout_seconds
    try:
        found = await call_hook(known.policy.reconcile, call_info(call, state), timeout=timeout)
        if not isinstance(found, Outcome):
            raise TypeError
    except Exception as error:
        return call.in_doubt(f"{cause}, and the check for it failed ({type(error).__name__})")
    if found.verdict == "happened":
        done = call.ended(Status.DONE, well_formed(str(found.result)))
        return replace(done, decided_by="reconcile")
    if found.verdict == "did_not_happen":
        # Not proof: the first attempt may still be on its way.
        return call.in_doubt(f"{cause}, and a check found no trace of it so far")
    return call.in_doubt(cause)


def keep_late_result(call: Call, running: Running, state: ThreadState, journal: Journal) -> None:
    """Record what an attempt comes to, now that its run can no longer wait for it."""

    async def record(outcome: Call) -> None:
        for pause in _LATE_RESULT_PAUSES:  # the database may be why the run gave up
            await asyncio.sleep(pause)
            try:
                await journal.amend(
                    state, "late_result", lambda draft: accept(draft, call, outcome, late=True)
                )
            except StorageError:
                continue
            telemetry.emit(
                "call.late_result", logging.WARNING, thread_id=state.thread_id, call_key=call.key
            )
            return

    def on_finish(finished: Running) -> None:
        try:
            outcome = after_attempt(call, finished, journal.settings)
        except CutShort:
            return
        if call.effect is not Effect.READ and not outcome.is_open:
            detach(record(outcome))

    running.add_done_callback(on_finish)
