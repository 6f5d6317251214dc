from contextlib import ExitStack

import pytest

from tests.providers.kit import Till
from tests.support.mock_provider import MockProvider


@pytest.fixture
def serve():
    """Starts a mock provider."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(MockProvider(*args, **options))


@pytest.fixture
def till():
    return Till()


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
