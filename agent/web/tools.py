"""`web_search` and `web_fetch`, as the model sees them."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from agent.background import run_sync
from agent.errors import ConfigurationError
from agent.tools.effects import current_call, effect
from agent.web.results import WebResult

_Method = Callable[..., Awaitable[WebResult]]
_Answer = tuple[str, dict[str, Any]]


def web_tools(search: _Method, fetch: _Method) -> list[BaseTool]:
    async def web_search(
        query: Annotated[str, "A question or a few keywords, in at most 400 characters."],
    ) -> _Answer:
        """Search the web. Returns the passages that best fit the query, with URLs to cite."""
        return _answer(await search(query, thread_id=_thread_id()))

    async def web_fetch(
        url: Annotated[str, "A public http or https URL."],
        question: Annotated[str, "Returns only the parts of the page that fit this."] = "",
        start: Annotated[int, "The character to start at, to read on in a long page."] = 0,
    ) -> _Answer:
        """Read the text of one web page."""
        return _answer(await fetch(url, question, start=start, thread_id=_thread_id()))

    return [_read_tool(web_search), _read_tool(web_fetch)]


def _read_tool(function: Callable[..., Coroutine[Any, Any, _Answer]]) -> BaseTool:
    tool = StructuredTool.from_function(
        coroutine=function, response_format="content_and_artifact", handle_tool_error=True
    )
    tool.func = lambda *args, **kwargs: run_sync(function(*args, **kwargs))
    return effect("read")(tool)


def _thread_id() -> str | None:
    try:
        return current_call().thread_id
    except ConfigurationError:  # called directly, or by another kind of agent
        return None


def _answer(result: WebResult) -> _Answer:
    if result.failed:
        raise ToolException(result.for_model())
    urls = [source.url for source in result.sources]
    return result.for_model(), {"sources": urls, "degraded": list(result.degraded)}
