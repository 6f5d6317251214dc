import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from agent import ConfigurationError, build_agent, mcp_tools
from agent.providers.history import NAME
from tests.providers.kit import talk
from tests.providers.mcp_server import server
from tests.support.models import FunctionModel
from tests.support.servers import free_port, wait_until
from tests.support.talk import statuses

COMMAND = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


async def charge_and_kill(graph):
    """Kill the server in mid-call. Returns the answer, and the marks that the call left."""
    marks = Path("marks").resolve()
    turn = asyncio.create_task(talk(graph, f"!charge {json.dumps({'marks': str(marks)})}"))
    pid = await asyncio.to_thread(wait_until, lambda: marks.exists() and marks.read_text())
    os.kill(int(pid), signal.SIGKILL)
    return await turn, marks.read_text().split()


def test_a_server_killed_in_mid_call_leaves_it_in_doubt(settings):
    graph = build_agent(FunctionModel(), mcp_tools(COMMAND), settings=settings)
    first_pid = asyncio.run(talk(graph, "!pid"))
    said, marks = asyncio.run(charge_and_kill(graph))
    assert "unknown" in said and "timed out" not in said
    assert [f"results: {pid}" for pid in marks] == [first_pid]  # one server, and one attempt
    assert asyncio.run(talk(graph, "!pid")) != first_pid
    assert asyncio.run(statuses(graph)) == ["done", "in_doubt", "done"]


async def test_over_http_a_call_that_never_left_is_not_in_doubt(settings):
    port = free_port()

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*COMMAND, str(port)]) as process:
        try:
            wait_until(listens)
            tools = mcp_tools({"mcpServers": {"shop": {"url": f"http://127.0.0.1:{port}/mcp"}}})
            graph = build_agent(FunctionModel(), tools, settings=settings)
            said, _ = await charge_and_kill(graph)
        finally:
            process.kill()
    assert "timed out" not in said
    assert "Nothing ran" in await talk(graph, "!pid")
    assert await statuses(graph) == ["in_doubt", "failed"]


def test_hints_count_only_when_trusted():
    def effects(**options):
        return {tool.name: tool.metadata["effect"] for tool in mcp_tools(server, **options)}

    assert set(effects().values()) == {"once"}
    assert effects(trust_hints=True, prefix="a_", only=["pid", "orders.tag", "charge"]) == {
        "a_pid": "read",
        "a_orders_tag": "idempotent",
        "a_charge": "once",
    }


def test_long_names_and_those_in_other_scripts_stay_apart():
    for prefixes in (["查询", "删除"], ["x" * 64 + "a", "x" * 64 + "b"]):
        names = {mcp_tools(server, only=["pid"], prefix=prefix)[0].name for prefix in prefixes}
        assert len(names) == 2 and all(map(NAME.fullmatch, names))


async def test_results_errors_and_images(settings, serve):
    provider = serve()
    graph = build_agent(provider.model(), mcp_tools(server), settings=settings)
    assert await talk(graph, '!orders_tag {"config": "A1"}') == "results: tagged A1"
    assert "No such order" in await talk(graph, '!orders_tag {"config": ""}')
    assert "invalid arguments" in await talk(graph, '!orders_tag {"config": 1}')
    assert "A parcel." in await talk(graph, "!photo")
    assert await statuses(graph) == ["done", "failed", "failed", "done"]
    assert provider.rejections == []


@pytest.mark.parametrize(
    ("given", "options", "words"),
    [
        ("python server.py", {}, "URL, or a list"),
        (["/no/such/program"], {}, "No such file"),
        ({"mcpServers": {"a": {"token": "hunter2"}}}, {}, "does not describe"),
        (server, {"only": ["refund"]}, "no tool 'refund'"),
    ],
)
def test_a_wrong_set_up_is_named(given, options, words):
    with pytest.raises(ConfigurationError, match=words) as caught:
        mcp_tools(given, **options)
    assert "hunter2" not in str(caught.value)
