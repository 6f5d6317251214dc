"""The one way into memory, for the graph and for whoever runs it."""

import logging
from collections.abc import Sequence

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from agent import telemetry
from agent.background import settled
from agent.errors import ContextTooLong
from agent.journal.state import ThreadState
from agent.journal.store import Journal
from agent.memory.notes import Notebook
from agent.memory.prompts import Prompts
from agent.memory.scribe import Scribe
from agent.memory.summaries import Summaries
from agent.memory.tokens import message_tokens
from agent.memory.upkeep import Jobs
from agent.providers import Chat

# After this many failures in a row, a summary is tried only once in as many turns.
_EAGER_ATTEMPTS = 3


class Memory:
    def __init__(
        self,
        journal: Journal,
        *,
        utility_model: BaseChatModel | None = None,
        system_prompt: str | None = None,
        tools: Sequence[BaseTool] = (),
    ) -> None:
        settings = self._settings = journal.settings
        scribe = None if utility_model is None else Scribe(utility_model, settings)
        self._prompts = Prompts(system_prompt, tools)
        self._summaries = Summaries(journal, scribe)
        self._notebook = Notebook(settings.cached_threads, settings.context_tokens)
        self._jobs = Jobs()

    async def settle(self) -> None:
        """Wait for the work that this process has under way."""
        await self._jobs.settle()

    async def reply(self, chat: Chat, state: ThreadState, config: RunnableConfig) -> AIMessage:
        """Ask the model for the thread's next message."""
        notes = self._notebook.on(state)
        request = self._prompts.request(state, notes, "")
        try:
            return await chat.reply(request, config)
        except ContextTooLong:
            # The lower budget also makes a summary due, once the answer is out.
            said = sum(message_tokens(m) for m in request if not isinstance(m, SystemMessage))
            notes.budget = min(notes.budget, self._prompts.least_budget + said // 2)
            telemetry.emit(
                "request.too_long", logging.WARNING, thread_id=state.thread_id, budget=notes.budget
            )
        return await chat.reply(self._prompts.request(state, notes, ""), config)

    def turn_closed(self, state: ThreadState, *, is_stateless: bool) -> bool:
        """Note a finished turn. True if the window is full, and `summarize` should follow."""
        if is_stateless or self._jobs.is_running("summary", state.key):
            return False
        notes = self._notebook.on(state)
        is_resting = notes.failed_summaries >= _EAGER_ATTEMPTS and state.turn % _EAGER_ATTEMPTS
        return not is_resting and self._summaries.is_due(state, notes)

    async def summarize(self, state: ThreadState) -> ThreadState:
        """The thread after compaction, or as it is if that fails or takes too long."""
        notes = self._notebook.on(state)

        async def compact() -> ThreadState:
            notes.failed_summaries += 1
            compacted = await self._summaries.compact(state, notes)
            notes.failed_summaries = 0
            return compacted

        job = self._jobs.start("summary", state.key, compact, thread_id=state.thread_id)
        is_done = await settled(job, self._settings.summary_wait_seconds)
        return (job.result() if is_done else None) or state
