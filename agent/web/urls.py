"""Which URLs may be read, and when two of them mean the same page."""

import re
import string
from collections.abc import Iterable

import httpx

from agent.errors import ConfigurationError, InvalidInput
from agent.web.http import WebFailure

MAX_URL_CHARS = 2048
_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*|[0-9a-f.]*:[0-9a-f:.]+")
_ESCAPE = re.compile("%[0-9A-Fa-f]{2}")
_UNRESERVED = frozenset(string.ascii_letters + string.digits + "-._~")
# Only names that never select content: `ref`, `source` and `from` often do.
_TRACKING = re.compile(
    r"utm_\w+|[gd]clid|gclsrc|[gw]braid|gad_source|srsltid|_g[al]|(fb|msc|tt|tw|y)cl(id|kid)"
    r"|igshid|mc_[ce]id|mkt_tok|_hs(enc|mi)|spm",
    re.IGNORECASE,
)


def web_url(text: str, base: httpx.URL | None = None) -> httpx.URL:
    """`text` as an http(s) URL with no fragment, or `InvalidInput`. The error never quotes it."""
    try:
        url = base.join(text.strip()) if base else httpx.URL(text.strip())
        is_valid = url.host and _HOST.fullmatch(host_of(url)) and 0 <= (url.port or 0) < 65536
    except (httpx.InvalidURL, ValueError):
        raise InvalidInput("The URL is malformed.") from None
    if url.scheme not in _DEFAULT_PORTS:
        raise InvalidInput("The URL does not start with http:// or https://.")
    if not is_valid:
        raise InvalidInput("The URL has no valid host and port.")
    if len(str(url)) > MAX_URL_CHARS:
        raise InvalidInput(f"The URL is longer than {MAX_URL_CHARS} characters.")
    return url.copy_with(fragment=None)


def host_of(url: httpx.URL) -> str:
    return url.raw_host.decode().lower().removesuffix(".")


def normal_form(url: httpx.URL) -> str:
    """For comparing only. A page is asked for as its URL was given, which may be signed."""
    path, _, query = _ESCAPE.sub(_normal_escape, url.raw_path.decode()).partition("?")
    pairs = [pair for pair in query.split("&") if pair and not _TRACKING.fullmatch(_name(pair))]
    pairs.sort(key=_name)  # stable, as the order of one name's values can matter
    host = f"[{host_of(url)}]" if b":" in url.raw_host else host_of(url)
    port = "" if url.port in (None, _DEFAULT_PORTS[url.scheme]) else f":{url.port}"
    return f"{url.scheme}://{host}{port}{path}{'?' if pairs else ''}{'&'.join(pairs)}"


def _name(pair: str) -> str:
    return pair.partition("=")[0]


def _normal_escape(escape: re.Match[str]) -> str:
    character = chr(int(escape[0][1:], 16))
    return character if character in _UNRESERVED else escape[0].upper()


class Blocked(WebFailure):
    """A URL, or one that it redirects to, is on the block list."""


class BlockList:
    """`url in blocked` holds for a listed domain and all its subdomains."""

    def __init__(self, domains: Iterable[str]) -> None:
        self._domains = frozenset(map(_domain, domains))

    def __contains__(self, url: httpx.URL) -> bool:
        labels = host_of(url).split(".")
        return any(".".join(labels[start:]) in self._domains for start in range(len(labels)))

    def check(self, url: httpx.URL) -> None:
        if url in self:
            raise Blocked("it leads to a blocked domain")


def _domain(entry: str) -> str:
    name = entry.strip().rpartition("://")[2].lstrip("*.").rstrip("/").lower()
    try:
        url = web_url(f"https://{name}")
        if url.raw_path == b"/" and url.port is None:
            return host_of(url)
    except InvalidInput:
        pass
    raise ConfigurationError(f"web_blocked_domains: {entry!r} is not a domain, like example.com.")
