"""Settings of the model and its provider."""

from pydantic import BaseModel, Field


class ModelSettings(BaseModel):
    model: str | None = Field(None, description="The model that the CLI and the server use.")
