"""A commit whose answer is lost on the way back from Postgres."""

import socket
import threading
from contextlib import suppress

import pytest

from tests.support.talk import answer, on, say, transcript
from tests.support.world import World


class Proxy:
    """Forwards to Postgres. Once armed, it hangs up rather than pass on an INSERT's answer."""

    def __init__(self, port):
        self._port = port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.inserts_to_pass = None
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                server = socket.create_connection(("127.0.0.1", self._port))
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError), source:
            while data := source.recv(65536):
                if b"INSERT 0" in data and self.inserts_to_pass is not None:
                    self.inserts_to_pass -= 1
                    if self.inserts_to_pass == -1:
                        sink.shutdown(socket.SHUT_RDWR)
                        return
                sink.sendall(data)


@pytest.mark.parametrize("commit", range(4))
async def test_a_commit_of_unknown_outcome_is_read_back(postgres, postgres_url, commit):
    proxy, world = Proxy(postgres.port), World()
    with proxy.listener:
        port = proxy.listener.getsockname()[1]
        graph = world.agent(postgres_url.replace(f":{postgres.port}/", f":{port}/"))
        await graph.ainvoke(say("hi"), on())
        proxy.inserts_to_pass = commit
        assert answer(await graph.ainvoke(say("!mail"), on())) == "results: mail 0"
        assert proxy.inserts_to_pass < 0
        assert (await transcript(graph))[2:] == ["!mail", "", "mail 0", "results: mail 0"]
    assert world.count("mail") == 1
