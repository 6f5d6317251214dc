"""Whatever a user may tune. Each area declares its own fields, in the modules beside this one."""

from typing import Any

from pydantic import ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from agent.errors import ConfigurationError
from agent.settings.memory import MemorySettings
from agent.settings.models import ModelSettings
from agent.settings.redis import RedisSettings
from agent.settings.search import SearchSettings
from agent.settings.server import ServerSettings
from agent.settings.turns import TurnSettings
from agent.settings.web import WebSettings


class Settings(
    ServerSettings,
    WebSettings,
    SearchSettings,
    MemorySettings,
    ModelSettings,
    RedisSettings,
    TurnSettings,
    BaseSettings,
):
    """Arguments win over `TURNKEEP_*` variables, which win over `.env`."""

    model_config = SettingsConfigDict(
        env_prefix="TURNKEEP_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",  # .env holds other programs' variables too
        hide_input_in_errors=True,
        populate_by_name=True,
    )

    def __init__(self, **values: Any) -> None:
        for name in values:
            if name not in Settings.model_fields and not name.startswith("_"):
                raise ConfigurationError(f"There is no setting named {name!r}.")
        try:
            super().__init__(**values)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise ConfigurationError("Bad setting: " + "; ".join(faults)) from None
