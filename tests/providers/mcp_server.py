"""A real MCP server: on standard input, or over HTTP if given a port."""

import os
import sys
from pathlib import Path

import anyio
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def pid() -> int:
    """The server's process."""
    return os.getpid()


@server.tool(name="orders.tag", annotations=ToolAnnotations(idempotent_hint=True))
def tag(config: str) -> str:
    """Has an argument whose name LangChain uses too."""
    if not config:
        raise ToolError("No such order.")
    return f"tagged {config}"


@server.tool()
def photo():
    """A picture."""
    return ["A parcel.", Image(data=b"not really", format="png")]


@server.tool()
async def charge(marks: str) -> str:
    """Leaves a mark, and never answers."""
    with Path(marks).open("a") as file:
        print(os.getpid(), file=file)
    await anyio.sleep_forever()


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
