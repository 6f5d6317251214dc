"""The steps of a turn.

    gate → call_model → model_returned ─ no calls → (summarize, when the window is full) → end
                          ↑      └ calls → extract_calls → persist_pending_calls → execute_tools
                          └──── resume_model ← append_function_call_outputs ←───────────┘

A node acts on the journal's state of the thread, never on a checkpoint's, so a run can join the
turn at any of them.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.constants import END
from langgraph.errors import GraphInterrupt

from agent.graph.run import Run
from agent.graph.state import public_view
from agent.journal.messages import calls_of
from agent.journal.state import ThreadState
from agent.journal.vocabulary import Phase
from agent.tools import planning
from agent.tools.approvals import pending_interrupts


class Step(NamedTuple):
    goto: str
    shows: bool = False
    """Whether the graph's state is now brought level with the journal."""


Node = Callable[[Run, RunnableConfig], Awaitable[Step]]


def next_node(state: ThreadState) -> str | None:
    if state.phase is Phase.IDLE:
        return None
    if state.paused_at:
        return state.paused_at
    if state.open_calls:
        return "execute_tools"
    return "resume_model" if state.batch else "call_model"


async def gate(run: Run, config: RunnableConfig) -> Step:
    """The request is admitted by now. Join the turn where the journal has it."""
    return Step(next_node(run.state) or END, shows=True)


async def call_model(run: Run, config: RunnableConfig) -> Step:
    await run.ask_model(config)
    return Step("model_returned")


async def model_returned(run: Run, config: RunnableConfig) -> Step:
    if run.reply is None or calls_of(run.reply):  # None: stored when a breakpoint stopped the run
        return Step("extract_calls")
    return await _close_turn(run)


async def extract_calls(run: Run, config: RunnableConfig) -> Step:
    if run.reply:
        run.calls = planning.extract_calls(run.reply, run.parts.toolbox)
    return Step("persist_pending_calls")


async def persist_pending_calls(run: Run, config: RunnableConfig) -> Step:
    reply, run.reply = run.reply, None
    if reply:
        await run.batch.persist(reply, run.calls)
    return Step("execute_tools", shows=True)


async def execute_tools(run: Run, config: RunnableConfig) -> Step:
    await run.batch.execute(lambda: public_view(run.state), config)
    if run.state.phase is Phase.WAITING:
        raise GraphInterrupt(pending_interrupts(run.state))
    return Step("append_function_call_outputs")


async def append_function_call_outputs(run: Run, config: RunnableConfig) -> Step:
    """The results come from the ledger, which has exactly one for each call."""
    await run.turn.check()
    return Step("resume_model", shows=True)


async def resume_model(run: Run, config: RunnableConfig) -> Step:
    if run.has_direct_result:
        return await _close_turn(run)
    return await call_model(run, config)


async def summarize(run: Run, config: RunnableConfig) -> Step:
    """The turn is closed, so nothing here can fail it or keep the next one out."""
    compacted = await run.parts.memory.summarize(run.state)
    if compacted.tip == run.state.tip:  # otherwise it holds a later turn, which is not ours to show
        run.turn.state = compacted
    return Step(END, shows=True)


async def _close_turn(run: Run) -> Step:
    is_full = await run.close_turn()
    return Step("summarize" if is_full else END, shows=True)


# Each node, and where it can lead.
NODES: dict[Node, tuple[str, ...]] = {
    gate: ("call_model", "execute_tools", "resume_model", END),
    call_model: ("model_returned",),
    model_returned: ("extract_calls", "summarize", END),
    extract_calls: ("persist_pending_calls",),
    persist_pending_calls: ("execute_tools",),
    execute_tools: ("append_function_call_outputs",),
    append_function_call_outputs: ("resume_model",),
    resume_model: ("model_returned", "summarize", END),
    summarize: (END,),
}
