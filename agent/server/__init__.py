"""An agent on the LangGraph server, with its checkpointer, authentication, routes and console."""

from typing import NamedTuple

from langgraph_sdk import Auth
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Mount

from agent.graph.compiled import Agent
from agent.graph.snapshots import Saver
from agent.server.access import build_auth
from agent.server.console import Console
from agent.server.dev_routes import GuardDevRoutes
from agent.server.operations import Operations
from agent.server.readiness import check_ready
from agent.server.routes import Routes
from agent.server.tokens import Tokens

__all__ = ["Served", "serve"]


class Served(NamedTuple):
    """The four things that langgraph.json names."""

    graph: Agent
    checkpointer: Saver
    auth: Auth
    app: Starlette


def serve(agent: Agent, *, graph_id: str = "agent") -> Served:
    """`graph_id` is the name that langgraph.json gives the graph.

    Anywhere but under `langgraph dev`, this refuses an agent that is not fit to deploy.
    """
    tokens = Tokens(agent.parts.settings)
    check_ready(agent, graph_id, tokens)
    operations = Operations(agent, graph_id)
    routes = [*Console(agent, tokens, operations).routes, *Routes(agent, tokens, operations).routes]
    return Served(
        agent.copy({"checkpointer": None}),  # the server brings it, and refuses a graph with one
        agent.parts.saver,
        build_auth(agent, graph_id, tokens),
        Starlette(
            routes=[Mount("/turnkeep", routes=routes)],
            middleware=[Middleware(GuardDevRoutes, tokens)],
        ),
    )
