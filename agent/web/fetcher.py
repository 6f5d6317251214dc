"""Downloads a page that the model chose, without letting it reach a private network.

Each hop's name is resolved once, and the request goes to an address that was checked. The name
travels only in `Host` and in TLS, so a second, different answer from DNS has nothing to act on.
"""

import asyncio
import gzip
import io
import zlib
from contextlib import AsyncExitStack, aclosing, suppress
from ipaddress import ip_address

import httpx

from agent.background import in_thread
from agent.errors import InvalidInput
from agent.settings import Settings
from agent.web.addresses import Resolver, is_public
from agent.web.extraction import READABLE_TYPES, Page, extract, media_type
from agent.web.http import WebFailure, tls_context
from agent.web.urls import BlockList, host_of, web_url

MAX_REDIRECTS = 5
_SECONDS_BEFORE_NEXT_ADDRESS = 2
_HEADERS = {
    "User-Agent": "Mozilla/5.0 (compatible; turnkeep)",
    "Accept": "text/html,application/xhtml+xml,text/plain;q=0.9,*/*;q=0.5",
    "Accept-Encoding": "gzip",
    # A connection is pooled by address, and the next hop may be another name at the same one.
    "Connection": "close",
}


class Fetcher:
    """Uses a bare transport: a client would add proxies, cookies and unbounded decompression."""

    def __init__(
        self,
        settings: Settings,
        blocked: BlockList,
        resolver: Resolver,
        transport: httpx.AsyncBaseTransport | None,
    ) -> None:
        self._max_bytes = settings.web_max_page_bytes
        self._blocked = blocked
        self._resolver = resolver
        self._transport = transport

    async def get(self, url: httpx.URL) -> Page:
        """The caller limits the time."""
        async with AsyncExitStack() as stack:
            transport = self._transport or await stack.enter_async_context(
                httpx.AsyncHTTPTransport(verify=await tls_context())
            )
            for _ in range(MAX_REDIRECTS + 1):
                async with aclosing(await self._send(transport, url)) as response:
                    if not response.has_redirect_location:
                        return await self._read(url, response)
                try:
                    url = web_url(response.headers["Location"], base=url)
                except InvalidInput:
                    raise WebFailure("it redirects to no valid http(s) URL") from None
        raise WebFailure(f"it redirects more than {MAX_REDIRECTS} times")

    async def _send(self, transport: httpx.AsyncBaseTransport, url: httpx.URL) -> httpx.Response:
        self._blocked.check(url)
        if url.userinfo:
            raise WebFailure("it leads to a URL with a user name or password")
        *others, last = await self._public_addresses(host_of(url))
        for address in others:
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                request = _request(url, address, _SECONDS_BEFORE_NEXT_ADDRESS)
                return await transport.handle_async_request(request)
        return await transport.handle_async_request(_request(url, last, None))

    async def _public_addresses(self, host: str) -> list[str]:
        try:
            addresses = [ip_address(host)]
        except ValueError:
            try:
                addresses = [ip_address(found) for found in await self._resolver(host)]
            except OSError:
                addresses = []
        if not addresses:
            raise WebFailure("its host name was not found")
        if not all(map(is_public, addresses)):
            raise WebFailure("it leads to an address that is not public")
        return [str(address) for address in addresses]

    async def _read(self, url: httpx.URL, response: httpx.Response) -> Page:
        if not response.is_success:
            raise WebFailure(f"it answered with HTTP {response.status_code}")
        content_type = response.headers.get("Content-Type", "text/html")
        if (kind := media_type(content_type)) not in READABLE_TYPES:
            raise WebFailure(f"it is {kind}, which cannot be read as text")
        encoding = response.headers.get("Content-Encoding", "").lower()
        if encoding not in ("", "identity", "gzip", "x-gzip"):
            raise WebFailure("it is compressed with something other than gzip")
        body = bytearray()
        assert isinstance(response.stream, httpx.AsyncByteStream)
        async for part in response.stream:
            body += part
            self._check_size(body)

        def page() -> Page:
            plain = self._unzipped(body) if "gzip" in encoding else bytes(body)
            return extract(str(url), content_type, plain)

        return await asyncio.wrap_future(in_thread(page))

    def _unzipped(self, body: bytearray) -> bytes:
        try:
            plain = gzip.GzipFile(fileobj=io.BytesIO(body)).read(self._max_bytes + 1)
        except (OSError, EOFError, zlib.error):
            raise WebFailure("its compressed body is damaged") from None
        self._check_size(plain)
        return plain

    def _check_size(self, body: bytes | bytearray) -> None:
        if len(body) > self._max_bytes:
            raise WebFailure(f"it is larger than {self._max_bytes:,} bytes")


def _request(url: httpx.URL, address: str, connect_seconds: float | None) -> httpx.Request:
    return httpx.Request(
        "GET",
        url.copy_with(host=address),
        headers={"Host": url.netloc.decode(), **_HEADERS},
        extensions={"sni_hostname": host_of(url), "timeout": {"connect": connect_seconds}},
    )
