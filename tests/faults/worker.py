"""An agent whose tools write their effects to a file, for tests with several processes."""

import itertools
import time
from dataclasses import dataclass
from pathlib import Path

from agent import Settings, build_agent, current_call, effect, telemetry
from tests.support.models import FunctionModel
from tests.support.processes import die
from tests.support.talk import answer, decide, on


@dataclass
class Worker:
    database_url: str
    folder: Path
    lease_seconds: float = 0.3

    def effects(self, tool):
        """The idempotency key of each run of a tool."""
        marks = self.folder / tool
        return marks.read_text().split() if marks.exists() else []

    def agent(self, inside=lambda tool: None, **settings):
        def tool(name, kind, **policy):
            def run():
                """Leave a mark."""
                with open(self.folder / name, "a") as marks:
                    print(current_call().idempotency_key, file=marks)
                inside(name)
                return f"{name} ran"

            run.__name__ = name
            return effect(kind, **policy)(run)

        tools = [
            tool("look", "read"),
            tool("ticket", "idempotent"),
            tool("mail", "once"),
            tool("refund", "once", approval="user"),
        ]
        settings = {"lease_seconds": self.lease_seconds} | settings
        settings = Settings(database_url=self.database_url, **settings)
        return build_agent(FunctionModel(), tools, settings=settings)

    async def talk(self, given, graph=None, thread_id="t", **options):
        """Run to the answer, approving what a user may approve."""
        graph = graph or self.agent()
        state = await graph.ainvoke(given, on(thread_id), **options)
        while "__interrupt__" in state:
            [request] = state["__interrupt__"][0].value["action_requests"]
            verdict = "approve" if request["approver"] == "user" else "reject"
            decision = decide({"type": verdict, "call": request["call"]})
            state = await graph.ainvoke(decision, on(thread_id), **options)
        return answer(state)

    async def talk_until_killed(self, given, crash_point, thread_id, durability):
        """A crash point is "inside:TOOL", or "before|after:COMMIT:N" for the Nth such commit."""
        commits = itertools.count(1)

        def at_commit(event):
            here = f"{event.name.removeprefix('commit.')}:{event.fields.get('point')}:"
            if crash_point.startswith(here) and crash_point == f"{here}{next(commits)}":
                die()

        telemetry.subscribe(at_commit)
        graph = self.agent(lambda tool: crash_point == f"inside:{tool}" and die())
        await self.talk(given, graph, thread_id, durability=durability)

    async def talk_slowly(self, given, slow_tool):
        """`slow_tool` returns only once there is a file named "go"."""

        def inside(tool):
            while tool == slow_tool and not (self.folder / "go").exists():
                time.sleep(0.01)

        return await self.talk(given, self.agent(inside))
