"""Daemon threads and one daemon event loop.

All logic is written once, as coroutines; sync callers run it on the loop here. Everything is a
daemon, so a script ends promptly even when a tool or a server hangs.
"""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import os
import queue
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from agent.errors import ConfigurationError

T = TypeVar("T")
_LOOP_THREAD = "turnkeep-loop"
_IDLE_SECONDS = 30
_CLEAN_UP_SECONDS = 10
_starting = threading.Lock()


@functools.cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    # Keyed by process: threads do not survive a fork.
    loop = asyncio.new_event_loop()
    threading.Thread(target=_run_for_ever, args=[loop], name=_LOOP_THREAD, daemon=True).start()
    return loop


def _run_for_ever(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # asyncio lets these out of a task, such as a tool's, and then out of the loop.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _loop_of(os.getpid())


_detached: set[Future[Any]] = set()


def detach(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run `work` beyond the life of the caller's loop, and outside its run's callbacks."""
    future = contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, _loop())
    _detached.add(future)  # the loop holds its tasks only weakly
    future.add_done_callback(_detached.discard)
    return future


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` from sync code, whether or not this thread has a running loop."""
    if threading.current_thread().name == _LOOP_THREAD:
        work.close()
        raise ConfigurationError("A sync method was called from async code; await its async form.")
    ended = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = asyncio.run_coroutine_threadsafe(watched(), _loop())
    try:
        return future.result()
    except BaseException:
        if future.cancel():  # Ctrl-C: let the run give its thread back
            ended.wait(_CLEAN_UP_SECONDS)
        raise


def iterate_sync(items: AsyncIterator[T]) -> Iterator[T]:
    """Read an async iterator from sync code, an item at a time."""

    async def take() -> list[T]:
        async for item in items:
            return [item]
        return []

    try:
        while taken := run_sync(take()):
            yield taken[0]
    finally:
        if inspect.isasyncgen(items):
            closing = detach(items.aclose())
            # The garbage collector may get here on the loop's thread, or as the process ends.
            if threading.current_thread().name != _LOOP_THREAD and _main_thread_runs():
                closing.exception(_CLEAN_UP_SECONDS)


def _main_thread_runs() -> bool:
    return threading.main_thread().is_alive()


_Task = tuple[Callable[[], Any], Future[Any]]
_idle_threads: list[queue.SimpleQueue[_Task]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_threads.clear)


def in_thread(function: Callable[..., T], *args: Any) -> Future[T]:
    """Call `function` now, in the caller's context.

    The standard pools will not do for users' code: a hung call would take up one of a few
    threads, and hold up `asyncio.run` and the process's exit.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    try:
        inbox = _idle_threads.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="turnkeep-call", daemon=True).start()
    inbox.put((functools.partial(contextvars.copy_context().run, function, *args), future))
    return future


def _serve(inbox: queue.SimpleQueue[_Task]) -> None:
    while True:
        try:
            _settle(*inbox.get(timeout=_IDLE_SECONDS))
            _idle_threads.append(inbox)
        except queue.Empty:
            try:
                _idle_threads.remove(inbox)
            except ValueError:
                continue  # a caller has just taken this thread
            return


def _settle(call: Callable[[], Any], future: Future[Any]) -> None:
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)


async def settled(future: Future[Any] | asyncio.Future[Any], timeout: float | None) -> bool:
    """Wait for a future without ever cancelling it. False if the time ran out."""
    loop = asyncio.get_running_loop()
    waiter = loop.create_future()

    def wake(_: object = None) -> None:
        if not waiter.done():
            waiter.set_result(None)

    def wake_from_any_thread(_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(wake)

    is_of_this_loop = isinstance(future, asyncio.Future) and future.get_loop() is loop
    future.add_done_callback(wake if is_of_this_loop else wake_from_any_thread)
    timer = None if timeout is None else loop.call_later(timeout, wake)
    try:
        await waiter
    finally:
        if timer:
            timer.cancel()
    return future.done()


async def call_hook(hook: Callable[..., Any], *args: Any, timeout: float) -> Any:
    """Call a user's function, sync or async, without letting it block the loop or hang us."""
    async with asyncio.timeout(timeout):
        result = await asyncio.wrap_future(in_thread(hook, *args))
        return await result if inspect.isawaitable(result) else result
