"""Settings of the window, summaries, recall and profiles."""

from pydantic import BaseModel, Field


class MemorySettings(BaseModel):
    summarize_at: int = Field(40, ge=2, description="Messages in the window that start a summary.")
    keep_messages: int = Field(20, ge=1, description="Messages that a summary leaves in place.")
