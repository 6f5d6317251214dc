"""The one agent that the server runs."""

from agent import Settings
from agent.desk.assembly import shipped_agent

_agent = shipped_agent(Settings())
graph = _agent.for_server()
checkpointer = _agent.parts.saver
