"""`langgraph dev` raises on a blocking call, in any event loop of its process."""

from tests.providers.test_mcp import COMMAND
from tests.server.dev_server import DevServer, say, texts


async def test_a_configured_model_streams_and_mcp_tools_load_at_import(serve):
    provider = serve()
    server = DevServer(TURNKEEP_TOOLS="own_tools:tools", **provider.env())
    module = f"from agent import mcp_tools\ntools = mcp_tools({COMMAND!r})\n"
    (server.folder / "own_tools.py").write_text(module)
    with server:
        client = server.client()
        thread = (await client.threads.create())["thread_id"]
        asked, modes = say('!orders_tag {"config": "A1"}'), ["messages-tuple", "values"]
        parts = [
            p async for p in client.runs.stream(thread, "agent", input=asked, stream_mode=modes)
        ]
        assert "BlockingError" not in server.log.read_text()
    assert texts(parts[-1].data)[-1] == "results: tagged A1"
    chunks = [part.data[0] for part in parts if part.event == "messages"]
    words = [chunk["content"] for chunk in chunks if chunk["type"] == "AIMessageChunk"]
    assert len(words) > 3 and "".join(words) == "results: tagged A1"
    assert (provider.count, provider.rejections) == (2, [])
