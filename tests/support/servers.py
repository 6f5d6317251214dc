"""Real Postgres and Redis servers on free loopback ports, which tests can kill and freeze."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=30, what="the condition"):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what}.")
        time.sleep(0.02)
    return value


def unavailable(reason):
    """CI installs everything, so there a skip would hide a fault."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    found = sorted(glob.glob(f"/usr/lib/postgresql/*/bin/{name}")) or [shutil.which(name)]
    return found[-1] or unavailable(f"{name} is not installed")


class Server:
    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="turnkeep-test-"))
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def pids(self):
        return [self.process.pid]

    def send(self, signal_number):
        for pid in self.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal_number)

    @contextmanager
    def frozen(self):
        self.send(signal.SIGSTOP)
        try:
            yield
        finally:
            self.send(signal.SIGCONT)


class Postgres(Server):
    def __init__(self):
        super().__init__()
        # Postgres refuses to run as root.
        self._run_as = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
        if self._run_as:
            shutil.chown(self.folder, "nobody")
        command = [program("initdb"), "-D", self.folder, "-U", "turnkeep", "-A", "trust"]
        command += ["-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(command, check=True, capture_output=True, **self._run_as)

    def url(self, database="postgres"):
        return f"postgresql://turnkeep@127.0.0.1:{self.port}/{database}"

    def start(self):
        command = [program("postgres"), "-D", self.folder, "-p", str(self.port), "-h", "127.0.0.1"]
        command += ["-k", "", "-c", "max_connections=500"]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._run_as)
        wait_until(self._answers, what="Postgres")

    def stop(self):
        """At once, as in a crash."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()

    def pids(self):
        children = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True)
        return [self.process.pid, *map(int, children.stdout.split())]

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def _answers(self):
        import psycopg

        with suppress(psycopg.OperationalError):
            self.execute("SELECT 1")
            return True
        return False


class Redis(Server):
    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def client(self):
        import redis

        return redis.Redis.from_url(self.url)

    def start(self):
        command = [program("redis-server"), "--port", str(self.port), "--bind", "127.0.0.1"]
        command += ["--dir", self.folder, "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_until(self._answers, what="Redis")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        import redis

        with suppress(redis.RedisError), self.client() as client:
            return client.ping()
        return False
