"""What requests to providers and to pages have in common."""

import asyncio
import functools
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx

from agent.background import in_thread
from agent.errors import StorageError


class WebFailure(Exception):
    """A provider or a page gave nothing usable.

    The text is a clause for the model, outside the untrusted mark, so it quotes no remote prose.
    """


def cause_of(error: Exception) -> str:
    """A clause for the model. Other errors' texts can hold a key, a host or a query."""
    if isinstance(error, StorageError):
        return "the database failed"
    return str(error) if isinstance(error, WebFailure) else f"it ended in {type(error).__name__}"


@asynccontextmanager
async def within(seconds: float) -> AsyncIterator[None]:
    """A limit on the whole block, which a reply that drips cannot stretch."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise WebFailure(f"it took more than {seconds:g} s") from None
    except httpx.HTTPError as error:
        is_tls = "CERTIFICATE_VERIFY_FAILED" in str(error)
        cause = "its certificate is not valid" if is_tls else type(error).__name__
        raise WebFailure(f"the connection failed ({cause})") from None


async def tls_context() -> ssl.SSLContext:
    return await asyncio.wrap_future(in_thread(_loaded_tls_context))


@functools.cache
def _loaded_tls_context() -> ssl.SSLContext:
    """Slow, and reads files. So does httpx's first transport, which imports its back end."""
    context = httpx.create_ssl_context()
    httpx.AsyncHTTPTransport(verify=context)
    return context
