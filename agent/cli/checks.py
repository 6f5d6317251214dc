"""The checks behind `turnkeep doctor`."""

import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from dotenv import dotenv_values
from sqlalchemy import Connection

from agent.background import run_sync
from agent.db import Database
from agent.db.migrate import stored_version
from agent.errors import ConfigurationError, StorageError
from agent.settings import Settings
from agent.text import shortened

_HIDDEN = "(hidden)"
_PREFIX = "TURNKEEP_"
# Anything but a plain URL is hidden whole: it may be a password in the wrong place.
_URL = re.compile(r"([\w+]+://)(?:([^/?#@]*)@)?([^?#@]*)([?#][^@]*)?")
_PATIENCE_SECONDS = 2
_MODEL_SECONDS = 60


class Finding(NamedTuple):
    area: str
    level: Literal["ok", "warning", "problem"]
    text: str
    advice: str | None = None


def shown_settings(settings: Settings, show_all: bool) -> dict[str, Any]:
    return {
        name: _shown(name, value, is_secret=not field.repr)
        for name, field in sorted(Settings.model_fields.items())
        if (value := getattr(settings, name)) != field.get_default(call_default_factory=True)
        or show_all
    }


def _shown(name: str, value: Any, is_secret: bool) -> Any:
    if value is None:
        return None
    if name.endswith("_url") and (url := _URL.fullmatch(str(value))):
        scheme, user, place, query = url.groups()
        return f"{scheme}{'***@' if user else ''}{place}{'?***' if query else ''}"
    return _HIDDEN if is_secret or name.endswith("_url") else value


def check_all(settings: Settings, call_model: bool) -> list[Finding]:
    return [*_variables(), *_database(settings), *_redis(settings), *_model(settings, call_model)]


def _variables() -> Iterator[Finding]:
    known = [name.upper() for name in Settings.model_fields]
    given = {name.upper() for name in (*os.environ, *dotenv_values(".env", encoding="utf-8-sig"))}
    for name in sorted(name.removeprefix(_PREFIX) for name in given if name.startswith(_PREFIX)):
        if name not in known and not name.startswith("TEST_"):
            text = f"{_PREFIX}{name} is not a setting, and is ignored."
            advice = f"The nearest is {_PREFIX}{difflib.get_close_matches(name, known, 1, 0)[0]}."
            yield Finding("settings", "warning", text, advice)


def _database(settings: Settings) -> Iterator[Finding]:
    try:
        database = Database(settings)
        if database.is_sqlite and not (path := Path(database.name).expanduser()).exists():
            yield _new_file(path.absolute())
        else:
            yield from run_sync(database.write(lambda c: list(_describe(c, database.name))))
    except ConfigurationError as error:
        yield Finding("database", "problem", str(error))
    except StorageError as error:
        advice = "No turn runs without it. Check TURNKEEP_DATABASE_URL, and that it can be written."
        yield Finding("database", "problem", str(error), advice)


def _new_file(path: Path) -> Finding:
    if path.parent.is_dir() and os.access(path.parent, os.W_OK):
        return Finding("database", "ok", f"The SQLite file {path} will be made on first use.")
    advice = "Make its folder, or point TURNKEEP_DATABASE_URL at one that can be written."
    return Finding("database", "problem", f"The SQLite file {path} cannot be made.", advice)


def _describe(connection: Connection, name: str) -> Iterator[Finding]:
    is_sqlite = connection.dialect.name == "sqlite"
    version = ".".join(map(str, connection.dialect.server_version_info or ()))
    text = f"{'SQLite' if is_sqlite else 'Postgres'} {version} at {name}"
    yield Finding("database", "ok", f"{text}, schema version {stored_version(connection)}.")
    for option in () if is_sqlite else ("fsync", "synchronous_commit"):
        if connection.exec_driver_sql(f"SHOW {option}").scalar() == "off":
            text = f"{option} is off, so a crash of the server can lose accepted turns."
            yield Finding("database", "problem", text, f"Set {option} = on.")


def _redis(settings: Settings) -> Iterator[Finding]:
    if not settings.redis_url:
        yield Finding("redis", "ok", "None is set, so SQL does everything.")
        return
    from redis import RedisError
    from redis.exceptions import RedisClusterException

    from agent.checkpoint.redis import connect
    from agent.checkpoint.redis_health import examine

    patient = settings.model_copy(update={"redis_timeout_seconds": _PATIENCE_SECONDS})
    try:
        with connect(patient) as client:
            for level, text, advice in examine(client, settings):
                yield Finding("redis", level, text, advice)
    except ConfigurationError as error:
        yield Finding("redis", "problem", str(error))
    except (RedisError, RedisClusterException) as error:
        advice = "Turns still work, on SQL alone. Check the server and TURNKEEP_REDIS_URL."
        yield Finding("redis", "problem", f"Redis failed: {_safe(error, settings)}", advice)


def _model(settings: Settings, call_model: bool) -> Iterator[Finding]:
    if settings.model is None:
        text = "None is set, so the CLI and the server use the built-in rule-based model."
        yield Finding("model", "warning", text, "Set TURNKEEP_MODEL and OPENAI_API_KEY.")
        return
    import asyncio

    from agent.providers import configured_model

    try:
        model = configured_model(settings)
        if model and call_model:
            run_sync(asyncio.wait_for(model.ainvoke("Reply with: ok"), _MODEL_SECONDS))
    except Exception as error:  # each provider has errors of its own
        advice = "Check TURNKEEP_MODEL, OPENAI_API_KEY and OPENAI_BASE_URL."
        yield Finding("model", "problem", f"{settings.model}: {_safe(error, settings)}", advice)
    else:
        how = "answers" if call_model else "is set up, but was not called (see --call-model)"
        yield Finding("model", "ok", f"{settings.model} {how}.")


def _safe(error: Exception, settings: Settings) -> str:
    """The error's text without our secrets, which a server may quote back."""
    secrets = [getattr(settings, n) for n, field in Settings.model_fields.items() if not field.repr]
    text = str(error) or type(error).__name__
    for secret in filter(None, [*secrets, os.environ.get("OPENAI_API_KEY")]):
        text = text.replace(str(secret), _HIDDEN)
    return shortened(text, 300)
