"""What a tool says about itself, and what it can learn about its call."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, tool

from agent.errors import ConfigurationError
from agent.journal.vocabulary import Effect

CALL_IN_CONFIG = "__pregel_turnkeep_call"  # LangGraph keeps this prefix out of what it stores
Approver = Literal["user", "operator"]


@dataclass(frozen=True)
class CallInfo:
    idempotency_key: str
    """The same on every attempt at this call. Pass it to the receiver."""
    thread_id: str
    user_id: str | None
    tool: str
    arguments: dict[str, Any]
    attempt: int


def current_call() -> CallInfo:
    """The call that the running tool is serving."""
    call = ensure_config().get("configurable", {}).get(CALL_IN_CONFIG)
    if not isinstance(call, CallInfo):
        raise ConfigurationError("current_call() works only in a tool that the agent is running.")
    return call


@dataclass(frozen=True)
class Outcome:
    """What a `reconcile` hook found."""

    verdict: Literal["happened", "did_not_happen", "unknown"]
    result: str = ""

    @classmethod
    def happened(cls, result: str) -> "Outcome":
        """`result` is what the tool would have returned."""
        return cls("happened", result)

    @classmethod
    def did_not_happen(cls) -> "Outcome":
        return cls("did_not_happen")

    @classmethod
    def unknown(cls) -> "Outcome":
        return cls("unknown")


Reconcile = Callable[[CallInfo], Outcome | Awaitable[Outcome]]


@dataclass(frozen=True)
class Policy:
    """The keys of `tool.metadata` that we read."""

    effect: Effect
    approval: Approver | None
    reconcile: Reconcile | None
    timeout: float | None

    @classmethod
    def of(cls, declared: BaseTool) -> "Policy":
        metadata = declared.metadata or {}
        kind = metadata.get("effect", Effect.ONCE)
        approval: Any = metadata.get("approval") or None
        reconcile, timeout = metadata.get("reconcile"), metadata.get("timeout")
        approval = "user" if approval is True else approval
        for is_valid, fault in (
            (kind in list(Effect), f"effect {kind!r}; use 'read', 'idempotent' or 'once'"),
            (
                approval in (None, "user", "operator"),
                "an approval that is not 'user' or 'operator'",
            ),
            (reconcile is None or callable(reconcile), "a reconcile hook that is not a function"),
            (timeout is None or _is_positive(timeout), "a timeout that is not a positive number"),
        ):
            if not is_valid:
                raise ConfigurationError(f"The tool {declared.name!r} has {fault}.")
        return cls(Effect(kind), approval, reconcile, timeout)


def _is_positive(value: object) -> bool:
    return isinstance(value, int | float) and value > 0


def effect(
    kind: Literal["read", "idempotent", "once"],
    *,
    approval: Approver | None = None,
    reconcile: Reconcile | None = None,
    timeout: float | None = None,
) -> Callable[[BaseTool | Callable[..., Any]], BaseTool]:
    """Declare what a tool does to the world. Decorates a LangChain tool or a plain function."""
    given = {"effect": kind, "approval": approval, "reconcile": reconcile, "timeout": timeout}
    metadata = {name: value for name, value in given.items() if value is not None}

    def declare(target: BaseTool | Callable[..., Any]) -> BaseTool:
        plain = as_tool(target)
        declared = plain.model_copy(update={"metadata": (plain.metadata or {}) | metadata})
        Policy.of(declared)  # a mistake is reported where it is written
        return declared

    return declare


def as_tool(target: BaseTool | Callable[..., Any]) -> BaseTool:
    if isinstance(target, BaseTool):
        return target
    if not callable(target):
        raise ConfigurationError(f"A tool is a LangChain tool or a function, not {target!r}.")
    return tool(target)
