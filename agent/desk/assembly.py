"""The agent that the settings describe, as the CLI and the server run it."""

from langchain_core.tools import BaseTool

from agent import (
    Agent,
    Knowledge,
    Settings,
    Web,
    build_agent,
    configured_model,
)
from agent.desk.rule_model import RuleBasedModel
from agent.desk.shop import Shop
from agent.desk.tools import SYSTEM_PROMPT, desk_tools
from agent.settings.imports import imported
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
    found = imported(name, "TURNKEEP_TOOLS")
    return [as_tool(tool) for tool in (found if isinstance(found, list | tuple) else [found])]
