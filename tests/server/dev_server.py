"""A real `langgraph dev` on loopback, which tests can crash and restart."""

import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import jwt
from langgraph_sdk import get_client

from tests.support.servers import Server, wait_until

REPOSITORY = Path(__file__).parent.parent.parent
SECRET = "a secret that only the tests use, long enough"
QUIET = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "1"}
_http = httpx.Client(timeout=60, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))


def token(user, **claims):
    """The user `olive` is an operator."""
    permissions = ["operator"] if user == "olive" else []
    standard = {"sub": user, "exp": time.time() + 3600, "permissions": permissions}
    return jwt.encode(standard | claims, SECRET)


def bearer(user):
    return {"Authorization": f"Bearer {token(user)}"} if user else {}


class DevServer(Server):
    """Runs in a folder of its own, with the repository's langgraph.json pointed at `entry`."""

    def __init__(self, entry="agent/server/entry.py", *, without=(), graphs=(), **variables):
        super().__init__()
        text = (REPOSITORY / "langgraph.json").read_text()
        config = json.loads(text.replace("./agent/server/entry.py", str(REPOSITORY / entry)))
        config["graphs"].update(graphs)
        kept = {name: value for name, value in config.items() if name not in without}
        (self.folder / "langgraph.json").write_text(json.dumps(kept))
        self.variables = variables
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = self.folder / "server.log"

    def start(self):
        command = [
            Path(sys.executable).with_name("langgraph"),
            "dev",
            "--no-browser",
            "--no-reload",
        ]
        command += ["--host", "127.0.0.1", "--port", str(self.port), "--n-jobs-per-worker", "30"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | QUIET | self.variables,
                stdout=log,
                stderr=log,
            )
        try:
            wait_until(self._answers, 100, "langgraph dev")
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self.process.kill()
        self.process.wait()

    def client(self, user=None, **headers):
        return get_client(url=self.url, api_key=None, headers=bearer(user) | headers)

    def request(self, method, path, user=None, headers=None, **options):
        headers = bearer(user) | (headers or {})
        return _http.request(method, self.url + path, headers=headers, **options)

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()[-4000:]
        with suppress(httpx.TransportError):
            return self.request("GET", "/ok").is_success
        return False


class ProjectServer(DevServer):
    """Serves tests/server/project, and takes tokens."""

    def __init__(self, **options):
        defaults = {"TURNKEEP_JWT_SECRET": SECRET, "TURNKEEP_LEASE_SECONDS": "2"}
        entry = "tests/server/project/entry.py"
        super().__init__(
            entry, graphs={"counter": f"{REPOSITORY / entry}:counter"}, **defaults | options
        )
        for name in ("holds", "reached", "effects"):
            (self.folder / name).mkdir()

    def crash_and_restart(self, *, forgetting):
        """kill -9. The server comes back with its threads and runs, or with none of them."""
        saved = self.folder / ".langgraph_api" / ".langgraph_ops.pckl"
        since = time.time() + 0.5
        if not forgetting:
            wait_until(lambda: saved.exists() and saved.stat().st_mtime > since, what="a save")
        self.stop()
        if forgetting:
            shutil.rmtree(saved.parent)
        for hold in (self.folder / "holds").iterdir():
            hold.unlink()
        self.start()


def say(text, id=None):
    return {"messages": [{"role": "user", "content": text, "id": id}]}


def texts(values):
    return [message["content"] for message in values["messages"] if message["content"]]


class Chat:
    """A new user with one thread, as a client of the server sees it."""

    def __init__(self, server, user=None, id=None):
        self.server = server
        self.user = user or f"user-{uuid.uuid4().hex[:8]}"
        self.id = id or str(uuid.uuid4())
        self.client = server.client(self.user)

    async def send(self, text, id=None, **options):
        """The answer's text; empty if the thread waits for a person."""
        values = await self.client.runs.wait(
            self.id, "agent", input=text and say(text, id), if_not_exists="create", **options
        )
        return values["messages"][-1]["content"]

    async def start(self, text, id=None, **options):
        run = await self.client.runs.create(
            self.id, "agent", input=say(text, id), if_not_exists="create", **options
        )
        return run["run_id"]

    async def join(self, run_id):
        await self.client.runs.join(self.id, run_id)
        return (await self.client.runs.get(self.id, run_id))["status"]

    async def approve(self, by="olive", wait=True):
        runs = self.server.client(by).runs
        command = {"resume": {"decisions": [{"type": "approve"}]}}
        return await (runs.wait if wait else runs.create)(self.id, "agent", command=command)

    async def state(self):
        return await self.client.threads.get_state(self.id)

    def transcript(self):
        path = f"/turnkeep/threads/{self.id}/transcript"
        return texts(self.server.request("GET", path, self.user).json())

    def calls(self):
        """The ledger, oldest first."""
        path = f"/turnkeep/calls?thread_id={self.id}"
        return self.server.request("GET", path, self.user).json()[::-1]

    def effects(self):
        """The tools' own record, as "tool key" lines."""
        log = self.server.folder / "effects" / self.id
        return log.read_text().splitlines() if log.exists() else []

    def hold(self, place="in the tool"):
        (self.server.folder / "holds" / self.id).write_text(place)

    def wait_until_held(self):
        wait_until((self.server.folder / "reached" / self.id).exists, what="the hold")

    def release(self):
        (self.server.folder / "holds" / self.id).unlink()
