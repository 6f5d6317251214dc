"""The one agent that this repository's server runs."""

from agent import Settings
from agent.desk.assembly import shipped_agent

desk = shipped_agent(Settings())
