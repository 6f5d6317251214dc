"""Settings of web search and of the pages that a thread has read."""

import re
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field, field_validator
from pydantic_settings import NoDecode


class WebSettings(BaseModel):
    tavily_api_key: str | None = Field(
        None,
        repr=False,
        validation_alias=AliasChoices("TURNKEEP_TAVILY_API_KEY", "TAVILY_API_KEY"),
        description="Turns on web search through Tavily. `TAVILY_API_KEY` is read too.",
    )
    tavily_url: str = Field(
        "https://api.tavily.com", repr=False, description="Tavily, or a gateway in front of it."
    )
    searxng_url: str | None = Field(
        None,
        repr=False,
        description="Turns on web search through this SearXNG instance, ahead of Tavily.",
    )
    web_blocked_domains: Annotated[tuple[str, ...], NoDecode] = Field(
        (), description="Never fetched or shown, subdomains included. Separate them with commas."
    )
    web_results: int = Field(5, ge=1, le=20, description="Pages that one web search reads.")
    web_search_chars: int = Field(
        3000, ge=500, description="Page text in the result of one web search."
    )
    web_fetch_chars: int = Field(
        8000, ge=500, description="Page text in the result of one `web_fetch` call."
    )
    web_timeout_seconds: float = Field(
        10, gt=0, description="One request to the provider, or one page with its redirects."
    )
    web_max_page_bytes: int = Field(
        5_000_000, ge=1000, description="A page that is larger after decompression is refused."
    )
    web_pages_per_thread: int = Field(
        50, ge=1, description="Pages that a thread keeps. The oldest make room for new ones."
    )
    web_page_ttl_seconds: float = Field(
        86_400, gt=0, description="How long a thread reuses a page before it fetches it again."
    )

    @field_validator("web_blocked_domains", mode="before")
    @classmethod
    def _split_domains(cls, value: Any) -> Any:
        # Brackets and quotes separate too, so that a JSON list reads the same.
        return re.findall(r"""[^\s,;\[\]"']+""", value) if isinstance(value, str) else value
