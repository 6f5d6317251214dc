"""Talking to chat models."""

from agent.providers.chat import Chat
from agent.providers.configured import configured_model
from agent.providers.withholding import filtered_ids

__all__ = ["Chat", "configured_model", "filtered_ids"]
