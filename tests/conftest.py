import os
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

from agent import Settings
from tests.support.servers import Postgres, Redis

REPOSITORY = Path(__file__).parent.parent

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")


def pytest_configure():
    # No test may reach a real provider, or read the developer's own settings.
    for name in list(os.environ):
        is_ours = name.startswith("TURNKEEP_") and not name.startswith("TURNKEEP_TEST_")
        if is_ours or name.startswith(("OPENAI_", "LANGSMITH_", "LANGCHAIN_", "TAVILY_")):
            del os.environ[name]
    os.environ["PYTHONPATH"] = str(REPOSITORY)  # for child processes


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def postgres():
    """Shared. A test that harms its server starts one of its own."""
    with Postgres() as server:
        yield server


@pytest.fixture
def redis_server():
    with Redis() as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/turnkeep.db"


@pytest.fixture
def postgres_url(postgres):
    url = postgres.new_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """An empty database of each kind."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def settings(sqlite_url):
    return Settings(database_url=sqlite_url)


@pytest.fixture(scope="session")
def shared_data():
    """Public data sets, which are no part of the repository."""
    folder = REPOSITORY.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder
