"""Settings of the model and its provider."""

from typing import Literal

from pydantic import AliasChoices, BaseModel, Field

DialectName = Literal["openai", "responses", "deepseek", "kimi", "compatible"]


class ModelSettings(BaseModel):
    model: str | None = Field(None, description="The model that the CLI and the server use.")
    openai_api_key: str | None = Field(
        None,
        validation_alias="OPENAI_API_KEY",
        repr=False,
        description="The key for that model. A local server may need none.",
    )
    openai_base_url: str | None = Field(
        None,
        validation_alias=AliasChoices("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        repr=False,
        description="Where that model is served, if not by OpenAI.",
    )
    dialect: DialectName | None = Field(
        None, description="The provider's rules. By default the base URL and the model decide."
    )
    strict_tools: bool = Field(
        True, description="Send strict tool schemas where the dialect and the schema allow."
    )
    parallel_tool_calls: bool = Field(
        False, description="Let the model ask for several calls in one reply."
    )
    chain_responses: bool = Field(
        False,
        description="With the Responses API, have the provider store the conversation, and send "
        "only what is new.",
    )
    model_attempts: int = Field(
        4, ge=1, description="Attempts at a model call that meets a 429, a 5xx or a dropped line."
    )
    model_retry_seconds: float = Field(
        60, ge=0, description="How long after a model call's first failure a retry may start."
    )
    model_timeout_seconds: float = Field(
        600, gt=0, description="How long one model call may take, with its retries."
    )
