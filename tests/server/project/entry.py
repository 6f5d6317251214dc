import operator
from typing import Annotated

from langgraph.graph import StateGraph
from typing_extensions import TypedDict

from agent.server import serve
from tests.server.project.assembly import shop

graph, checkpointer, auth, app = serve(shop)


class Count(TypedDict):
    total: Annotated[int, operator.add]


# A graph beside ours, which knows nothing of turnkeep.
counter = StateGraph(Count).add_node("add", lambda _: {"total": 1}).set_entry_point("add").compile()
