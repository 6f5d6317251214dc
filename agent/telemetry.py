"""One stream of events, which feeds logs, traces, metrics and the crash tests.

Events carry ids, names, counts and times. They never carry a message, an argument or a result.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

logger = logging.getLogger("turnkeep")


class Event(NamedTuple):
    name: str
    fields: dict[str, Any]
    level: int


Listener = Callable[[Event], None]
_listeners: list[Listener] = []


def subscribe(listener: Listener) -> Callable[[], None]:
    """Call `listener` with every event, where it happens. Returns the way to unsubscribe."""
    _listeners.append(listener)
    return lambda: _listeners.remove(listener)


def emit(name: str, level: int = logging.DEBUG, /, **fields: Any) -> None:
    """Report an event. Abnormal paths pass `logging.WARNING`."""
    if logger.isEnabledFor(level):
        # repr, so that an id cannot forge a log line or drive a terminal.
        logger.log(level, "%s %s", name, " ".join(f"{k}={v!r}" for k, v in fields.items()))
    for listener in _listeners:
        try:
            listener(Event(name, fields, level))
        except Exception:
            logger.exception("A telemetry listener failed on %s", name)


@contextmanager
def span(name: str, /, **fields: Any) -> Iterator[dict[str, Any]]:
    """Emit `<name>.started` and `<name>.ended`. Both share the yielded fields; add to them."""
    started = time.perf_counter()
    fields["span"] = id(fields)
    emit(f"{name}.started", **fields)
    try:
        yield fields
    except BaseException as error:
        fields["error"] = type(error).__name__
        raise
    finally:
        emit(f"{name}.ended", seconds=time.perf_counter() - started, **fields)
