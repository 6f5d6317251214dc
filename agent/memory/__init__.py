"""What the model is shown of a thread."""

from agent.memory.memory import Memory

__all__ = ["Memory"]
