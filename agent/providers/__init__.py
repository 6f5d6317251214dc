"""Talking to chat models."""

from agent.providers.chat import Chat
from agent.providers.configured import configured_model

__all__ = ["Chat", "configured_model"]
