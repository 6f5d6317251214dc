"""Recorded GPT-4o conversations, replayed through the real `ChatOpenAI`."""

import json
from collections import deque

from langchain_core.messages import convert_to_messages
from langchain_core.tools import StructuredTool

from agent import Settings, build_agent, current_call
from tests.support.mock_provider.chat_rules import calls_in
from tests.support.models import FunctionModel
from tests.support.talk import on, say

# Each recording stops before its last answer.
LAST_ANSWER = {"role": "assistant", "content": "Goodbye."}


def essence(message):
    calls = [
        (call["id"], call["name"], call["args"]) for call in getattr(message, "tool_calls", [])
    ]
    return message.type, message.text, calls, getattr(message, "tool_call_id", None)


async def test_tau_bench_replays(shared_data, serve, sqlite_url):
    recordings = json.loads((shared_data / "tau_bench" / "airline.json").read_text())
    script, runs = deque(), []

    def reply(messages):
        # What the model is shown last is what was recorded last: so each call got its own result.
        assert messages[-1].text == script.popleft().text
        return script.popleft()

    def run(**arguments):
        runs.append((current_call().tool, arguments, current_call().idempotency_key))
        return script[0].text

    recorded_calls = calls_in([message for each in recordings for message in each["traj"]])
    schema = {"type": "object", "properties": {}, "additionalProperties": True}
    tools = [
        StructuredTool(name=name, description=name, args_schema=schema, func=run)
        for name in sorted({call["function"]["name"] for call in recorded_calls})
    ]
    provider = serve(reply, keep_requests=False)
    graph = build_agent(
        provider.model(),
        tools,
        settings=Settings(database_url=sqlite_url),
        system_prompt=recordings[0]["traj"][0]["content"],
        utility_model=FunctionModel(lambda messages: "A summary."),
    )

    for number, recording in enumerate(recordings):
        expected = convert_to_messages([*recording["traj"][1:], LAST_ANSWER])
        script.extend(expected)
        while script:
            await graph.ainvoke(say(script[0].text), on(f"t{number}"))
        page = await graph.threads.transcript(f"t{number}", limit=1000)
        assert list(map(essence, page.messages)) == list(map(essence, expected))

    assert provider.rejections == []
    asked = [
        (c["function"]["name"], json.loads(c["function"]["arguments"])) for c in recorded_calls
    ]
    assert [made[:2] for made in runs] == asked
    assert len({key for *_, key in runs}) == 621
