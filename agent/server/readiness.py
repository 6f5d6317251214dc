"""What a server must have before it takes its first message."""

import json
import os

from agent.desk.rule_model import RuleBasedModel
from agent.errors import ConfigurationError
from agent.graph.compiled import Agent
from agent.server.tokens import Tokens


def check_ready(agent: Agent, graph_id: str, tokens: Tokens) -> None:
    # Only `langgraph dev` says so. Anything else counts as deployed.
    is_dev = os.environ.get("LANGSMITH_LANGGRAPH_API_VARIANT") == "local_dev"
    _ = agent.limiter.limits  # a bad limit is reported now, not to the first user
    missing = []
    if not is_dev and agent.parts.journal.database.is_sqlite:
        missing.append(
            "a durable database: set TURNKEEP_DATABASE_URL to a postgresql:// URL, as a SQLite "
            "file is lost with its container"
        )
    if not is_dev and isinstance(agent.parts.recipe.model, RuleBasedModel):
        missing.append("a model: set TURNKEEP_MODEL, as the rule-based one is only for trying out")
    if not is_dev and not tokens.are_required:
        missing.append("authentication: set TURNKEEP_JWT_SECRET or TURNKEEP_JWKS_URL")
    # The server passes each part of langgraph.json on in a variable.
    if tokens.are_required and not os.environ.get("LANGGRAPH_AUTH"):
        missing.append('"auth" in langgraph.json: without it, the server\'s own routes are open')
    if (graphs := os.environ.get("LANGSERVE_GRAPHS")) and graph_id not in json.loads(graphs):
        missing.append(f"a graph {graph_id!r} in langgraph.json: give `serve` the right `graph_id`")
    if missing:
        lines = "".join(f"\n- {item}" for item in missing)
        raise ConfigurationError(f"The server will not start. It lacks:{lines}")
