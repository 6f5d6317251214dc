"""Whatever is done to a thread, in whatever order, its promises hold."""

import asyncio
import uuid
from contextlib import suppress

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from langgraph.types import Command

from agent import ApprovalPending, NotFound
from tests.support.models import check_history
from tests.support.talk import on, say
from tests.support.world import World

TEXTS = st.sampled_from(
    ["hi", "!look & !look", "!ticket", "!mail N", "!look & !mail N then !refund N"]
)
INDEX = st.integers(0, 40)
STEPS = st.one_of(
    st.tuples(st.just("say"), TEXTS, st.sampled_from(["exit", "sync"])),
    st.tuples(st.just("abandon"), TEXTS, st.sampled_from(["model", "look", "ticket", "mail"])),
    st.tuples(st.sampled_from(["resend", "regenerate", "edit", "roll_back"]), INDEX),
    st.tuples(st.sampled_from(["resume", "decide", "cancel", "restart", "copy"])),
)


class Thread:
    def __init__(self, url):
        self.url, self.world, self.id = url, World(), uuid.uuid4().hex
        self.sent, self.runs = [], []
        self.graph = self._agent()

    def _agent(self):
        return self.world.agent(self.url, summarize_at=8, keep_messages=3)

    def _config(self, base=None):
        self.runs.append(uuid.uuid4().hex)
        return {"configurable": (base or on(self.id))["configurable"] | {"run_id": self.runs[-1]}}

    def _message(self, text):
        number = len(self.sent)
        self.sent.append(say(text.replace("N", f'{{"n": {number}}}'), id=f"m{number}"))
        return self.sent[-1]

    async def _checkpoint(self, index):
        history = [s.config async for s in self.graph.aget_state_history(on(self.id))]
        return history[index % len(history)] if history else None

    async def say(self, text, durability):
        await self.graph.ainvoke(self._message(text), self._config(), durability=durability)

    async def abandon(self, text, inside):
        self.world.stalls, self.world.stalled = {inside}, asyncio.Event()
        run = asyncio.create_task(self.say(text, "sync"))
        stalled = asyncio.create_task(self.world.stalled.wait())
        await asyncio.wait([run, stalled], return_when=asyncio.FIRST_COMPLETED)
        self.world.stalls = set()
        for task in (run, stalled):
            task.cancel()
            with suppress(asyncio.CancelledError, ApprovalPending):
                await task

    async def resend(self, index):
        if self.sent:
            await self.graph.ainvoke(self.sent[index % len(self.sent)], self._config())

    async def regenerate(self, index):
        await self.graph.ainvoke(None, self._config(await self._checkpoint(index)))

    async def edit(self, index):
        await self.graph.ainvoke(self._message("hi"), self._config(await self._checkpoint(index)))

    async def roll_back(self, index):
        if self.runs:
            await self.graph.checkpointer.adelete_for_runs([self.runs[-1 - index % len(self.runs)]])

    async def resume(self):
        await self.graph.ainvoke(None, self._config())

    async def decide(self):
        """A user approves; an operator refuses every repeat."""
        for asked in (await self.graph.aget_state(on(self.id))).interrupts:
            requests = asked.value["action_requests"]
            verdicts = [
                {"type": "approve" if r["approver"] == "user" else "reject"} for r in requests
            ]
            await self.graph.ainvoke(
                Command(resume={asked.id: {"decisions": verdicts}}), self._config()
            )

    async def cancel(self):
        await self.graph.threads.cancel(self.id)

    async def restart(self):
        self.graph = self._agent()

    async def copy(self):
        await self.graph.threads.copy(self.id, self.id + "+")
        self.id += "+"

    async def check(self):
        state = await self.graph.aget_state(on(self.id))
        assert state.values == (await self._agent().aget_state(on(self.id))).values
        window = state.values.get("messages", [])
        said = (await self.graph.threads.transcript(self.id, limit=1000)).messages
        if state.next != ("execute_tools",):  # there, the window waits for the last result
            check_history(said)
            check_history(window)
            assert [message for message in said if message in window] == window
            assert said[-1:] == window[-1:]
        ran = [
            c
            for c in await self.graph.calls.list(thread_id=self.id)
            if c.effect == "once" and c.attempts
        ]
        assert len({(c.tool, c.arguments_hash) for c in ran}) == len(ran)
        assert len(ran) == self.world.count("mail") + self.world.count("refund")


@settings(max_examples=30, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
@given(st.lists(STEPS, min_size=6, max_size=14))
def test_the_window_the_transcript_and_the_ledger_always_agree(sqlite_url, steps):
    async def play():
        thread = Thread(sqlite_url)
        await thread.say("hi", "exit")
        for name, *arguments in [*steps, ("cancel",), ("say", "hi", "exit")]:
            with suppress(ApprovalPending, NotFound):
                await getattr(thread, name)(*arguments)
            await thread.check()

    asyncio.run(play())
