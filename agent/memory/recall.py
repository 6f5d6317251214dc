"""Searching all that a user said before, and the tool that lets the model do it."""

from functools import cached_property, partial

from langchain_core.embeddings import Embeddings
from langchain_core.messages import HumanMessage
from langchain_core.tools import BaseTool, StructuredTool
from pydantic import BaseModel, Field

from agent.background import settled
from agent.journal.store import Journal
from agent.journal.vocabulary import Effect
from agent.memory.bookmarks import Owner
from agent.memory.indexing import collection_of, index_unread
from agent.memory.jobs import Jobs
from agent.memory.ranking import HITS, MEANING_WEIGHT, Place, passages_for, with_text
from agent.memory.recollection import Recollection
from agent.retrieval import Index
from agent.retrieval.index import check_query
from agent.tools.effects import current_call

_CATCH_UP_SECONDS = 15
_BEHIND = "some messages are not indexed yet"


class _Query(BaseModel):
    query: str = Field(description="Key words")


class Recall:
    def __init__(self, journal: Journal, embeddings: Embeddings | None, jobs: Jobs) -> None:
        self._journal = journal
        self._database = journal.database
        self._index = Index(
            journal.database, journal.settings, embeddings, meaning_weight=MEANING_WEIGHT
        )
        self._jobs = jobs

    async def index(self, owner: Owner, thread: int | None = None) -> None:
        """Index the rest of one of the owner's threads, or of all."""
        await index_unread(self._database, self._index, owner, thread)

    async def embed_missing(self, owner: Owner) -> None:
        await self._index.embed_missing(collection_of(owner), with_text)

    async def search(self, owner: Owner, query: str, before: Place | None = None) -> Recollection:
        check_query(query, HITS)
        indexing = self._jobs.queue("indexing", owner, partial(self.index, owner))
        is_current = await settled(indexing, _CATCH_UP_SECONDS) and indexing.result()
        hits, degraded = await self._index.search(collection_of(owner), query, HITS)
        if degraded:
            self._jobs.start("embedding", owner, partial(self.embed_missing, owner))
        chars = self._journal.settings.recall_chars
        passages = await self._database.read(lambda c: passages_for(c, hits, query, chars, before))
        return Recollection(passages, degraded if is_current else (*degraded, _BEHIND))

    @cached_property
    def tool(self) -> BaseTool:
        async def recall(query: str) -> str:
            # Whose memory it is comes from the journal, and never from the model.
            state = await self._journal.load(current_call().thread_id)
            asked = [seq for seq, message in state.window if isinstance(message, HumanMessage)]
            before = state.key, max(asked, default=state.seq)
            return str(await self.search(Owner.of(state.user_id, state.key), query, before))

        return StructuredTool(
            name="recall",
            description="Search what this user and you said earlier, in any conversation.",
            args_schema=_Query,
            coroutine=recall,
            metadata={"effect": Effect.READ.value},
        )
