"""Settings of a deployed server."""

from pydantic import BaseModel


class ServerSettings(BaseModel):
    pass
