"""How LangGraph calls our nodes."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import END
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from agent.graph.nodes import NODES, Node
from agent.graph.run import RUN_IN_CONFIG, Run
from agent.journal.vocabulary import Phase

_BY_NAME = {node.__name__: node for node in NODES}


def as_step(node: Node) -> Any:
    """The node as a function that `StateGraph.add_node` takes."""

    async def step(state: Any, config: RunnableConfig) -> Any:
        run: Run = config["configurable"][RUN_IN_CONFIG]
        if run.is_only_end_seen and not getattr(config.get("callbacks"), "handlers", None):
            run.is_only_end_seen = False
            return await _straight_through(node, run, config)
        goto, shows = await node(run, config)
        run.next_node = goto
        return Command(goto=goto, update=run.show() or None if shows else None)

    return step


async def _straight_through(node: Node, run: Run, config: RunnableConfig) -> Command[Any]:
    """Run the rest of the nodes within one of LangGraph's steps.

    They make the same calls and commits. What is spared is LangGraph's bookkeeping between them, a
    third of a turn's time, which only a stream, a callback, a breakpoint or a checkpoint can show.
    """
    run.next_node = node.__name__
    try:
        while run.next_node != END:
            run.next_node, _ = await _BY_NAME[run.next_node](run, config)
    except GraphInterrupt:
        if run.state.phase is not Phase.WAITING:
            raise
        # The waiting node gets a step of its own, in which it interrupts again under its own name.
    return Command(goto=run.next_node, update=run.show() or None)
