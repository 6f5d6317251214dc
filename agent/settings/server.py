"""Settings of a deployed server: tokens and rate limits."""

from pydantic import BaseModel, Field


class ServerSettings(BaseModel):
    jwt_secret: str | None = Field(
        None, min_length=32, repr=False, description="The shared secret of HS256 tokens."
    )
    jwks_url: str | None = Field(
        None, description="Where an identity provider publishes its keys. Needs `jwt_audience`."
    )
    jwt_audience: str | None = Field(None, description="The `aud` that a token must have.")
    jwt_issuer: str | None = Field(None, description="The `iss` that a token must have.")
    jwt_permissions_claim: str = Field(
        "permissions", description="The claim that lists `operator`, in an operator's token."
    )
    rate_limit: bool | None = Field(
        None, description="Whether runs are limited. Unset, they are on the server only."
    )
    user_rate_limit: str = Field(
        "60/minute", description="Runs of one user. Join several limits with `;`."
    )
    thread_rate_limit: str = Field(
        "30/minute", description="Runs on one thread. Join several limits with `;`."
    )
