"""The HTTP server and its log."""

import json
import re
import threading
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.mock_provider import chat, chat_rules
from tests.support.mock_provider.replies import Failure, Reply
from tests.support.mock_provider.responses import Responses
from tests.support.models import obey

# Each profile's model, and its rules for chat completions.
PROFILES = {
    "openai": ("gpt-4o", chat_rules.openai),
    "responses": ("gpt-5", chat_rules.openai),
    "deepseek": ("deepseek-reasoner", chat_rules.deepseek),
    "qwen": ("qwen3", chat_rules.qwen),
    "kimi": ("kimi-k2", chat_rules.kimi),
}
KEY = "sk-mock-0123456789abcdef"


class MockProvider:
    """`requests` has each request's body, and `rejections` the reason for each 4xx of our own."""

    def __init__(self, reply=obey, *, profile="openai", port=0, keep_requests=True):
        self.reply = reply
        self.profile = profile
        self.model_name, self._check_chat = PROFILES[profile]
        self.requests = []
        self.rejections = []
        self.count = 0
        self.responses = Responses()
        self._keep_requests = keep_requests
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def model(self, **options):
        """A `ChatOpenAI` as a user would make it."""
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(**self.options() | options)

    def options(self):
        """The arguments of `model`, for a child process."""
        options = {"model": self.model_name, "base_url": self.url, "api_key": KEY}
        return options | ({"use_responses_api": True} if self.profile == "responses" else {})

    def env(self):
        """The variables that point the CLI or the server here."""
        return {
            "TURNKEEP_MODEL": self.model_name,
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_KEY": KEY,
        } | ({"TURNKEEP_DIALECT": "responses"} if self.profile == "responses" else {})

    def serve(self, path, key, body):
        """The endpoint that words the reply, and the reply. Raises `Failure`."""
        with self._lock:
            self.count += 1
            if self._keep_requests:
                self.requests.append(body)
        try:
            endpoint = self._admit(path, key, body)
        except Failure as failure:
            self.rejections.append(failure.message)
            raise
        reply = Reply.of(self.reply(endpoint.messages_in(body)))
        if isinstance(reply, Failure):
            raise reply
        return endpoint, self._in_character(reply, body)

    def _admit(self, path, key, body):
        if key != KEY:
            raise Failure(401, f"Incorrect API key provided: {key}.", "invalid_api_key")
        if body["model"].startswith("no-such"):
            raise Failure(404, f"The model `{body['model']}` does not exist.", "model_not_found")
        if path == "/v1/responses" and self.profile == "responses":
            self.responses.check(body)
            return self.responses
        if path == "/beta/chat/completions" and self.profile == "deepseek":
            chat_rules.deepseek(body, beta=True)
        elif path == "/v1/chat/completions":
            self._check_chat(body)
        else:
            raise Failure(404, f"Invalid URL (POST {path})")
        return chat

    def _in_character(self, reply, body):
        if self.profile in ("responses", "deepseek", "kimi"):
            reply = replace(reply, reasoning=reply.reasoning or f"Thought {self.count}.")
        if self.profile == "qwen":
            return replace(reply, calls=[("call_0", *call[1:]) for call in reply.calls])
        if self.profile == "kimi":
            first = len(chat_rules.calls_in(body["messages"]))
            numbered = enumerate(reply.calls, first)
            return replace(reply, calls=[(f"functions.{c[1]}:{n}", *c[1:]) for n, c in numbered])
        return reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):  # tests kill their clients
            super().handle()

    def do_GET(self):
        provider = self.server.provider
        self._send(200, {"count": provider.count, "rejections": provider.rejections})

    def do_POST(self):
        size = int(self.headers["Content-Length"])
        if len(data := self.rfile.read(size)) < size:
            raise ConnectionError
        body = json.loads(data)
        key = self.headers["api-key"] or self.headers["Authorization"].removeprefix("Bearer ")
        path = re.sub(r"^/openai/deployments/[^/]+", "/v1", self.path.partition("?")[0])  # Azure's
        try:
            endpoint, reply = self.server.provider.serve(path, key, body)
        except Failure as failure:
            self._send(failure.status, failure.body(), failure.headers)
            return
        self.close_connection = reply.drop_after is not None
        if body.get("stream"):
            self._stream(list(endpoint.events(body, reply)), reply)
        else:
            self._send(200, endpoint.whole(body, reply), cut=self.close_connection)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, status, value, headers=None, cut=False):
        data = json.dumps(value).encode()
        usual = {"Content-Type": "application/json", "Content-Length": len(data)}
        self._begin(status, usual | (headers or {}))
        self.wfile.write(data[: len(data) // 2] if cut else data)

    def _stream(self, events, reply):
        self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events[: reply.drop_after]:
            data = f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if reply.drop_after is None or reply.drop_cleanly:
            self.wfile.write(b"0\r\n\r\n")
