from agent.server import serve
from tests.server.project.assembly import shop

graph, checkpointer, auth, app = serve(shop)
