"""The tools of an MCP server, as tools like any other.

LangChain's adapter reports a lost connection as a failed call, which a model then repeats. Here it
is an unknown outcome. Connections live on our background loop, so that they outlast any caller's.
"""

import asyncio
import json
import re
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any, Literal

from langchain_core.tools import BaseTool, ToolException
from pydantic import Field
from xxhash import xxh32_hexdigest

from agent.background import detach, run_sync
from agent.errors import ConfigurationError, OutcomeUnknown

# JSON-RPC's codes for a request that was not understood, and so was not carried out.
_REFUSALS = (-32700, -32600, -32601, -32602)
Result = tuple[str | list[dict[str, Any]], dict[str, Any] | None]


def mcp_tools(
    server: Any,
    *,
    trust_hints: bool = False,
    only: Collection[str] | None = None,
    prefix: str = "",
    connect_seconds: float = 60,
) -> list[BaseTool]:
    """Ask a server for its tools. This waits for the answer, so it suits the top of a module.

    `server` is a URL, a command as a list, an `mcpServers` mapping, or a `fastmcp` client or
    transport. Every tool is `once`, unless `trust_hints` takes the server's word that one is
    read-only or idempotent. `only` picks tools by the server's names for them.
    """
    tools: list[McpTool] = []
    clients = _clients(server)
    for label, client in clients.items():
        own_prefix = f"{prefix}{label}_" if len(clients) > 1 else prefix
        tools += [
            McpTool(
                name=_sendable_name(own_prefix + listed.name),
                description=listed.description or "",
                args_schema={"properties": {}} | listed.input_schema,
                metadata={"effect": _hinted_effect(listed) if trust_hints else "once"},
                client=client,
                remote_name=listed.name,
            )
            for listed in run_sync(_listed(client, connect_seconds))
        ]
    offered = [tool.remote_name for tool in tools]
    if missing := [name for name in only or () if name not in offered]:
        raise ConfigurationError(f"The MCP server has no tool {missing[0]!r}. It has {offered}.")
    return [tool for tool in tools if only is None or tool.remote_name in only]


def _sendable_name(name: str) -> str:
    """One that would lose its end or its letters gains a digest, to stay apart from its like."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    is_whole = name.isascii() and len(name) <= 64
    return plain if is_whole else f"{plain[:55]}_{xxh32_hexdigest(name.encode())}"


def _clients(server: Any) -> dict[str, Any]:
    try:
        from fastmcp import Client
        from fastmcp.client.transports import StdioTransport
    except ImportError:
        raise ConfigurationError('MCP needs the extra: pip install "turnkeep[mcp]"') from None
    if isinstance(server, Client):
        return {"": server}
    if isinstance(server, str) and not re.match("https?://", server):
        raise ConfigurationError('An MCP server is an http(s) URL, or a list: ["python", "x.py"].')
    try:
        if isinstance(server, list | tuple):
            command, *arguments = map(str, server)
            return {"": Client(StdioTransport(command, arguments))}
        if isinstance(server, Mapping):
            # A client each: fastmcp's own router would turn a server's death into a failed call.
            entries = server.get("mcpServers", server).items()
            return {name: Client({"mcpServers": {name: entry}}) for name, entry in entries}
        return {"": Client(server)}
    except (ValueError, TypeError, OSError) as error:  # its text may quote a token
        raise ConfigurationError(
            f"This does not describe an MCP server ({type(error).__name__}). Give a URL, a command "
            'as a list, or {"mcpServers": {name: {"command": ..., "args": [...]}}}.'
        ) from None


async def _listed(client: Any, seconds: float) -> list[Any]:
    try:
        async with asyncio.timeout(seconds), client.new() as connected:
            return list(await connected.list_tools())
    except Exception as error:
        raise ConfigurationError(f"The MCP server listed no tools ({_cause(error)}).") from None


def _hinted_effect(listed: Any) -> str:
    hints = listed.annotations
    if hints and hints.read_only_hint:
        return "read"
    return "idempotent" if hints and hints.idempotent_hint else "once"


def _cause(error: BaseException) -> str:
    """In few words. An HTTP client's own would quote the URL, which may hold a token."""
    from mcp import MCPError

    if isinstance(error, RuntimeError) and error.__cause__:
        error = error.__cause__
    return (
        str(error) if isinstance(error, MCPError | OSError) and str(error) else type(error).__name__
    )


class McpTool(BaseTool):
    client: Any = Field(repr=False, exclude=True)
    remote_name: str
    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"
    handle_tool_error: Any = True

    def _run(self, /, **arguments: Any) -> Result:
        return run_sync(self._call(arguments))

    async def _arun(self, /, **arguments: Any) -> Result:
        return await asyncio.wrap_future(detach(self._call(arguments)))

    async def _call(self, arguments: dict[str, Any]) -> Result:
        connection = AsyncExitStack()
        try:
            client = await connection.enter_async_context(self.client.new())  # restarts a dead one
        except Exception as error:
            text = f"Error: the MCP server cannot be reached ({_cause(error)}). Nothing ran."
            raise ToolException(text) from None
        try:
            return _result(await client.call_tool_mcp(self.remote_name, arguments))
        except ToolException:
            raise
        except Exception as error:
            if getattr(error, "code", None) in _REFUSALS:
                raise ToolException(f"Error: the MCP server refused the call: {error}") from None
            raise OutcomeUnknown(f"the MCP server gave no result ({_cause(error)})") from None
        finally:
            with suppress(Exception):  # a bad goodbye must not hide what the call came to
                await connection.aclose()


def _result(given: Any) -> Result:
    blocks = [_block(part) for part in given.content]
    text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
    if given.is_error:
        raise ToolException(text or "Error: the tool failed, and gave no reason.")
    data = given.structured_content
    if not blocks and data is not None:
        text = json.dumps(data, ensure_ascii=False)
    has_images = any(block["type"] == "image" for block in blocks)
    return blocks if has_images else text, None if data is None else {"structured_content": data}


def _block(part: Any) -> dict[str, Any]:
    if part.type == "image":
        return {"type": "image", "base64": part.data, "mime_type": part.mime_type}
    source = part.resource if part.type == "resource" else part
    described = f"[{part.type}: {getattr(source, 'uri', None) or getattr(source, 'mime_type', '')}]"
    return {"type": "text", "text": getattr(source, "text", described)}
