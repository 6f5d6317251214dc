"""What a server must have before it takes its first message."""

import os

from agent.desk.rule_model import RuleBasedModel
from agent.errors import ConfigurationError
from agent.graph.compiled import Agent
from agent.server.tokens import Tokens


def is_dev_server() -> bool:
    """Only `langgraph dev` says so. Anything else counts as deployed."""
    return os.environ.get("LANGSMITH_LANGGRAPH_API_VARIANT") == "local_dev"


def check_ready(agent: Agent, tokens: Tokens, *, is_dev: bool) -> None:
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
    if missing:
        lines = "".join(f"\n- {item}" for item in missing)
        raise ConfigurationError(f"The server will not start. It lacks:{lines}")
