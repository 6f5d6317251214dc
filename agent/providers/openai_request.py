"""The one place where history and tools become a request to an OpenAI-style endpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.tools import BaseTool
from langchain_openai.chat_models.base import BaseChatOpenAI

from agent.providers.content import for_openai
from agent.providers.dialects import Dialect
from agent.providers.history import alternating, fitted, is_from
from agent.providers.openai_model import REASONING
from agent.providers.responses import Chains
from agent.providers.schemas import ToolSchemas
from agent.settings import Settings


@dataclass
class Request:
    messages: Sequence[BaseMessage]
    parameters: dict[str, Any]
    options: set[str] = field(default_factory=set)
    """What the request can do without, if the server refuses it."""
    chained: Sequence[BaseMessage] | None = None
    """When chaining, all that the provider will hold."""


class Requests:
    def __init__(
        self,
        model: BaseChatOpenAI,
        bound: dict[str, Any],
        tools: Sequence[BaseTool],
        dialect: Dialect,
        origin: str,
        settings: Settings,
    ) -> None:
        """`bound` has the parameters from the user's `model.bind(...)`."""
        self._model = model
        self._bound = {name: value for name, value in bound.items() if name != "tools"}
        self._given = model.model_kwargs | bound
        self._tools = tools
        self._dialect = dialect
        self._origin = origin
        self._settings = settings
        self._is_responses = dialect.name == "responses"
        store = self._given.get("store", model.store)
        wants_chains = settings.chain_responses or model.use_previous_response_id
        self._is_chained = self._is_responses and wants_chains and store is not False
        self._is_stored = self._is_chained or bool(store)
        self.chains = Chains(origin)

    @cached_property
    def schemas(self) -> ToolSchemas:
        return ToolSchemas(self._tools, self._dialect)

    def build(self, stored: Sequence[BaseMessage], refused: set[str], *, is_turn: bool) -> Request:
        """`is_turn` is false for an internal call, which has no tools and joins no chain."""
        request = Request([], dict(self._bound))

        def offer(option: str) -> bool:
            if option not in refused:
                request.options.add(option)
            return option not in refused

        request.messages = [
            for_openai(
                self._with_reasoning(message, request, refused)
                if message.type == "ai"
                else message,
                is_responses=self._is_responses,
                is_stored=self._is_stored,
            )
            for message in fitted(stored, self._dialect, self._origin)
        ]
        if not offer("repeated_roles"):
            request.messages = alternating(request.messages)
        parameters = request.parameters
        if is_turn and (self._tools or self._provider_tools()):
            is_strict = self._settings.strict_tools and self.schemas.originals and offer("strict")
            ours = self.schemas.strict if is_strict else self.schemas.plain
            parameters["tools"] = ours + self._provider_tools()
            if self._should_limit_calls() and offer("parallel_tool_calls"):
                parameters["parallel_tool_calls"] = False
        if not self._is_responses:
            if self._model.stream_usage is None and offer("stream_options"):
                parameters["stream_options"] = {"include_usage": True}
            return request
        parameters["store"] = self._is_stored
        if offer("include"):  # so that a replay needs nothing that the provider stores
            asked = self._given.get("include", self._model.include) or ()
            parameters["include"] = sorted({*asked, "reasoning.encrypted_content"})
        if self._is_chained and is_turn:
            self._chain(request, refused)
        return request

    def _provider_tools(self) -> list[Any]:
        """Those that the user bound and the provider runs itself, such as its web search."""
        return [tool for tool in self._given.get("tools", ()) if tool.get("type") != "function"]

    def _should_limit_calls(self) -> bool:
        users_choices = self._given | (self._model.disabled_params or {})
        is_left_to_us = "parallel_tool_calls" not in users_choices
        is_wanted = not self._settings.parallel_tool_calls
        return self._dialect.limits_parallel_calls and is_wanted and is_left_to_us

    def _with_reasoning(
        self, reply: BaseMessage, request: Request, refused: set[str]
    ) -> BaseMessage:
        """Of a reply's `additional_kwargs`, only its reasoning is ever sent."""
        rule = "never" if REASONING in refused else self._dialect.reasoning_content
        kept = {}
        is_own = is_from(self._origin, reply) and REASONING in reply.additional_kwargs
        if rule == "always" or (rule == "its_own" and is_own):
            kept = {REASONING: reply.additional_kwargs.get(REASONING) or ""}
            request.options.add(REASONING)
        is_same = kept == reply.additional_kwargs
        return reply if is_same else reply.model_copy(update={"additional_kwargs": kept})

    def _chain(self, request: Request, refused: set[str]) -> None:
        # Instructions are not carried along a chain, so they can change with every turn.
        system = [message.text for message in request.messages if message.type == "system"]
        if instructions := "\n\n".join(filter(None, [self._given.get("instructions"), *system])):
            request.parameters["instructions"] = instructions
        request.messages = request.chained = [m for m in request.messages if m.type != "system"]
        previous, new = self.chains.link(request.chained)
        if previous and "previous_response_id" not in refused:
            request.messages = new
            request.parameters["previous_response_id"] = previous
            request.options.add("previous_response_id")
