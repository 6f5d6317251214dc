"""langgraph-checkpoint-redis as the cache behind `FallbackSaver`."""

import copy
import json
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.redis.shallow import ShallowRedisSaver
from redis import ResponseError

from agent.checkpoint import redis
from agent.errors import ConfigurationError
from agent.settings import Settings


def require_modules(client: Any, prefix: str) -> None:
    try:
        client.json().get(f"{prefix}:probe")
    except ResponseError as error:
        if "unknown command" not in str(error).lower():
            raise
        raise ConfigurationError(
            'redis_saver="official" needs the RedisJSON module, which this Redis lacks, so SQL is '
            'doing everything. Use Redis 8 with its modules or Redis Stack, or redis_saver="core".'
        ) from None


class _PlainJson:
    """The package's own serialiser builds objects that the stored text names."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return "json", json.dumps(obj).encode()

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return json.loads(data[1])


class _Documents(ShallowRedisSaver):
    def __init__(self, settings: Settings) -> None:
        self.client = redis.connect(settings)
        require_modules(self.client, settings.redis_prefix)
        super().__init__(redis_client=self.client, checkpoint_prefix=settings.redis_prefix)
        self.serde = _PlainJson()

    def key(self, thread_id: str) -> str:
        return f"{self._checkpoint_prefix}:document:{thread_id}"

    def _make_shallow_redis_checkpoint_key_cached(self, thread_id: str, checkpoint_ns: str) -> str:
        return self.key(thread_id)

    def _deserialize_channel_values(self, channel_values: dict[str, Any]) -> dict[str, Any]:
        return channel_values

    def _load_pending_writes(self, *_: Any, **__: Any) -> list[Any]:
        return []


class _Deferred:
    """Stands in for the package's client, so that its write joins our transaction."""

    def __init__(self, transaction: Any) -> None:
        self.json = transaction.json

    def pipeline(self, **_: Any) -> AbstractContextManager["_Deferred"]:
        return nullcontext(self)

    def execute(self) -> None:
        """The owner of the transaction does that."""


class OfficialRedisSaver(BaseCheckpointSaver[Any]):
    """The package's shallow saver, connected on first use, with a TTL that is set atomically.

    Keys are known by name here, so no search index is made.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        redis.checked_url(settings)
        self._documents = redis.OnFirstUse(lambda: _Documents(settings))
        self._ttl = settings.redis_ttl_seconds

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        documents = copy.copy(self._documents())
        key = documents.key(config["configurable"]["thread_id"])
        with documents.client.pipeline(transaction=True) as transaction:
            transaction.delete(key)  # JSON.SET refuses a key of another type
            documents._redis = _Deferred(transaction)  # type: ignore[assignment]
            stored = documents.put(config, checkpoint, metadata, new_versions)
            transaction.expire(key, self._ttl)
            transaction.execute()
        return stored

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        documents = self._documents()
        if not documents.client.expire(
            documents.key(config["configurable"]["thread_id"]), self._ttl
        ):
            return None
        return documents.get_tuple(config)

    def delete_thread(self, thread_id: str) -> None:
        documents = self._documents()
        documents.client.delete(documents.key(thread_id))
