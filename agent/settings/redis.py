"""Settings of the Redis in front of the checkpoints."""

from pydantic import BaseModel, Field


class RedisSettings(BaseModel):
    redis_url: str | None = Field(None, repr=False, description="Unset, SQL does everything.")
