"""Search providers. Each turns a query into links with snippets."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import httpx

from agent.errors import ConfigurationError, InvalidInput
from agent.settings import Settings
from agent.web.http import WebFailure, tls_context
from agent.web.urls import web_url

_REDIRECTED = "it redirects; configure the URL that it redirects to"


class Link(NamedTuple):
    url: str
    title: str = ""
    snippet: str = ""


class Links(NamedTuple):
    links: Sequence[Link]
    """Best first."""
    shortfall: str | None = None
    """Why some may be missing, if the provider says so."""


class Provider(Protocol):
    async def search(self, query: str) -> Links:
        """Raise on failure, and never return no links for it. The caller limits the time."""


class Tavily:
    _FAULTS: Mapping[int, str] = {
        401: "the API key is wrong",
        429: "too many requests",
        432: "the plan's limit is reached",
        433: "the pay-as-you-go limit is reached",
    }

    def __init__(self, api_key: str, url: str) -> None:
        if not re.fullmatch("[!-~]+", api_key.strip()):
            raise ConfigurationError("tavily_api_key has a character that no key can have.")
        self._headers = {"Authorization": f"Bearer {api_key.strip()}"}
        self._endpoint = _Endpoint("tavily_url", url, self._FAULTS)

    async def search(self, query: str) -> Links:
        # The most that it gives, so that blocked and repeated links leave enough.
        asked = {"query": query, "search_depth": "basic", "max_results": 20}
        return Links(_links_in(await self._endpoint.ask("POST", json=asked, headers=self._headers)))


class SearXNG:
    _FAULTS: Mapping[int, str] = {
        403: "add json to search.formats in its settings.yml",
        429: "its limiter refuses this client",
    }
    # A word that starts with one of these picks an engine, a language, a timeout or a redirect.
    _OPERATOR = re.compile(r"(?<!\S)[!:<]+")

    def __init__(self, url: str) -> None:
        self._endpoint = _Endpoint("searxng_url", url, self._FAULTS)

    async def search(self, query: str) -> Links:
        asked = {"q": self._OPERATOR.sub("", query).strip() or f'"{query}"', "format": "json"}
        reply = await self._endpoint.ask("GET", params=asked)
        # It answers 200 even when every engine has failed.
        links, silent = _links_in(reply), len(reply.get("unresponsive_engines") or ())
        shortfall = f"{silent} of its engines gave no answer" if silent else None
        if shortfall and not links:
            raise WebFailure(shortfall)
        return Links(links, shortfall)


def configured_provider(settings: Settings) -> Provider | None:
    if settings.searxng_url:
        return SearXNG(settings.searxng_url)
    if settings.tavily_api_key:
        return Tavily(settings.tavily_api_key, settings.tavily_url)
    return None


class _Endpoint:
    """A provider's `/search`. The operator chose it, so it may be private and behind a proxy."""

    def __init__(self, setting: str, base: str, faults: Mapping[int, str]) -> None:
        try:
            url = web_url(base)
        except InvalidInput as error:
            raise ConfigurationError(f"{setting}: {error}") from None
        path = url.path.rstrip("/").removesuffix("/search") + "/search"
        # httpx logs URLs, so a password travels apart from this one.
        self._url = url.copy_with(path=path, userinfo=b"")
        self._auth = (url.username, url.password) if url.userinfo else None
        self._faults = faults

    async def ask(self, method: str, **request: Any) -> dict[str, Any]:
        tls = await tls_context()
        async with httpx.AsyncClient(verify=tls, auth=self._auth, timeout=None) as client:
            response = await client.request(method, self._url, **request)
        if not response.is_success:
            status = response.status_code
            hint = _REDIRECTED if response.is_redirect else self._faults.get(status)
            raise WebFailure(f"it answered with HTTP {status}" + (f" ({hint})" if hint else ""))
        try:
            reply = response.json()
        except ValueError:
            reply = None
        if not isinstance(reply, dict) or not isinstance(reply.get("results"), list):
            raise WebFailure("its answer is not a JSON list of results")
        return reply


def _links_in(reply: Mapping[str, Any]) -> list[Link]:
    """Both providers name these three fields alike."""
    return [
        Link(*(str(result.get(field) or "") for field in ("url", "title", "content")))
        for result in reply["results"]
        if isinstance(result, dict)
    ]
