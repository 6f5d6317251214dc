"""The agent that the settings describe, as the CLI and the server run it."""

import os
import pkgutil
import sys

from langchain_core.tools import BaseTool

from agent import (
    Agent,
    ConfigurationError,
    Knowledge,
    Settings,
    Web,
    build_agent,
    configured_model,
)
from agent.desk.rule_model import RuleBasedModel
from agent.desk.shop import Shop
from agent.desk.tools import SYSTEM_PROMPT, desk_tools
from agent.tools.effects import as_tool


def shipped_agent(settings: Settings) -> Agent:
    model = configured_model(settings)
    own = (
        _imported_tools(settings.tools) if settings.tools else desk_tools(Shop(settings.desk_file))
    )
    built_in = [Knowledge(settings, model).tool(), *Web(settings).tools()]
    taken = {tool.name for tool in own}
    return build_agent(
        # The rules stand in only where no model is named, never for one that fails.
        model or RuleBasedModel(),
        [*own, *(tool for tool in built_in if tool.name not in taken)],
        settings=settings,
        system_prompt=settings.system_prompt or (None if settings.tools else SYSTEM_PROMPT),
    )


def _imported_tools(name: str) -> list[BaseTool]:
    if os.getcwd() not in sys.path:  # an installed command does not look in the project's folder
        sys.path.append(os.getcwd())
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(
            f"TURNKEEP_TOOLS={name!r} cannot be loaded ({error}). It should be module:attribute, "
            "naming a list of tools."
        ) from error
    return [as_tool(tool) for tool in (found if isinstance(found, list | tuple) else [found])]
