"""Settings of the checkpoints and of the Redis in front of them."""

from typing import Literal

from pydantic import BaseModel, Field


class RedisSettings(BaseModel):
    checkpoint_classes: str = Field(
        "",
        description="Classes that checkpoints may hold besides those of the state schema, as"
        " `module.Class, module.Class`.",
    )
    redis_url: str | None = Field(
        None,
        repr=False,
        description="`redis://`, `rediss://` or `unix://`. Unset, SQL does everything.",
    )
    redis_saver: Literal["core", "official"] = Field(
        "core",
        description="`core` works on any Redis or Valkey. `official` is langgraph-checkpoint-redis,"
        " which needs the RedisJSON module.",
    )
    redis_cluster: bool = Field(False, description="Whether `redis_url` is a node of a cluster.")
    redis_prefix: str = Field(
        "turnkeep", min_length=1, description="What every key in Redis starts with."
    )
    redis_ttl_seconds: int = Field(
        86_400, ge=1, description="How long Redis keeps a checkpoint after its last use."
    )
    redis_timeout_seconds: float = Field(
        0.08, gt=0, description="How long a caller waits for Redis before it uses SQL."
    )
    redis_breaker_failures: int = Field(
        3, ge=1, description="Failures in a row after which Redis is left alone."
    )
    redis_breaker_seconds: float = Field(
        30, gt=0, description="How long Redis is left alone before one call tries it again."
    )
