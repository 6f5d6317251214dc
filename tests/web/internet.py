"""One loopback server that plays every site and both providers.

Names are resolved by `Internet.resolve`, and `Internet.transport` takes every page request to the
server whatever its address. So nothing leaves the machine, even if the address guard is broken.
"""

import json
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import httpx

PUBLIC = "93.184.216.34"
TAVILY_KEY = "tvly-only-for-tests"


def article(title, *paragraphs):
    body = "".join(f"<p>{paragraph}</p>" for paragraph in paragraphs)
    return (
        f"<html><head><title>{title}</title></head><body>"
        f"<article>{body}</article><footer>Cookie policy</footer></body></html>"
    )


class Internet:
    def __init__(self, tls=None):
        self.addresses = {}
        """By name. Any other name has the address `PUBLIC`."""
        self.dialled = []
        self.fetched = Counter()
        self.queries = []
        self.links = []
        self.provider_reply = None
        """A status and a body in place of the providers' own."""
        self.silent_engines = []
        self.closing = threading.Event()
        self._pages = {}
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.internet = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def serve(self, url, body=b"", status=200, **headers):
        """`body` is text, bytes, or a function that yields bytes."""
        headers = {"content_type": "text/html"} | headers
        self._pages[url.partition("://")[2]] = (status, headers, body)
        return url

    def list(self, url, snippet="A snippet."):
        """Have both providers return `url`, whatever the query."""
        self.links.append({"url": url, "title": "Listed", "content": snippet, "score": 0.5})

    async def resolve(self, host):
        found = self.addresses.get(host, [PUBLIC])
        return found() if callable(found) else found

    def transport(self, verify=False):
        return _ToLoopback(self, verify)


class _ToLoopback(httpx.AsyncHTTPTransport):
    def __init__(self, internet, verify):
        super().__init__(verify=verify)
        self._internet = internet
        self._scheme = "https" if verify else "http"

    async def handle_async_request(self, request):
        self._internet.dialled.append(request.url.host)
        here = {"scheme": self._scheme, "host": "127.0.0.1", "port": self._internet.port}
        request.url = request.url.copy_with(**here)
        return await super().handle_async_request(request)


class _Server(ThreadingHTTPServer):
    request_queue_size = 64  # past it, a connection waits a second to be tried again


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        internet, host = self.server.internet, self.headers["Host"].lower()
        parts = urlsplit(self.path)
        if host.startswith("127.0.0.1") and parts.path == "/search":
            return self._searxng(internet, parse_qs(parts.query))
        internet.fetched[host + parts.path] += 1
        return self._reply(*internet._pages.get(host + parts.path, (404, {}, "")))

    def _searxng(self, internet, asked):
        if asked.get("format") != ["json"]:
            return self._reply(200, {}, "<html>results</html>")
        return self._results(internet, asked["q"][0], unresponsive_engines=internet.silent_engines)

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != f"Bearer {TAVILY_KEY}":
            return self._reply(401, {}, '{"detail": {"error": "Unauthorized"}}')
        if self.path != "/search" or len(asked["query"]) > 400 or asked["max_results"] > 20:
            return self._reply(400, {}, '{"detail": {"error": "Bad request"}}')
        return self._results(self.server.internet, asked["query"], response_time=0.1)

    def _results(self, internet, query, **more):
        internet.queries.append(query)
        found = json.dumps({"query": query, "results": internet.links, **more})
        status, body = internet.provider_reply or (200, found)
        self._reply(status, {"content_type": "application/json"}, body)

    def _reply(self, status, headers, body):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        with suppress(OSError):  # the client has had enough
            for part in body() if callable(body) else [body]:
                self.wfile.write(part.encode() if isinstance(part, str) else part)

    def log_message(self, *_):
        pass
