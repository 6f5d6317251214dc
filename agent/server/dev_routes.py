"""`langgraph dev` has routes that the `auth` hook does not cover. One wipes its threads."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from agent.server.tokens import Tokens


class GuardDevRoutes:
    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope["type"] == "http" and path.startswith(("/internal/", "/deploy")):
            try:
                caller = await self._tokens.caller(Headers(scope=scope).get("authorization"))
                if not caller.is_operator:
                    raise HTTPException(403, "This route is for operators.")
            except HTTPException as refusal:
                app = JSONResponse({"detail": refusal.detail}, refusal.status_code)
        await app(scope, receive, send)
