import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate

from agent import Settings, build_saver
from tests.support.servers import free_port


@pytest.mark.parametrize("redis", ["none", "real", "dead"])
async def test_all_81_conformance_tests_pass(database_url, redis, request):
    if redis == "real":
        redis_url = request.getfixturevalue("redis_server").url
    else:
        redis_url = f"redis://127.0.0.1:{free_port()}" if redis == "dead" else None
    saver = build_saver(Settings(database_url=database_url, redis_url=redis_url))

    @checkpointer_test(name="turnkeep")
    async def registered():
        yield saver

    results = (await validate(registered)).results.values()

    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81
