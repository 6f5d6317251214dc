import logging
import subprocess
import sys

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agent import telemetry
from agent.otel import Exporter
from tests.support.talk import on, say


@pytest.fixture
def recorded():
    spans, reader, tracers = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    stop = telemetry.subscribe(Exporter(tracers, MeterProvider([reader])))
    yield spans, reader
    stop()


def points(reader, name):
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    return next(metric.data.data_points for metric in scope.metrics if metric.name == name)


async def test_a_turn_is_one_trace_with_no_text_in_it(graph, recorded, caplog):
    spans, reader = recorded
    with caplog.at_level(logging.DEBUG, "turnkeep"):
        await graph.ainvoke(say('!mail {"n": 8675309}'), on())
    *steps, turn = spans.get_finished_spans()
    assert [span.name.split()[0] for span in steps] == ["chat", "execute_tool", "chat"]
    assert {span.parent.span_id for span in steps} == {turn.context.span_id}
    assert turn.attributes["gen_ai.conversation.id"] == "t"
    timed = points(reader, "gen_ai.client.operation.duration")
    counts = {point.attributes["gen_ai.operation.name"]: point.count for point in timed}
    assert counts == {"invoke_agent": 1, "chat": 2, "execute_tool": 1}
    assert "tool.ended" in caplog.text
    assert '"n"' not in caplog.text + "".join(str(span.attributes) for span in [*steps, turn])


async def test_an_abnormal_path_is_traced_by_thread_and_call(world, graph, recorded):
    spans, reader = recorded
    await world.abandon(graph.ainvoke(say("!mail"), on()), inside="mail")
    await graph.ainvoke(None, on())
    [call] = await graph.calls.list()
    await graph.calls.resolve(call.call_key, happened=True)
    *_, turn, resolved = spans.get_finished_spans()
    [recovered] = [event for event in turn.events if event.name == "call.recovered"]
    for traced in (recovered, resolved):
        assert traced.attributes["gen_ai.tool.call.id"] == call.call_key
        assert traced.attributes["gen_ai.conversation.id"] == "t"
    counted = {p.attributes["turnkeep.event"]: p.value for p in points(reader, "turnkeep.events")}
    assert counted["call.recovered"] == 1


def test_configuring_an_sdk_is_all_that_it_takes(sqlite_url):
    script = f"""
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from tests.support.talk import on, say
from tests.support.world import World

graph = World().agent({sqlite_url!r})
provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
trace.set_tracer_provider(provider)
graph.invoke(say("hi"), on())
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "invoke_agent turnkeep" in printed
