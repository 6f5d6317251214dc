import pytest

from agent import Settings, Web, build_agent
from agent.db import Database
from tests.support.models import FunctionModel
from tests.support.talk import on, say
from tests.web.internet import Internet


@pytest.fixture
def internet(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")  # providers are asked through the environment's proxy
    with Internet() as server:
        yield server


@pytest.fixture
def make_web(internet, settings):
    """A `Web` whose every request ends at `internet`."""

    def make(provider=None, transport=None, **changes):
        values = {"database_url": settings.database_url, "searxng_url": internet.url} | changes
        return Web(
            Settings(**values, tavily_url=internet.url),
            provider=provider,
            resolver=internet.resolve,
            transport=transport or internet.transport(),
        )

    return make


@pytest.fixture
def web(make_web):
    return make_web()


@pytest.fixture
async def graph(web, settings):
    """An agent with the web tools, in which thread "t" exists."""
    graph = build_agent(FunctionModel(), web.tools(), settings=settings)
    await graph.ainvoke(say("hello"), on("t"))
    return graph


@pytest.fixture
def sql(settings):
    database = Database(settings)

    async def run(statement):
        def work(connection):
            result = connection.exec_driver_sql(statement)
            return result.scalar() if result.returns_rows else None

        return await database.write(work)

    yield run
    database.close()
