"""One admitted run: what the nodes work with."""

import uuid
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig

from agent.graph.gate import Admission
from agent.graph.parts import Parts
from agent.graph.replies import fit_reply
from agent.graph.state import changes
from agent.journal.calls import Call
from agent.journal.draft import Draft
from agent.journal.messages import calls_of
from agent.journal.state import ThreadState
from agent.journal.vocabulary import Phase, Status
from agent.tools import planning
from agent.tools.batch import BatchRunner

RUN_IN_CONFIG = "__pregel_turnkeep_run"  # LangGraph keeps this prefix out of what it stores


class Run:
    def __init__(self, parts: Parts, admission: Admission, *, is_stateless: bool) -> None:
        self.parts = parts
        self.turn = admission.turn
        self.batch = BatchRunner(self.turn, parts.toolbox, parts.call_for_attention)
        self.is_stateless = is_stateless
        self.reply: BaseMessage | None = None
        """The model's latest reply, until it is committed."""
        self.calls: list[Call] = []
        self.next_node = "gate"
        self.paused_at: str | None = None
        """Set when LangGraph ended the run by itself, as it does at a breakpoint."""
        self.is_only_end_seen = False
        """The caller gets the last state alone, and nothing before it is stored or stopped at."""
        self._shown = admission.before

    @property
    def state(self) -> ThreadState:
        return self.turn.state

    def show(self) -> dict[str, Any]:
        """The update that brings the graph's state level with the journal."""
        update = changes(self._shown, self.state)
        self._shown = self.state
        return update

    async def ask_model(self, config: RunnableConfig) -> None:
        await self.turn.check()
        limit = self.parts.settings.max_rounds
        if self.state.rounds >= limit:
            text = f"I stopped at the limit of {limit} rounds of tool calls, without finishing."
            self.reply = AIMessage(text, id=str(uuid.uuid4()))
            return
        asking = self.parts.memory.reply(self.parts.chat, self.state, config)
        self.reply = fit_reply(await self.turn.before_deadline(asking), self.state)

    @property
    def has_direct_result(self) -> bool:
        """Whether the batch's results are the answer, as for tools with `return_direct`."""
        return bool(self.state.batch) and all(
            call.status is Status.DONE
            and (known := self.parts.toolbox.get(call.tool))
            and known.tool.return_direct
            for call in self.state.batch.values()
        )

    async def close_turn(self) -> bool:
        """Commit the answer and give the thread back. True if a summary is due."""
        answer, self.reply = self.reply, None
        await self.turn.commit(
            "turn_closed",
            lambda draft: (
                draft.add_message(answer, Phase.IDLE) if answer else draft.mark(Phase.IDLE)
            ),
        )
        return self.parts.memory.turn_closed(self.state, is_stateless=self.is_stateless)

    def wind_up(self, draft: Draft) -> None:
        """For a run that stops between nodes: keep its reply, and claim no start it never made."""
        self.batch.take_back_starts(draft)
        if self.reply and calls_of(self.reply):
            calls = planning.extract_calls(self.reply, self.parts.toolbox)
            planning.add_reply(draft, self.reply, calls)
        elif self.reply:
            draft.add_message(self.reply, Phase.IDLE)
        if draft.state.phase is Phase.RUNNING:
            draft.mark(Phase.ABANDONED, self.paused_at)
