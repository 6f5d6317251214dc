"""`knowledge_search`, and what the model reads of a search."""

from collections.abc import Callable, Coroutine
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool

from agent.background import run_sync
from agent.knowledge.records import SearchResult
from agent.tools.effects import effect

_DESCRIPTION = (
    "Search the knowledge base of policies, manuals and other documents. Give the question in "
    "plain words. Returns passages, best first; cite the source of those that you use."
)


def search_tool(search: Callable[[str], Coroutine[Any, Any, SearchResult]]) -> BaseTool:
    async def knowledge_search(query: str) -> str:
        return _for_model(await search(query))

    def blocking(query: str) -> str:
        return run_sync(knowledge_search(query))

    tool = StructuredTool.from_function(
        blocking, knowledge_search, "knowledge_search", _DESCRIPTION
    )
    return effect("read")(tool)


def _for_model(result: SearchResult) -> str:
    parts = [
        f"[{number}] source: {hit.source}{f' ({hit.heading})' if hit.heading else ''}\n{hit.text}"
        for number, hit in enumerate(result.hits, 1)
    ]
    if result.degraded:
        warning = (
            f"This search was degraded, and may have missed passages: {'; '.join(result.degraded)}."
        )
        return "\n\n".join([warning, *parts])
    return "\n\n".join(parts) or "No passage in the knowledge base matches."
