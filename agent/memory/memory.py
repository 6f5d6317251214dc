"""The one way into memory, for the graph and for whoever runs it."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.checkpoint.base import BaseCheckpointSaver
from sqlalchemy import Connection, delete, select

from agent import telemetry
from agent.db.schema.journal import threads
from agent.db.schema.memory import bookmarks, facts
from agent.errors import ContextTooLong, InvalidInput, NotFound
from agent.journal.state import ThreadState
from agent.journal.store import Journal
from agent.memory.bookmarks import Owner
from agent.memory.facts import Fact, checked_changes, correct, read_facts
from agent.memory.indexing import collection_of
from agent.memory.jobs import Jobs
from agent.memory.notes import Notebook
from agent.memory.profiles import Profiles
from agent.memory.prompts import Prompts
from agent.memory.recall import Recall
from agent.memory.recollection import Recollection
from agent.memory.scribe import Scribe, is_language_model
from agent.memory.summaries import Episode, Summaries, read_episodes
from agent.memory.tokens import budget_after, message_tokens
from agent.memory.upkeep import Upkeep
from agent.providers import Chat
from agent.retrieval import drop
from agent.text import checked_id


class Memory:
    """`Memory(journal, saver)` does all but write summaries and learn, and needs no model."""

    def __init__(
        self,
        journal: Journal,
        *savers: BaseCheckpointSaver[Any],
        model: BaseChatModel | None = None,
        utility_model: BaseChatModel | None = None,
        embeddings: Embeddings | None = None,
        system_prompt: str | None = None,
        tools: Sequence[BaseTool] = (),
    ) -> None:
        settings = journal.settings
        writer = utility_model or model
        scribe = Scribe(writer, settings) if writer and is_language_model(writer) else None
        self._journal = journal
        self._database = journal.database
        self._savers = savers
        self._jobs = Jobs()
        self._notebook = Notebook(settings.cached_threads, settings.context_tokens)
        self._profiles = Profiles(journal, scribe, self._notebook)
        self._recall = Recall(journal, embeddings, self._jobs)
        self._upkeep = Upkeep(
            journal,
            self._notebook,
            self._jobs,
            Summaries(journal, scribe),
            self._profiles,
            self._recall,
            shares_model=writer is model,
        )
        self.tools = list(tools)
        """The given tools, and `recall` unless one of them has that name."""
        if settings.recall and _takes_tools(model) and all(t.name != "recall" for t in tools):
            self.tools.append(self._recall.tool)
        self._prompts = Prompts(system_prompt, self.tools)

    async def recall(
        self, query: str, *, user_id: str | None = None, thread_id: str | None = None
    ) -> Recollection:
        """Search a user's threads, or all that the `recall` tool would search from a thread."""
        if user_id is not None and thread_id is None:
            return await self._recall.search(Owner(_checked(user_id)), query)
        if thread_id is not None and user_id is None:
            state = await self._load(thread_id)
            return await self._recall.search(Owner.of(state.user_id, state.key), query)
        raise InvalidInput("Give recall either a user_id or a thread_id.")

    async def episodes(self, thread_id: str) -> list[Episode]:
        """Every summary on the thread's live branch, oldest first."""
        state = await self._load(thread_id)
        return await self._database.read(lambda c: read_episodes(c, state.key), slow=True)

    async def profile(self, user_id: str) -> dict[str, str]:
        return {fact.field: fact.value for fact in await self.facts(user_id)}

    async def facts(self, user_id: str) -> list[Fact]:
        """The profile, with when and where each field was stated."""
        return await self._database.read(lambda c: read_facts(c, _checked(user_id)))

    async def correct_profile(self, user_id: str, changes: Mapping[str, str | None]) -> None:
        """Set fields, or remove them with None. Only what the user says later overrides this."""
        user_id, checked = _checked(user_id), checked_changes(changes)
        await self._database.write(lambda connection: correct(connection, user_id, checked))
        self._notebook.about(user_id).profile_changed()

    async def erase_user(self, user_id: str) -> int:
        """Erase the user's threads and all that came from them. Returns how many there were."""
        user_id = _checked(user_id)

        def forget(connection: Connection) -> Sequence[str]:
            drop(connection, collection_of(Owner(user_id)))
            connection.execute(delete(facts).where(facts.c.user_id == user_id))
            own = select(threads.c.key).where(threads.c.user_id == user_id)
            connection.execute(delete(bookmarks).where(bookmarks.c.thread.in_(own)))
            return connection.scalars(own.with_only_columns(threads.c.thread_id)).all()

        # The index goes first, which spares repacking it for each thread.
        thread_ids = await self._database.write(forget, slow=True)
        for thread_id in thread_ids:
            for saver in self._savers:
                await saver.adelete_thread(thread_id)
        self._notebook.about(user_id).profile_changed()
        return len(thread_ids)

    async def catch_up(self, user_id: str) -> None:
        """Index and learn from all that the user has said, now rather than in due course."""
        await self.settle()
        await self._upkeep.catch_up(_checked(user_id))

    async def settle(self) -> None:
        """Wait for the summaries and other work that this process has under way."""
        await self._jobs.settle()

    async def reply(self, chat: Chat, state: ThreadState, config: RunnableConfig) -> AIMessage:
        """For the graph: ask the model for the thread's next message."""
        notes = self._notebook.on(state)
        if notes.profile is None:
            self._upkeep.thread_met(state)
        profile = await self._profiles.shown_in(state)
        request = self._prompts.request(state, notes, profile)
        try:
            return await chat.reply(request, config)
        except ContextTooLong as refusal:
            # The lower budget also makes a summary due, once the answer is out.
            said = sum(message_tokens(m) for m in request if not isinstance(m, SystemMessage))
            least = self._prompts.least_budget
            notes.budget = min(notes.budget, max(least, budget_after(refusal, least + said // 2)))
            telemetry.emit(
                "request.too_long", logging.WARNING, thread_id=state.thread_id, budget=notes.budget
            )
        return await chat.reply(self._prompts.request(state, notes, profile), config)

    def turn_closed(self, state: ThreadState, *, is_stateless: bool) -> bool:
        """For the graph: note a finished turn. True if `summarize` should follow."""
        return not is_stateless and self._upkeep.turn_closed(state)

    async def summarize(self, state: ThreadState) -> ThreadState:
        """For the graph: the thread after compaction, or as it is if that fails or is slow."""
        return await self._upkeep.compact(state)

    async def _load(self, thread_id: str) -> ThreadState:
        state = await self._journal.load(checked_id(thread_id, "thread id"))
        if not state.key:
            raise NotFound(f"There is no thread {thread_id!r}.")
        return state


def _checked(user_id: object) -> str:
    if user_id is None:
        raise InvalidInput("The user id is missing.")
    return checked_id(user_id, "user id")


def _takes_tools(model: BaseChatModel | None) -> bool:
    """A model that can call no tools lacks the method, or has only the base class's stub."""
    method = getattr(model, "bind_tools", None)
    return method is not None and getattr(method, "__func__", None) is not BaseChatModel.bind_tools
