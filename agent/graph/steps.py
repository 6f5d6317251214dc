"""How LangGraph calls our nodes."""

from collections.abc import AsyncIterator
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.constants import END

from agent.graph.nodes import Node, Step
from agent.graph.run import RUN_IN_CONFIG, Run
from agent.langgraph_internals import CONFIG_KEY_SEND, TRIGGER_CHANNEL


def with_run(node: Node) -> Any:
    """The node as a function that `StateGraph.add_node` takes."""

    async def step(state: Any, config: RunnableConfig) -> Any:
        run: Run = config["configurable"][RUN_IN_CONFIG]
        run.graph_state = state
        return await node(run, config)

    return step


class Direct(Runnable[Any, Any]):
    """Calls a node directly when no callback handler listens, and through `traced` otherwise.

    LangGraph's own wrapper makes a task and three callback managers for each step, even with
    nobody to report to. Over the nine steps of a turn that is a fifth of its time.
    """

    def __init__(self, node: Node, traced: Runnable[Any, Any]) -> None:
        self._step = with_run(node)
        self._traced = traced

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return self._traced.invoke(input, config, **options)

    def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        return self._traced.astream(input, config, **options)

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        if config is None or getattr(config.get("callbacks"), "handlers", True):
            return await self._traced.ainvoke(input, config, **options)
        config.pop("run_name", None)  # the node's, which a model or a tool would take for its own
        token = var_child_runnable_config.set(config)
        try:
            step: Step = await self._step(input, config)
        finally:
            var_child_runnable_config.reset(token)
        writes = list(step.update.items()) if step.update else []
        if step.goto != END:
            writes.append((TRIGGER_CHANNEL.format(step.goto), None))
        config["configurable"][CONFIG_KEY_SEND](writes)
        return step
