"""Turns our events into OpenTelemetry spans and metrics, under the GenAI conventions.

Only the API is used, so nothing is recorded until the application configures an SDK.
"""

import functools
import logging
from typing import Any, NamedTuple

from opentelemetry import context, metrics, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from agent import telemetry

_OPERATIONS = {"turn": "invoke_agent", "model": "chat", "tool": "execute_tool"}
_ATTRIBUTES = {
    "thread_id": "gen_ai.conversation.id",
    "call_key": "gen_ai.tool.call.id",
    "tool": "gen_ai.tool.name",
    "model": "gen_ai.request.model",
    "provider": "gen_ai.provider.name",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "error": "error.type",
}
# A metric takes only fields with few values.
_DIMENSIONS = ("tool", "model", "provider", "error", "status", "point", "breaker", "state")


class _Open(NamedTuple):
    span: Span
    token: Any


class Exporter:
    """A telemetry listener. By default it reports to the global providers."""

    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        self._tracer = trace.get_tracer("turnkeep", tracer_provider=tracer_provider)
        meter = metrics.get_meter("turnkeep", meter_provider=meter_provider)
        self._seconds = meter.create_histogram("gen_ai.client.operation.duration", "s")
        self._tokens = meter.create_histogram("gen_ai.client.token.usage", "{token}")
        self._events = meter.create_counter("turnkeep.events", "{event}")
        self._open: dict[int, _Open] = {}
        self._turns: dict[str, list[Span]] = {}

    def __call__(self, event: telemetry.Event) -> None:
        name, _, edge = event.name.rpartition(".")
        if "span" not in event.fields:
            self._note(event)
        elif edge == "started":
            self._start(name, event.fields)
        elif opened := self._open.pop(event.fields["span"], None):
            self._end(name, event.fields, opened)

    def _start(self, name: str, fields: dict[str, Any]) -> None:
        operation = _OPERATIONS.get(name, name)
        subject = "turnkeep" if name == "turn" else fields.get(name, "")
        turn = None if name == "turn" else self._turn_of(fields)
        span = self._tracer.start_span(
            f"{operation} {subject}".strip(),
            trace.set_span_in_context(turn) if turn else None,
            SpanKind.CLIENT if name == "model" else SpanKind.INTERNAL,
            {"gen_ai.operation.name": operation, **_attributes(fields)},
        )
        token = None
        if name == "turn":
            # A stream may be read from several tasks, so its span cannot be the current one.
            self._turns.setdefault(fields["thread_id"], []).append(span)
        else:
            token = context.attach(trace.set_span_in_context(span))
        self._open[fields["span"]] = _Open(span, token)

    def _end(self, name: str, fields: dict[str, Any], opened: _Open) -> None:
        span = opened.span
        if opened.token:
            context.detach(opened.token)
        else:
            turns = self._turns[fields["thread_id"]]
            turns.remove(span)
            if not turns:
                del self._turns[fields["thread_id"]]
        span.set_attributes(_attributes(fields))
        if "error" in fields or fields.get("status") in ("failed", "in_doubt"):
            span.set_status(StatusCode.ERROR)
        span.end()
        dimensions = {"gen_ai.operation.name": _OPERATIONS.get(name, name), **_dimensions(fields)}
        self._seconds.record(fields["seconds"], dimensions)
        for kind in ("input", "output"):
            if count := fields.get(f"{kind}_tokens"):
                self._tokens.record(count, {"gen_ai.token.type": kind, **dimensions})

    def _note(self, event: telemetry.Event) -> None:
        self._events.add(1, {"turnkeep.event": event.name, **_dimensions(event.fields)})
        if event.level < logging.INFO:
            return
        if turn := self._turn_of(event.fields):
            turn.add_event(event.name, _attributes(event.fields))
        else:
            self._tracer.start_span(event.name, attributes=_attributes(event.fields)).end()

    def _turn_of(self, fields: dict[str, Any]) -> Span | None:
        """The thread's oldest run in this process: those after it are waiting for it."""
        turns = self._turns.get(fields.get("thread_id", ""))
        return turns[0] if turns else None


def _attributes(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        _ATTRIBUTES.get(name, f"turnkeep.{name}"): value
        for name, value in fields.items()
        if isinstance(value, str | int | float) and name not in ("span", "seconds")
    }


def _dimensions(fields: dict[str, Any]) -> dict[str, Any]:
    return _attributes({name: fields[name] for name in _DIMENSIONS if name in fields})


@functools.cache
def _subscribe() -> None:
    telemetry.subscribe(Exporter())


def export_if_configured() -> None:
    """Start exporting once there is an SDK. Until then the events cost nothing here."""
    providers = (trace.get_tracer_provider(), metrics.get_meter_provider())
    if any(not type(provider).__name__.lstrip("_").startswith("Proxy") for provider in providers):
        _subscribe()
