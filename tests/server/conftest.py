import pytest

from tests.server.dev_server import Chat, ProjectServer
from tests.support.servers import Redis


@pytest.fixture(scope="package")
def cache():
    with Redis() as redis:
        yield redis


@pytest.fixture(scope="package")
def server(cache):
    """With our checkpointer, on SQLite and Redis."""
    with ProjectServer(
        TURNKEEP_REDIS_URL=cache.url,
        TURNKEEP_THREAD_RATE_LIMIT="25/hour",
        TURNKEEP_REDIS_BREAKER_SECONDS="2",
    ) as ours:
        yield ours


@pytest.fixture(scope="package")
def foreign_server(postgres):
    """With the server's own checkpointer, and the journal on Postgres."""
    url = postgres.new_database()
    with ProjectServer(without=["checkpointer"], TURNKEEP_DATABASE_URL=url) as foreign:
        yield foreign


@pytest.fixture(params=["server", "foreign_server"], ids=["ours", "foreign"])
def any_server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def chat(any_server):
    return Chat(any_server)
