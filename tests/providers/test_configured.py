from pathlib import Path

import pytest

from agent import ConfigurationError, Settings, configured_model
from tests.providers.kit import talk


@pytest.mark.parametrize("profile", ["openai", "responses"])
@pytest.mark.parametrize("source", ["environment", "file"])
async def test_the_model_comes_from_variables(profile, source, serve, till, monkeypatch):
    provider = serve(profile=profile)
    if source == "file":
        lines = [f'{name}="{value}"\r\n' for name, value in provider.env().items()]
        Path(".env").write_text("".join(lines), encoding="utf-8-sig")
    else:
        for name, value in provider.env().items():
            monkeypatch.setenv(name, f"{value}\n" if name.startswith("OPENAI") else value)
    settings = Settings()
    assert await talk(till.agent(configured_model(settings)), "hi") == "echo: hi"
    assert ("input" in provider.requests[0]) == (profile == "responses")
    assert provider.env()["OPENAI_API_KEY"] not in repr(settings)


def test_no_model_is_named():
    assert configured_model(Settings(openai_api_key="sk-1")) is None


def test_a_local_server_needs_no_key():
    settings = Settings(model="qwen3", openai_base_url="http://127.0.0.1:1/v1/chat/completions")
    assert configured_model(settings).root_async_client.base_url == "http://127.0.0.1:1/v1/"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({}, "needs OPENAI_API_KEY"),
        ({"openai_api_key": "sk-“abc”"}, "Copy it again"),
        ({"openai_base_url": "localhost:8000/v1"}, "not a URL"),
        ({"openai_base_url": "http://localhost:port/v1"}, "not a URL"),
    ],
)
def test_a_wrong_set_up_is_named(given, words):
    with pytest.raises(ConfigurationError, match=words):
        configured_model(Settings(model="gpt-4o", **given))
