"""Assembly."""

from collections.abc import Iterable

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langgraph.constants import START
from langgraph.graph import StateGraph
from langgraph.store.base import BaseStore

from agent.checkpoint import saver_on
from agent.db import Database
from agent.errors import ConfigurationError
from agent.graph.compiled import Agent
from agent.graph.nodes import NODES
from agent.graph.parts import AttentionHook, Parts, Recipe
from agent.graph.snapshots import Saver
from agent.graph.state import Output, State
from agent.graph.steps import as_step
from agent.journal.store import Journal
from agent.memory import Memory
from agent.providers import Chat
from agent.settings import Settings
from agent.tools.effects import as_tool
from agent.tools.toolbox import Toolbox, ToolLike


def build_agent(
    model: BaseChatModel,
    tools: Iterable[ToolLike] = (),
    *,
    settings: Settings | None = None,
    system_prompt: str | None = None,
    utility_model: BaseChatModel | None = None,
    embeddings: Embeddings | None = None,
    on_attention: AttentionHook | None = None,
    checkpointer: Saver | None = None,
    store: BaseStore | None = None,
) -> Agent:
    """A compiled graph whose turns are durable. Nothing is opened until it first runs.

    `utility_model` writes summaries and profiles; by default `model` does. With `embeddings`, the
    built-in `recall` tool also searches by meaning. `on_attention` is called when a call needs a
    person. `checkpointer` replaces ours for snapshots only: the journal stays in
    `settings.database_url`. `store` is for tools that ask for one.
    """
    if not hasattr(model, "ainvoke"):
        raise ConfigurationError(
            f"The model is a LangChain chat model, not {type(model).__name__}."
        )
    settings = settings or Settings()
    tools = [as_tool(tool) for tool in tools]
    recipe = Recipe(
        model, tools, system_prompt or settings.system_prompt, utility_model, embeddings
    )
    journal = Journal(Database(settings), settings)
    saver = saver_on(journal)
    memory = Memory(
        journal,
        *filter(None, [checkpointer, saver]),
        model=model,
        utility_model=utility_model,
        embeddings=embeddings,
        system_prompt=recipe.system_prompt,
        tools=tools,
    )
    toolbox = Toolbox(memory.tools)
    chat = Chat(model, settings, toolbox.tools)
    parts = Parts(settings, journal, saver, chat, toolbox, memory, on_attention, recipe)

    builder = StateGraph(State, output_schema=Output)
    for node, destinations in NODES.items():
        builder.add_node(node.__name__, as_step(node), destinations=destinations)
    builder.add_edge(START, "gate")
    compiled = builder.compile(checkpointer or saver, store=store, name="agent")
    fields = {name: value for name, value in vars(compiled).items() if name != "__orig_class__"}
    return Agent(parts=parts, **fields | {"stream_channels": compiled.output_channels})
