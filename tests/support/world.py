"""Tools of each effect, and the outside world in which they leave their marks."""

import asyncio
from collections import defaultdict

from agent import Outcome, Settings, build_agent, current_call, effect
from tests.support.models import FunctionModel, obey


class World:
    def __init__(self):
        self.runs = defaultdict(list)  # tool name: the idempotency key of each run
        self.stalls = set()
        """Names of tools, or "model", that stop half-way until `go_on`."""
        self.stalled = asyncio.Event()
        self.finding = Outcome.unknown()
        self._may_go_on = asyncio.Event()
        self.model = FunctionModel(self._reply)

    def count(self, tool):
        return len(self.runs[tool])

    def go_on(self):
        self.stalls.clear()
        self._may_go_on.set()

    async def start(self, run, *, stall):
        """Begin a run, and return its task once it has stalled."""
        self.stalls, self.stalled, self._may_go_on = {stall}, asyncio.Event(), asyncio.Event()
        task = asyncio.create_task(run)
        await asyncio.wait_for(self.stalled.wait(), 30)
        return task

    async def abandon(self, run, *, inside):
        task = await self.start(run, stall=inside)
        task.cancel()
        await asyncio.wait([task])
        self.go_on()

    def agent(self, database_url, *, extra_tools=(), on_attention=None, **settings):
        tools = [
            self._tool("look", "read"),
            self._tool("ticket", "idempotent"),
            self._tool("mail", "once"),
            self._tool("charge", "once", reconcile=lambda call: self.finding),
            self._tool("refund", "once", approval="user"),
            *extra_tools,
        ]
        settings = Settings(database_url=database_url, **settings)
        return build_agent(self.model, tools, settings=settings, on_attention=on_attention)

    def _tool(self, name, kind, **policy):
        async def run(n: int = 0):
            """Leave a mark."""
            self.runs[name].append(current_call().idempotency_key)
            await self._maybe_stall(name)
            return f"{name} {n}"

        run.__name__ = name
        return effect(kind, **policy)(run)

    async def _reply(self, messages):
        await self._maybe_stall("model")
        return obey(messages)

    async def _maybe_stall(self, name):
        if name in self.stalls:
            self.stalled.set()
            await self._may_go_on.wait()
