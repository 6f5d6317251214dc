"""The operator's console: pages that the server renders, with no script."""

from agent.server.console.pages import Console

__all__ = ["Console"]
