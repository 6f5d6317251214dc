import pytest

from agent import telemetry


@pytest.fixture
def events():
    """What each read made of Redis."""
    names, reads = [], ("redis.hit", "redis.miss", "redis.fallback")
    stop = telemetry.subscribe(lambda e: e.name in reads and names.append(e.name))
    yield names
    stop()
