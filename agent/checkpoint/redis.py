"""A saver for each thread's latest checkpoint, on three commands: SET, GETEX and DEL."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from redis import Redis, RedisCluster, ResponseError
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from agent.checkpoint.serde import SafeSerializer
from agent.checkpoint.stored import config_of
from agent.errors import ConfigurationError
from agent.settings import Settings

T = TypeVar("T")


def checked_url(settings: Settings) -> str:
    try:
        parse_url(settings.redis_url or "")  # type: ignore[no-untyped-call]
    except ValueError:
        # Not quoted: it may hold a password.
        raise ConfigurationError(
            "redis_url is not a Redis URL. Use redis://:password@host:6379/0, rediss://... or "
            "unix://..., and percent-encode any of / ? # in the password."
        ) from None
    return str(settings.redis_url)


def connect(settings: Settings) -> Any:
    """A blocking client that fails at once rather than retrying. For a cluster this does I/O."""
    return (RedisCluster if settings.redis_cluster else Redis).from_url(
        checked_url(settings),
        socket_timeout=settings.redis_timeout_seconds,
        socket_connect_timeout=settings.redis_timeout_seconds,
        retry=Retry(NoBackoff(), 0),
    )


class OnFirstUse(Generic[T]):
    """Makes a value once, when first called. After a failure the next call tries again."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._made: T | None = None
        self._lock = threading.Lock()

    def __call__(self) -> T:
        with self._lock:
            if self._made is None:
                self._made = self._make()
            return self._made


class RedisSaver(BaseCheckpointSaver[Any]):
    """The cache behind `FallbackSaver`: one key a thread, with no history and no pending writes.

    It blocks, and is called on threads, which ties it to no event loop.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(serde=SafeSerializer())
        checked_url(settings)
        self._client = OnFirstUse(lambda: connect(settings))
        self._prefix = settings.redis_prefix
        self._ttl = settings.redis_ttl_seconds

    def _key(self, thread_id: str) -> str:
        return f"{self._prefix}:checkpoint:{thread_id}"

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread_id = config["configurable"]["thread_id"]
        _, data = self.serde.dumps_typed([checkpoint, metadata])
        self._client().set(self._key(thread_id), data, ex=self._ttl)
        return config_of(thread_id, "", checkpoint["id"])

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """What is not a checkpoint counts as none: it says nothing of the server's health."""
        thread_id = config["configurable"]["thread_id"]
        try:
            data = self._client().getex(self._key(thread_id), ex=self._ttl)
        except ResponseError as error:
            if "WRONGTYPE" not in str(error):
                raise
            return None
        try:
            checkpoint, metadata = self.serde.loads_typed(("msgpack", data or b""))
            return CheckpointTuple(config_of(thread_id, "", checkpoint["id"]), checkpoint, metadata)
        except (ValueError, TypeError, KeyError):
            return None

    def delete_thread(self, thread_id: str) -> None:
        self._client().delete(self._key(thread_id))
