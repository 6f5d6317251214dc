"""Settings of the window, summaries, recall and profiles."""

from typing import Self

from pydantic import BaseModel, Field, model_validator


class MemorySettings(BaseModel):
    context_tokens: int = Field(
        64_000,
        ge=200,
        description="The most that any request holds, tools included. Leave room for the reply.",
    )
    summarize_at: int = Field(40, ge=2, description="Messages in the window that start a summary.")
    keep_messages: int = Field(
        20,
        ge=1,
        description="Messages that a summary leaves in place; unless set, at most half the window.",
    )
    summary_tokens: int = Field(
        1000, ge=40, description="The longest summary, or a fifth of `context_tokens` if less."
    )
    summary_wait_seconds: float = Field(
        2, ge=0, description="How long a finished run waits for its summary, which then goes on."
    )
    utility_timeout_seconds: float = Field(
        180, gt=0, description="How long a summary, a profile or a judge's scores may take."
    )
    learn_profiles: bool = Field(
        True, description="Whether the utility model notes what users say about themselves."
    )
    profile_tokens: int = Field(
        1000,
        ge=0,
        description="The most of a profile that a request holds; corrections and new facts first.",
    )
    quiet_seconds: float = Field(
        60, gt=0, description="After this long with no turn, a thread is indexed and learned from."
    )
    recall: bool = Field(True, description="Whether the model gets the `recall` tool.")
    recall_chars: int = Field(
        4000, ge=200, le=100_000, description="The passages that one recall returns."
    )

    @model_validator(mode="after")
    def _leave_something_to_summarize(self) -> Self:
        if "keep_messages" not in self.model_fields_set:
            self.keep_messages = min(self.keep_messages, self.summarize_at // 2)
        if self.keep_messages >= self.summarize_at:
            raise ValueError("keep_messages must be less than summarize_at")
        return self
