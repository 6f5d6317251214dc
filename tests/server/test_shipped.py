"""This repository's langgraph.json, with nothing patched."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.dev_server import QUIET, REPOSITORY, SECRET, Chat, DevServer, say, texts
from tests.support.mock_provider import MockProvider

LOOK_UP = say("where is order 1001?")
STUDIO = {"x-auth-scheme": "langsmith"}


@pytest.fixture(scope="module")
def desk():
    with DevServer() as server:
        yield server


async def test_every_stream_mode_works(desk):
    client = desk.client()

    async def stream(mode, **options):
        thread = (await client.threads.create())["thread_id"]
        parts = client.runs.stream(thread, "agent", input=LOOK_UP, stream_mode=mode, **options)
        return [part async for part in parts]

    modes = ["values", "messages-tuple", "updates", "events", "messages", "debug", "tasks"]
    *streams, typed = await asyncio.gather(*map(stream, modes), stream("values", version="v2"))
    assert not [part for parts in streams for part in parts if part.event == "error"]
    values, tokens, updates, events, *_ = ([p.data for p in parts[1:]] for parts in streams)
    answer = texts(values[-1])[-1]
    assert "Kettle" in answer
    chunks = [chunk["content"] for chunk, _ in tokens if chunk["type"] == "AIMessageChunk"]
    assert len(chunks) > 5 and "".join(chunks) == answer
    assert "persist_pending_calls" in [node for update in updates for node in update]
    assert {"on_tool_end", "on_chat_model_stream"} <= {event["event"] for event in events}
    assert texts(typed[-1]["data"])[-1] == answer


@pytest.mark.filterwarnings("ignore:.*threads.stream")
async def test_the_thread_streaming_protocol_works(desk):
    async with desk.client().threads.stream(assistant_id="agent") as thread:
        await thread.run.start(input=LOOK_UP)
        assert "Kettle" in str(texts(await thread.output)[-1])


async def test_studio_gets_a_drawing_and_schemas(desk):
    assistants = desk.client(**STUDIO).assistants
    [assistant] = await assistants.search()
    drawing = await assistants.get_graph(assistant["assistant_id"], xray=True)
    edges = {(edge["source"], edge["target"]) for edge in drawing["edges"]}
    assert ("persist_pending_calls", "execute_tools") in edges
    schemas = await assistants.get_schemas(assistant["assistant_id"])
    assert list(schemas["input_schema"]["properties"]) == ["messages"]
    assert "messages" in schemas["output_schema"]["properties"]


async def test_studio_refunds_the_guests_order_and_edits_its_thread(desk):
    studio = desk.client(**STUDIO)
    thread = (await studio.threads.create())["thread_id"]
    # In this mode the server also serialises the tool's metadata, with its reconcile hook.
    watched = {"stream_mode": ["events", "messages-tuple", "values"]}
    approval = {"command": {"resume": {"decisions": [{"type": "approve"}]}}}
    for step in ({"input": say("refund $5 of order 1001")}, approval):
        parts = [part async for part in studio.runs.stream(thread, "agent", **step, **watched)]
        assert "error" not in [part.event for part in parts]
    await studio.threads.update_state(thread, {"messages": [{"role": "ai", "content": "Bye."}]})
    *_, answer, added = texts((await desk.client().threads.get_state(thread))["values"])
    assert "paid back $5.00" in answer and added == "Bye."
    assert "refund" in desk.request("GET", "/turnkeep/console/tools").text


async def test_a_breakpoint_stops_the_turn_and_a_run_carries_it_on(desk):
    client = desk.client(**STUDIO)
    thread = (await client.threads.create())["thread_id"]
    await client.runs.wait(thread, "agent", input=LOOK_UP, interrupt_before=["execute_tools"])
    assert (await client.threads.get_state(thread))["next"] == ["execute_tools"]
    assert "Kettle" in texts(await client.runs.wait(thread, "agent"))[-1]


async def test_a_real_client_postgres_and_redis_block_nothing_behind_a_prefix(postgres_url, cache):
    variables = {
        "TURNKEEP_DATABASE_URL": postgres_url,
        "TURNKEEP_REDIS_URL": cache.url,
        "TURNKEEP_JWT_SECRET": SECRET,
        "TURNKEEP_SUMMARIZE_AT": "8",
        "TURNKEEP_KEEP_MESSAGES": "2",
        "MOUNT_PREFIX": "/desk",
    }
    with MockProvider() as provider, DevServer(**variables, **provider.env()) as server:
        server.url += "/desk"
        chat = Chat(server, "alice")
        await chat.send('!knowledge_search {"query": "returns"} & !recall {"query": "returns"}')
        await chat.send('!refund {"order_id": "2001", "cents": 100}')
        page = server.request("GET", "/turnkeep/console", "olive").text
        [action] = re.findall(r'action="/desk(\S+/call)"', page)
        form = dict(re.findall(r'name="(\w+)" value="([^"]*)">\n', page)) | {"action": "approve"}
        assert server.request("POST", action, "olive", data=form).is_redirect
        assert "paid back $1.00" in chat.transcript()[-1]
        assert {call["status"] for call in chat.calls()} == {"done"}
        assert (await chat.state())["values"]["summary"]
        assert not provider.rejections
        assert "BlockingError" not in server.log.read_text()


def langgraph(*arguments):
    command = [Path(sys.executable).with_name("langgraph"), *arguments]
    config = ["--config", REPOSITORY / "langgraph.json"]
    subprocess.run([*command, *config], env=os.environ | QUIET, check=True)


def test_the_config_validates_and_makes_a_dockerfile(tmp_path):
    langgraph("validate")
    langgraph("dockerfile", tmp_path / "Dockerfile")
    dockerfile = (tmp_path / "Dockerfile").read_text()
    assert "psycopg" in dockerfile
    for name in ("graph", "checkpointer", "auth", "app"):
        assert f"/deps/{REPOSITORY.name}/agent/server/entry.py:{name}" in dockerfile
