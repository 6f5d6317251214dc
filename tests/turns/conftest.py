import pytest

from tests.support.world import World


@pytest.fixture
def world():
    return World()


@pytest.fixture
def graph(world, sqlite_url):
    return world.agent(sqlite_url)


@pytest.fixture
def any_graph(world, database_url):
    """On each database, for what rests on its SQL."""
    return world.agent(database_url)
