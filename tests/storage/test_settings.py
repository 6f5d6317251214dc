import pytest

from agent import ConfigurationError, Settings


def test_arguments_win_over_variables_which_win_over_the_file(tmp_path, monkeypatch):
    saved_on_windows = "\ufeffTURNKEEP_MAX_ROUNDS=1\r\nturnkeep_lease_seconds=2\r\nOTHER=x\r\n"
    (tmp_path / ".env").write_text(saved_on_windows + "TURNKEEP_TOOL_ATTEMPTS=3\r\n")
    monkeypatch.setenv("TURNKEEP_LEASE_SECONDS", "20")
    monkeypatch.setenv("TURNKEEP_TOOL_ATTEMPTS", "30")
    monkeypatch.setenv("TURNKEEP_REDIS_URL", "")
    settings = Settings(tool_attempts=300)
    assert (settings.max_rounds, settings.lease_seconds, settings.tool_attempts) == (1, 20, 300)
    assert settings.redis_url is None


@pytest.mark.parametrize("given", [{"lease_seconds": 0}, {"on_busy": "later"}, {"lease_second": 1}])
def test_a_bad_setting_is_named(given):
    with pytest.raises(ConfigurationError, match=next(iter(given))):
        Settings(**given)
