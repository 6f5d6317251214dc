"""Settings of knowledge search and web search."""

from pydantic import BaseModel


class SearchSettings(BaseModel):
    pass
