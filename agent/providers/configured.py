"""The model that the settings name."""

import re

from langchain_core.language_models import BaseChatModel
from pydantic import SecretStr

from agent.errors import ConfigurationError
from agent.settings import Settings


def configured_model(settings: Settings) -> BaseChatModel | None:
    """`TURNKEEP_MODEL` at `OPENAI_BASE_URL`, or None if no model is named."""
    if settings.model is None:
        return None
    key = (settings.openai_api_key or "").strip()
    url = (settings.openai_base_url or "").strip()
    if not key and not url:
        raise ConfigurationError(
            f"The model {settings.model!r} needs OPENAI_API_KEY, or OPENAI_BASE_URL for a server "
            "that takes no key."
        )
    if not (key.isascii() and key.isprintable()):
        raise ConfigurationError("OPENAI_API_KEY has a character that no key has. Copy it again.")
    if url and not _is_http_url(url):
        raise ConfigurationError("OPENAI_BASE_URL is not a URL like https://host/v1.")

    from langchain_openai import ChatOpenAI

    return ChatOpenAI(
        model=settings.model.strip(),
        api_key=SecretStr(key or "none"),  # the client insists on one
        # Given outright, or the client would take an empty OPENAI_BASE_URL for a URL.
        base_url=re.sub("/chat/completions/?$", "", url) or "https://api.openai.com/v1",
    )


def _is_http_url(text: str) -> bool:
    import httpx

    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host)
