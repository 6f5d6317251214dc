"""JSON routes for what the server lacks. They take a bearer token, and never a cookie."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, RootModel
from sqlalchemy import select
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agent.errors import NotAllowed, NotFound, StorageError
from agent.graph.compiled import Agent
from agent.journal.ledger import LedgerEntry
from agent.journal.listing import ThreadInfo
from agent.journal.vocabulary import Phase, Status
from agent.server.forms import Position, read_body, read_fields
from agent.server.operations import Operations, Visitor
from agent.server.statuses import errors_as_http
from agent.server.tokens import Tokens

_Limit = Annotated[int, Field(ge=1, le=1000)]
_Handler = Callable[[Request, Visitor], Awaitable[Any]]


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _ThreadsQuery(_Fields):
    user_id: str | None = None
    status: Phase | None = None
    before: Position | None = None
    limit: _Limit = 50


class _TranscriptQuery(_Fields):
    after: Position = 0
    before: Position | None = None
    limit: _Limit = 200


class _CallsQuery(_Fields):
    thread_id: str | None = None
    user_id: str | None = None
    status: Status | None = None
    tool: str | None = None
    needs_attention: bool = False
    offset: Position = 0
    limit: _Limit = 100


class _Resolution(_Fields):
    happened: bool
    note: str = ""
    carry_on: bool = True


class _Decision(_Fields):
    type: Literal["approve", "edit", "reject"]
    arguments_hash: str | None = None
    edited_action: dict[str, Any] | None = None
    message: str | None = None


class Routes:
    def __init__(self, agent: Agent, tokens: Tokens, operations: Operations) -> None:
        self._agent = agent
        self._tokens = tokens
        self._operations = operations
        # An id may hold slashes.
        self.routes = [
            self._route("GET", "/health", self._health),
            self._route("GET", "/threads", self._threads),
            self._route("GET", "/threads/{thread_id:path}/transcript", self._transcript),
            self._route("DELETE", "/threads/{thread_id:path}", self._erase_thread),
            self._route("GET", "/calls", self._calls),
            self._route("POST", "/calls/{key}/decide", self._decide),
            self._route("POST", "/calls/{key}/resolve", self._resolve),
            self._route("GET", "/users/{user_id:path}/profile", self._profile),
            self._route("PATCH", "/users/{user_id:path}/profile", self._correct_profile),
            self._route("DELETE", "/users/{user_id:path}", self._erase_user),
        ]

    def _route(self, method: str, path: str, handler: _Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            authorization = request.headers.get("authorization")
            visitor = Visitor(await self._tokens.caller(authorization), authorization, request.app)
            with errors_as_http():
                answer = await handler(request, visitor)
            if answer is None:
                return Response(status_code=204)
            return answer if isinstance(answer, Response) else JSONResponse(answer)

        return Route(path, endpoint, methods=[method], name=handler.__name__)

    async def _health(self, request: Request, visitor: Visitor) -> Response:
        parts = self._agent.parts
        try:
            await parts.journal.database.read(lambda connection: connection.scalar(select(1)))
            is_up = True
        except StorageError:
            is_up = False
        guards = (getattr(parts.saver, "breaker", None), self._agent.limiter.breaker)
        breakers = {b.name: b.state for b in guards if b and parts.settings.redis_url}
        is_whole = all(state == "closed" for state in breakers.values())
        status = "down" if not is_up else "ok" if is_whole else "degraded"
        report = {"status": status, "database": "up" if is_up else "down", "breakers": breakers}
        return JSONResponse(report, 200 if is_up else 503)

    async def _threads(self, request: Request, visitor: Visitor) -> Any:
        query = read_fields(_ThreadsQuery, request.query_params)
        found = await self._agent.threads.list(**_own(query, visitor))
        return [info._asdict() for info in found]

    async def _transcript(self, request: Request, visitor: Visitor) -> Any:
        info = await self._thread(request, visitor)
        query = read_fields(_TranscriptQuery, request.query_params)
        entries, next_page = await self._agent.threads.transcript(info.thread_id, **dict(query))
        return info._asdict() | {"messages": [e.as_data() for e in entries], "next": next_page}

    async def _erase_thread(self, request: Request, visitor: Visitor) -> None:
        await self._operations.erase_thread(visitor, request.path_params["thread_id"])

    async def _calls(self, request: Request, visitor: Visitor) -> Any:
        query = read_fields(_CallsQuery, request.query_params)
        filters = _own(query, visitor)
        filters["limit"] += filters.pop("offset")
        found = await self._agent.calls.list(**filters)
        return [entry._asdict() for entry in found[query.offset :]]

    async def _decide(self, request: Request, visitor: Visitor) -> Any:
        entry = await self._call(request, visitor)
        decision = read_fields(_Decision, await read_body(request))
        await self._operations.decide(visitor, entry, decision.model_dump(exclude_none=True))
        return (await self._call(request, visitor))._asdict()

    async def _resolve(self, request: Request, visitor: Visitor) -> Any:
        entry = await self._call(request, visitor)
        resolution = read_fields(_Resolution, await read_body(request))
        await self._operations.resolve(visitor, entry, **dict(resolution))
        return (await self._call(request, visitor))._asdict()

    async def _profile(self, request: Request, visitor: Visitor) -> Any:
        return await self._agent.memory.profile(_user(request, visitor))

    async def _correct_profile(self, request: Request, visitor: Visitor) -> Any:
        user_id = _user(request, visitor)
        changes = read_fields(RootModel[dict[str, str | None]], await read_body(request))
        await self._agent.memory.correct_profile(user_id, changes.root)
        return await self._profile(request, visitor)

    async def _erase_user(self, request: Request, visitor: Visitor) -> None:
        await self._operations.erase_user(visitor, _user(request, visitor))

    async def _thread(self, request: Request, visitor: Visitor) -> ThreadInfo:
        """Another user's thread, or call, is answered just as one that does not exist."""
        thread_id = request.path_params["thread_id"]
        info = await self._agent.threads.get(thread_id)
        if not visitor.may_see(info.user_id):
            raise NotFound(f"There is no thread {thread_id!r}.")
        return info

    async def _call(self, request: Request, visitor: Visitor) -> LedgerEntry:
        key = request.path_params["key"]
        entry = await self._agent.calls.get(key, thread_id=request.query_params.get("thread_id"))
        if not visitor.may_see(entry.user_id):
            raise NotFound(f"There is no call {key!r}.")
        return entry


def _user(request: Request, visitor: Visitor) -> str:
    return _checked_user(request.path_params["user_id"], visitor)


def _own(query: _ThreadsQuery | _CallsQuery, visitor: Visitor) -> dict[str, Any]:
    """The filters of a listing, which for a user always name that user."""
    if visitor.caller.is_operator:
        return dict(query)
    return dict(query) | {"user_id": _checked_user(query.user_id or visitor.caller.name, visitor)}


def _checked_user(user_id: str, visitor: Visitor) -> str:
    if not visitor.may_see(user_id):
        raise NotAllowed("Only an operator can reach another user's data.")
    return user_id
