"""The names in langgraph.json. The server imports this file under several names: keep it thin."""

from agent.server.shipped import checkpointer, graph

__all__ = ["checkpointer", "graph"]
