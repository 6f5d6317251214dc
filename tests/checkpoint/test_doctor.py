import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from agent.cli import main
from tests.support.servers import free_port


def doctor(*options, **settings):
    variables = {f"TURNKEEP_{name.upper()}": value for name, value in settings.items()}
    return CliRunner().invoke(main, ["doctor", *options], env=variables, catch_exceptions=False)


def findings(area, *options, **settings):
    ended = doctor("--json", *options, **settings)
    found = json.loads(ended.stdout)["findings"]
    assert ended.exit_code == any(finding["level"] == "problem" for finding in found)
    return " | ".join(
        f"{f['level']}: {f['text']} {f['advice']}" for f in found if f["area"] == area
    )


def test_a_fresh_folder_is_fine_and_stays_empty(tmp_path):
    ended = doctor()
    assert ended.exit_code == 0 and "rule-based" in ended.stdout
    assert list(tmp_path.iterdir()) == []


def test_it_names_postgres_and_warns_of_unsynced_commits(postgres, postgres_url):
    assert findings("database", database_url=postgres_url).startswith("ok: Postgres 1")
    postgres.execute(
        f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET synchronous_commit = off"
    )
    assert "problem: synchronous_commit is off" in findings("database", database_url=postgres_url)


def test_a_database_that_cannot_be_used_is_a_problem():
    Path("broken.db").write_text("not a database" * 100)
    assert "not a database" in findings("database", database_url="sqlite:///broken.db")
    assert "cannot be made" in findings("database", database_url="sqlite:///no/folder.db")
    assert "problem" in findings("database", database_url="mysql://x")


def test_it_advises_on_redis(redis_server):
    url, client = redis_server.url, redis_server.client()
    assert "volatile-lru" in findings("redis", redis_url=url).partition("noeviction")[2]
    client.config_set("maxmemory", "50mb", "maxmemory-policy", "volatile-lru")
    assert "ok: Its eviction policy is volatile-lru" in findings("redis", redis_url=url)
    if not client.module_list():
        assert "RedisJSON" in findings("redis", redis_url=url, redis_saver="official")
    assert client.keys() == []
    client.config_set("maxmemory", 1)
    assert "problem" in findings("redis", redis_url=url)


@pytest.mark.parametrize("options", [["--all"], ["--json"]])
@pytest.mark.parametrize(
    "form", ["u:hunter2@{}/0", "{}/0?password=hunter2", "u:x@hunter2@{}", "{}/0?password=a@hunter2"]
)
def test_secrets_are_hidden(options, form):
    place = form.format(f"127.0.0.1:{free_port()}")
    urls = {"database_url": f"postgresql://{place}", "redis_url": f"redis://{place}"}
    if "password=a@" in form:  # Postgres would take what follows the @ for a host
        del urls["database_url"]
    ended = doctor(*options, **urls, jwt_secret="hunter2" * 8)
    assert ended.exit_code == 1 and "jwt_secret" in ended.stdout
    assert "hunter2" not in ended.output


def test_a_misspelt_variable_is_pointed_out():
    Path(".env").write_text("TURNKEEP_REDIS_URI=x\r\n", encoding="utf-8-sig")
    assert "TURNKEEP_REDIS_URL" in findings("settings")


def test_a_model_is_called_only_on_request(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{free_port()}/v1")
    assert "not called" in findings("model", model="m")
    assert "problem" in findings("model", "--call-model", model="m")
