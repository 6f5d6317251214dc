"""The agent that the settings describe, as the CLI and the server run it."""

import os
import pkgutil
import sys
from typing import Any

from agent import Agent, ConfigurationError, Settings, build_agent, configured_model
from agent.desk.rule_model import RuleBasedModel
from agent.desk.shop import Shop
from agent.desk.tools import SYSTEM_PROMPT, desk_tools


def shipped_agent(settings: Settings) -> Agent:
    # The rules stand in only where no model is named, never for one that fails.
    model = configured_model(settings) or RuleBasedModel()
    return build_agent(
        model, shipped_tools(settings), settings=settings, system_prompt=shipped_prompt(settings)
    )


def shipped_prompt(settings: Settings) -> str | None:
    return settings.system_prompt or (None if settings.tools else SYSTEM_PROMPT)


def shipped_tools(settings: Settings) -> list[Any]:
    if settings.tools:
        return _imported_tools(settings.tools)
    return desk_tools(Shop(settings.desk_file))


def _imported_tools(name: str) -> list[Any]:
    if os.getcwd() not in sys.path:  # an installed command does not look in the project's folder
        sys.path.append(os.getcwd())
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(
            f"TURNKEEP_TOOLS={name!r} cannot be loaded ({error}). It should be module:attribute, "
            "naming a list of tools."
        ) from error
    return list(found) if isinstance(found, list | tuple) else [found]
