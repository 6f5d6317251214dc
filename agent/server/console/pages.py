"""The console's pages and forms, and who may use them."""

from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar

from pydantic import BaseModel
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from agent.errors import NotAllowed
from agent.graph.compiled import Agent
from agent.journal.calls import Call
from agent.journal.ledger import LedgerEntry
from agent.journal.vocabulary import Phase, Status
from agent.server.console.rendering import link, render
from agent.server.console.timeline import read_timeline
from agent.server.forms import Position, read_body, read_fields
from agent.server.operations import Operations, Visitor
from agent.server.statuses import errors_as_http
from agent.server.tokens import Tokens
from agent.tools.approvals import action_request

M = TypeVar("M", bound=BaseModel)
_Page = Callable[[Request, Visitor], Awaitable[Response]]
_COOKIE = "turnkeep_console"
_ROWS = 50


class _ThreadsQuery(BaseModel):
    user_id: str | None = None
    status: Phase | None = None
    before: Position | None = None


class _OnThread(BaseModel):
    thread_id: str
    before: Position | None = None


class _OnCall(_OnThread):
    key: str
    arguments_hash: str
    action: Literal["approve", "reject", "happened", "did_not_happen"]
    note: str = ""
    carry_on: bool = False


class _SignIn(BaseModel):
    token: str


class Console:
    def __init__(self, agent: Agent, tokens: Tokens, operations: Operations) -> None:
        self._agent = agent
        self._tokens = tokens
        self._operations = operations
        self.routes = [
            self._route("GET", "", self._attention),
            self._route("GET", "/threads", self._threads),
            self._route("GET", "/thread", self._thread),
            self._route("GET", "/tools", self._tools),
            self._route("POST", "/call", self._act_on_call),
            self._route("POST", "/resume", self._resume),
            self._route("POST", "/sign-in", self._sign_in),
            self._route("POST", "/sign-out", self._sign_out),
        ]

    def _route(self, method: str, path: str, page: _Page) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                with errors_as_http():
                    _refuse_other_sites(request)
                    return await page(request, await self._operator(request, path))
            except HTTPException as error:
                status, reason = error.status_code, error.detail
                if status != 401:
                    return render(request, "error.html", status, caller=None, reason=reason)
                has_tried = method == "POST" or _COOKIE in request.cookies
                return render(
                    request, "sign_in.html", 401, caller=None, reason=has_tried and reason
                )

        return Route(f"/console{path}", endpoint, methods=[method], name=page.__name__)

    async def _operator(self, request: Request, path: str) -> Visitor:
        token = request.cookies.get(_COOKIE)
        if path == "/sign-in":
            token = (await _form(request, _SignIn)).token.strip()
        authorization = f"Bearer {token}" if token else request.headers.get("authorization")
        caller = await self._tokens.caller(authorization)
        if not caller.is_operator:
            raise NotAllowed("The console is for operators, and this token is not an operator's.")
        return Visitor(caller, authorization, request.app)

    async def _attention(self, request: Request, visitor: Visitor) -> Response:
        calls = await self._agent.calls.list(needs_attention=True, limit=_ROWS + 1)
        values = {"calls": await self._described(calls[:_ROWS]), "has_more": len(calls) > _ROWS}
        return render(request, "attention.html", caller=visitor.caller, **values)

    async def _threads(self, request: Request, visitor: Visitor) -> Response:
        query = read_fields(_ThreadsQuery, request.query_params)
        threads = await self._agent.threads.list(**dict(query), limit=_ROWS)
        older = threads[-1].key if len(threads) == _ROWS else None
        values = {"threads": threads, "older": older, "query": query, "phases": list(Phase)}
        return render(request, "threads.html", caller=visitor.caller, **values)

    async def _thread(self, request: Request, visitor: Visitor) -> Response:
        query = read_fields(_OnThread, request.query_params)
        thread = await self._agent.threads.get(query.thread_id)
        moments, earlier = await read_timeline(self._agent, thread, query.before)
        calls = await self._agent.calls.list(thread_id=thread.thread_id, needs_attention=True)
        return render(
            request,
            "thread.html",
            caller=visitor.caller,
            thread=thread,
            moments=moments,
            earlier=earlier,
            is_latest=query.before is None,
            calls=await self._described(calls),
        )

    async def _tools(self, request: Request, visitor: Visitor) -> Response:
        tools = await self._agent.calls.stats()
        return render(request, "tools.html", caller=visitor.caller, tools=tools)

    async def _described(
        self, entries: list[LedgerEntry]
    ) -> list[tuple[LedgerEntry, Call | None, str]]:
        """Each entry, and if it is waiting, its call and what that asks of a person."""
        described = []
        for entry in entries:
            call, description = None, ""
            if entry.status == Status.AWAITING_APPROVAL:
                state = await self._agent.parts.journal.load(entry.thread_id)
                if call := state.find_call(entry.call_key):
                    description = action_request(call, state)["description"]
            described.append((entry, call, description))
        return described

    async def _act_on_call(self, request: Request, visitor: Visitor) -> Response:
        form = await _form(request, _OnCall)
        entry = await self._agent.calls.get(form.key, thread_id=form.thread_id)
        if form.action in ("approve", "reject"):
            decision = {"type": form.action, "arguments_hash": form.arguments_hash}
            await self._operations.decide(visitor, entry, decision | {"message": form.note})
        else:
            happened = form.action == "happened"
            await self._operations.resolve(
                visitor, entry, happened=happened, note=form.note, carry_on=form.carry_on
            )
        return _to_thread(request, form.thread_id)

    async def _resume(self, request: Request, visitor: Visitor) -> Response:
        thread = await self._agent.threads.get((await _form(request, _OnThread)).thread_id)
        await self._operations.carry_on(visitor, thread.thread_id)
        return _to_thread(request, thread.thread_id)

    async def _sign_in(self, request: Request, visitor: Visitor) -> Response:
        response = RedirectResponse(link(request, ""), 303)
        response.set_cookie(
            _COOKIE,
            str(visitor.authorization).removeprefix("Bearer "),
            path=link(request, ""),
            # By the browser's word: a proxy in front of the server may have ended TLS.
            secure=request.headers.get("origin", str(request.url)).startswith("https:"),
            httponly=True,
            samesite="strict",
        )
        return response

    async def _sign_out(self, request: Request, visitor: Visitor) -> Response:
        response = RedirectResponse(link(request, ""), 303)
        response.delete_cookie(_COOKIE, path=link(request, ""))
        return response


def _refuse_other_sites(request: Request) -> None:
    """Another site may link to a page, and do nothing else. Browsers say who is asking."""
    headers = request.headers
    if request.method == "GET" and headers.get("sec-fetch-mode") == "navigate":
        return
    if site := headers.get("sec-fetch-site"):
        is_ours = site in ("same-origin", "none")
    else:  # over plain HTTP, or from an old browser
        origin = headers.get("origin")
        is_ours = origin is None or origin.partition("://")[2] == headers.get("host")
    if not is_ours:
        raise NotAllowed("This request comes from another site.")


async def _form(request: Request, shape: type[M]) -> M:
    return read_fields(shape, QueryParams(await read_body(request)))


def _to_thread(request: Request, thread_id: str) -> Response:
    return RedirectResponse(link(request, "/thread", thread_id=thread_id) + "#end", 303)
