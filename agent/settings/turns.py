"""Settings of storage, turns and tools."""

from typing import Literal

from pydantic import BaseModel, Field


class TurnSettings(BaseModel):
    database_url: str = Field(
        "sqlite:///turnkeep.db",
        repr=False,
        description="`sqlite:///path` or `postgresql://user:password@host/name`.",
    )
    database_timeout_seconds: float = Field(
        8, gt=0, description="How long the database may take to answer before a call fails."
    )
    database_connections: int = Field(
        4, ge=1, description="Connections for reads and maintenance; one more takes the commits."
    )
    lease_seconds: float = Field(
        10, gt=0, description="How long a dead process keeps others off its thread."
    )
    on_busy: Literal["reject", "wait"] = Field(
        "reject", description="What a new message does while a turn is running."
    )
    busy_wait_seconds: float = Field(60, gt=0, description='The limit of `on_busy="wait"`.')
    turn_timeout_seconds: float = Field(
        900, gt=0, description="How long one run may hold a thread."
    )
    max_rounds: int = Field(50, ge=1, description="Batches of tool calls in one turn.")
    max_message_chars: int = Field(200_000, ge=1, description="Text in one incoming message.")
    max_input_chars: int = Field(
        32_000_000, ge=1, description="One request in all, with its history and inline images."
    )
    max_input_messages: int = Field(50_000, ge=1, description="Messages in one request.")
    cached_threads: int = Field(
        1024, ge=0, description="Threads whose window a process keeps in memory."
    )
    tools: str | None = Field(
        None, description="`module:attribute` of the tools that the CLI and the server use."
    )
    desk_file: str = Field(
        "turnkeep-desk.db", description="The orders, tickets and refunds of the sample desk."
    )
    system_prompt: str | None = Field(
        None, description="The system prompt, where `build_agent` is given none."
    )
    tool_timeout_seconds: float = Field(
        60, gt=0, description="One attempt at a call, unless the tool sets its own."
    )
    tool_attempts: int = Field(
        3, ge=1, description="Attempts at a `read` or `idempotent` call that is cut short."
    )
    max_result_chars: int = Field(
        4_000_000, ge=100, description="A longer tool result is cut here, and says so."
    )
    approval_ttl_seconds: float = Field(
        86_400, gt=0, description="How long a call waits for a person."
    )
