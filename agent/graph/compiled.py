"""The compiled graph, with the gate around every way in.

A node is too late to refuse input: LangGraph has checkpointed it, and dropped any pending
interrupt, before the first node runs.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import PregelTask, StateSnapshot, StateUpdate
from pydantic import TypeAdapter

from agent import otel, telemetry
from agent.background import iterate_sync, run_sync
from agent.graph.checkpoints import latest_checkpoint
from agent.graph.gate import Admission, Gate
from agent.graph.nodes import next_node
from agent.graph.parts import Parts
from agent.graph.request import Request, read_config, read_input, read_update
from agent.graph.run import RUN_IN_CONFIG, Run
from agent.graph.snapshots import RunSaver, Saver
from agent.graph.state import Input, public_view, view_of
from agent.graph.threads import Threads
from agent.journal.ledger import Ledger
from agent.journal.messages import JournalMessages
from agent.journal.vocabulary import Phase
from agent.langgraph_internals import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_RESUMING,
    PULL,
    ensure_config,
)
from agent.memory import Memory
from agent.ratelimit import RateLimiter
from agent.tools.approvals import pending_interrupts

_STEPS_PER_ROUND = 6
_OPTIONS_THAT_SEE_STEPS = {"stream_mode", "print_mode", "debug", "control"}


class Agent(CompiledStateGraph[Any, Any, Any, Any]):
    """What `build_agent` returns. Sync methods run the async ones on a background loop."""

    def __init__(self, *, parts: Parts, **graph: Any) -> None:
        limiter: RateLimiter | None = graph.pop("limiter", None)  # a copy shares the counts
        super().__init__(**graph)
        self.parts = parts
        self.limiter = limiter or _limiter_for(parts)

    @property
    def threads(self) -> Threads:
        foreign = self.checkpointer if isinstance(self.checkpointer, BaseCheckpointSaver) else None
        return Threads(self.parts.journal, self.parts.saver, foreign, self.parts.call_for_attention)

    @property
    def calls(self) -> Ledger:
        return Ledger(self.parts.journal)

    @property
    def memory(self) -> Memory:
        return self.parts.memory

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        asks_for_steps = self.debug or options.keys() & _OPTIONS_THAT_SEE_STEPS
        return await super().ainvoke(input, config, is_invoked=not asks_for_steps, **options)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        is_invoked = options.pop("is_invoked", False)
        settings = self.parts.settings
        config = ensure_config(self.config, config)
        request = read_config(config, settings)
        read_input(request, input, settings)
        otel.export_if_configured()
        if settings.rate_limit and not request.is_from_server:  # which counts before it queues
            await self.count_run(request)
        with telemetry.span("turn", thread_id=request.thread_id):
            async with self._admitted(request, config) as (admission, run):
                stops = options.get("interrupt_before") or options.get("interrupt_after")
                stops = stops or self.interrupt_before_nodes or self.interrupt_after_nodes
                start_at = admission.paused_at if stops else None
                saver = await self._run_saver(request, config, admission, start_at)
                graph_input: dict[str, Any] | None
                if saver is None:
                    # With no checkpoint to start from, the input brings the whole state.
                    graph_input, options["durability"] = view_of(admission.before), None
                else:
                    # Even with no message to add, so that the run reports its state.
                    nothing = JournalMessages(thread=run.state.key)
                    graph_input = None if start_at else {"messages": nothing} | run.show()
                    options["durability"] = options.get("durability") or _default(request)
                run.is_only_end_seen = is_invoked and not stops and options["durability"] == "exit"
                config = self._run_config(config, request, saver, resuming=bool(start_at))
                # A tool that reads its config gets the thread's user, not the client's claim.
                config["configurable"] |= {RUN_IN_CONFIG: run, "user_id": run.state.user_id}
                chunks: Any = super().astream(graph_input, config, **options)
                async with aclosing(chunks):
                    async for chunk in chunks:
                        yield chunk
                run.paused_at = run.next_node
                run.state.last_checkpoint = saver and saver.latest

    async def count_run(self, request: Request) -> None:
        """Count a run towards the rate limits, or raise `RateLimited`."""
        # An operator who works through a queue of decisions is not the load that limits are for.
        if request.messages or not request.caller.is_operator:
            user_id = request.user_id or (await self.parts.journal.load(request.thread_id)).user_id
            await self.limiter.count_run(user_id, request.thread_id)

    @asynccontextmanager
    async def _admitted(
        self, request: Request, config: RunnableConfig
    ) -> AsyncIterator[tuple[Admission, Run]]:
        saver = self._saver_for(request, config)
        gate = Gate(self.parts, request, saver)
        run, is_over = None, False
        try:
            admission = await gate.admit()
            run = Run(self.parts, admission, is_stateless=saver is None)
            yield admission, run
            is_over = True
        except Exception:
            is_over = True
            raise
        finally:
            await gate.turn.release(run.wind_up if run else None)
            # A cancelled stateless run may be retried, and then needs its ledger.
            if is_over and run and run.is_stateless and admission.is_first:
                await self.parts.journal.erase(request.thread_id)

    def _saver_for(self, request: Request, config: RunnableConfig) -> Saver | None:
        """None for a stateless run of the server."""
        for saver in (config["configurable"].get(CONFIG_KEY_CHECKPOINTER), self.checkpointer):
            if isinstance(saver, BaseCheckpointSaver):
                return saver
        return None if request.is_from_server else self.parts.saver

    def _resolve_checkpointer(self, config: RunnableConfig) -> Saver | None:
        if CONFIG_KEY_CHECKPOINTER in config.get("configurable", {}):
            return super()._resolve_checkpointer(config)
        return super()._resolve_checkpointer(config) or self.parts.saver

    async def _run_saver(
        self,
        request: Request,
        config: RunnableConfig,
        admission: Admission,
        start_at: str | None = None,
    ) -> RunSaver | None:
        saver = self._saver_for(request, config)
        if saver is None or admission.is_replay:
            return None
        parent = admission.parent
        if parent is None and not admission.is_first:
            parent = await latest_checkpoint(saver, request.thread_id)
        return RunSaver(saver, admission.turn, admission.before, parent, start_at)

    def _run_config(
        self, config: RunnableConfig, request: Request, saver: Saver | None, resuming: bool = False
    ) -> RunnableConfig:
        given = config["configurable"]
        kept = {name: value for name, value in given.items() if not name.startswith("checkpoint_")}
        own = {
            "thread_id": request.thread_id,
            CONFIG_KEY_CHECKPOINTER: saver,
            CONFIG_KEY_RESUMING: resuming,
        }
        # `max_rounds` ends a turn cleanly, which LangGraph's own limit would not.
        steps = (self.parts.settings.max_rounds + 2) * _STEPS_PER_ROUND
        limit = max(steps, config.get("recursion_limit", 0))
        return {**config, "configurable": kept | own, "recursion_limit": limit}

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """The latest state follows the journal, which a crash may have left ahead."""
        config = merge_configs(self.config, config)
        given = config.get("configurable", {})
        if given.get("checkpoint_id") or given.get("checkpoint_ns"):
            return await super().aget_state(config, subgraphs=subgraphs)
        thread_id = read_config(config, self.parts.settings).thread_id
        snapshot = await super().aget_state(config, subgraphs=subgraphs)
        state = await self.parts.journal.load(thread_id)
        if not state.key:
            return snapshot
        values = public_view(state)
        interrupts = tuple(pending_interrupts(state)) if state.phase is Phase.WAITING else ()
        tasks: tuple[PregelTask, ...] = ()
        if node := next_node(state):
            stored = (task for task in snapshot.tasks if task.name == node)
            task = next(stored, PregelTask(f"{state.seq}", node, (PULL, node)))
            tasks = (task._replace(interrupts=interrupts, result=None),)
        return snapshot._replace(
            values=values, next=(node,) if node else (), tasks=tasks, interrupts=interrupts
        )

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        """Add messages without answering them. Clearing the state as END cancels the turn."""
        config = ensure_config(self.config, config)
        request = read_config(config, self.parts.settings)
        request = replace(request, answers=False, run_id=None, may_be_retried=False)
        updates = [update for step in supersteps for update in step]
        summary = (await self.parts.journal.load(request.thread_id)).summary
        read_update(request, updates, summary, self.parts.settings)
        async with self._admitted(request, config) as (admission, run):
            admission = replace(admission, before=run.state, is_replay=False)
            saver = await self._run_saver(request, config, admission)
            # The saver presents the journal's state, so the update itself is empty.
            config = self._run_config(config, request, saver)
            return await super().abulk_update_state(config, [[StateUpdate(None, "gate")]])

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return TypeAdapter(Input).json_schema()

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return run_sync(self.ainvoke(input, config, **options))

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[Any]:
        return iterate_sync(self.astream(input, config, **options))

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return run_sync(self.aget_state(config, subgraphs=subgraphs))

    def bulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        return run_sync(self.abulk_update_state(config, supersteps))


def _limiter_for(parts: Parts) -> RateLimiter:
    def connect_to_redis() -> Any:
        from agent.checkpoint.redis import connect  # slow to import

        return connect(parts.settings)

    return RateLimiter(parts.settings, parts.journal.database.name, connect_to_redis)


def _default(request: Request) -> str:
    # The journal makes a turn durable, so one checkpoint a run will do. Studio wants each step.
    return "async" if request.is_from_server else "exit"
