"""Web search and fetching, with a temporary knowledge base of pages for each thread."""

from agent.web.providers import Link, Links, Provider
from agent.web.results import Source, WebResult
from agent.web.shelf import Swept
from agent.web.web import Web

__all__ = ["Link", "Links", "Provider", "Source", "Swept", "Web", "WebResult"]
