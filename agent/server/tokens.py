"""Who a bearer token says that its holder is."""

import asyncio
from typing import Any
from urllib.parse import urlsplit

import jwt
from starlette.exceptions import HTTPException

from agent.errors import ConfigurationError, InvalidInput
from agent.graph.callers import OPERATOR_PERMISSION
from agent.settings import Settings
from agent.text import checked_id
from agent.tools.approvals import Caller

_CLOCK_SKEW_SECONDS = 30
_JWKS_SECONDS = 5
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# Never HS*: whoever can read a published key could sign with it.
_PUBLIC_KEY_ALGORITHMS = [
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
]


def not_signed_in(reason: str) -> HTTPException:
    return HTTPException(401, reason, {"WWW-Authenticate": "Bearer"})


class Tokens:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._keys = _key_client(settings) if settings.jwks_url else None
        self.are_required = bool(settings.jwt_secret or settings.jwks_url)

    async def caller(self, authorization: str | None) -> Caller:
        """From an Authorization header. With no key set, everyone is the developer."""
        if not self.are_required:
            return Caller()
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise not_signed_in("Send a token, as the header Authorization: Bearer <token>.")
        try:
            claims = await self._claims(token.strip())
            name = checked_id(claims["sub"], "user id")
        except jwt.PyJWKClientConnectionError:
            raise HTTPException(503, "The identity provider's keys cannot be fetched.") from None
        except (jwt.PyJWTError, InvalidInput) as error:
            raise not_signed_in(f"The token is not valid: {error}") from None
        if not name.strip():
            raise not_signed_in("The token is not valid: its subject is empty.")
        granted = claims.get(self._settings.jwt_permissions_claim)
        granted = granted.split() if isinstance(granted, str) else granted  # as in OAuth's `scope`
        is_operator = isinstance(granted, list) and OPERATOR_PERMISSION in granted
        return Caller(name, is_signed_in=True, is_operator=is_operator)

    async def _claims(self, token: str) -> dict[str, Any]:
        settings = self._settings
        key: jwt.PyJWK | str = settings.jwt_secret or ""
        if self._keys:
            key = await asyncio.to_thread(self._keys.get_signing_key_from_jwt, token)
        return jwt.decode(
            token,
            key,
            _PUBLIC_KEY_ALGORITHMS if self._keys else ["HS256"],
            options={"require": ["exp", "sub"]},
            audience=settings.jwt_audience,
            issuer=settings.jwt_issuer,
            leeway=_CLOCK_SKEW_SECONDS,
        )


def _key_client(settings: Settings) -> jwt.PyJWKClient:
    url = urlsplit(str(settings.jwks_url))
    if settings.jwt_secret:
        raise ConfigurationError("Set jwt_secret or jwks_url, not both.")
    if not settings.jwt_audience:
        raise ConfigurationError(
            "jwks_url needs jwt_audience: without it, a token that the provider made for any "
            "other service would be accepted."
        )
    if url.scheme != "https" and not (url.scheme == "http" and url.hostname in _LOOPBACK):
        raise ConfigurationError("jwks_url must be an https:// URL.")
    return jwt.PyJWKClient(url.geturl(), timeout=_JWKS_SECONDS)
