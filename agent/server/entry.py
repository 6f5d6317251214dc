"""The names in langgraph.json. The server imports this file under several names: keep it thin."""

from agent.server import serve
from agent.server.shipped import desk

graph, checkpointer, auth, app = serve(desk)
