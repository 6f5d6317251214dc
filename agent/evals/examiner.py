"""Puts one case to the sandboxed agent, and grades what comes of it."""

from collections.abc import Sequence
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.utils.function_calling import convert_to_openai_tool

from agent.background import call_hook
from agent.errors import ConfigurationError
from agent.evals.cases import Case, Spelling, digest
from agent.evals.intents import Classifier, ModelClassifier, first_tool
from agent.evals.judge import Verdict, judge_answer
from agent.evals.records import CHAT, ERROR, CaseResult, Setup, Thresholds, Tokens
from agent.evals.sandbox import Conversation, Sandbox, describe_error
from agent.memory.scribe import is_language_model
from agent.providers import Chat
from agent.text import shortened, well_formed
from agent.tools.effects import Policy

ClassifierChoice = Literal["tool", "model"] | Classifier
_OPTIONS = ("temperature", "top_p", "max_tokens", "reasoning_effort", "reasoning", "thinking")


class Examiner:
    def __init__(
        self,
        sandbox: Sandbox,
        cases: Sequence[Case],
        classifier: ClassifierChoice,
        judge: BaseChatModel | None,
        thresholds: Thresholds,
    ) -> None:
        self._sandbox = sandbox
        self._thresholds = thresholds
        parts = sandbox.agent.parts
        recipe, tools = parts.recipe, parts.toolbox.tools
        self._timeout = parts.settings.turn_timeout_seconds
        self._judge_seconds = parts.settings.utility_timeout_seconds
        self._judge = judge and Chat(judge, parts.settings)
        self._spelling = Spelling([*(tool.name for tool in tools), CHAT])
        self.cases = [self._spelling.applied_to(case) for case in cases]

        labels = sorted({case.expected_intent for case in self.cases if case.expected_intent})
        self._classifier: Classifier
        if classifier == "model":
            if not is_language_model(recipe.model):
                raise ConfigurationError("Only a language model can classify: set TURNKEEP_MODEL.")
            if not labels:
                raise ConfigurationError("No case has an expected_intent for the model to pick.")
            self._classifier = ModelClassifier(Chat(recipe.model, parts.settings), labels).classify
        elif classifier == "tool":
            self._classifier = first_tool
        elif callable(classifier):
            self._classifier = classifier
        else:
            raise ConfigurationError(
                f"The classifier is 'tool', 'model' or a function, not {classifier!r}."
            )
        self.setup = Setup(
            model=_describe(recipe.model),
            utility_model=recipe.utility_model and _describe(recipe.utility_model),
            prompt=recipe.system_prompt and digest(recipe.system_prompt),
            tools={t.name: digest([convert_to_openai_tool(t), Policy.of(t).effect]) for t in tools},
            real_tools=sorted(sandbox.real_tools),
            classifier=classifier if isinstance(classifier, str) else _name_of(classifier),
            labels=digest(labels) if classifier == "model" else None,
            judge=judge and _describe(judge),
            thresholds=thresholds,
        )

    async def examine(self, case: Case) -> CaseResult:
        return await self.grade(case, await self._sandbox.converse(case))

    async def grade(self, case: Case, conversation: Conversation) -> CaseResult:
        intent, error = ERROR, conversation.error
        if not error:
            try:
                intent = await self._intent_of(conversation)
            except Exception as failure:
                error = f"The classifier failed: {describe_error(failure)}"
        verdict = Verdict()
        if self._judge and not conversation.error:
            verdict = await judge_answer(
                self._judge, conversation, case.reference, self._judge_seconds
            )

        intent_ok = None if case.expected_intent is None else intent == case.expected_intent
        tools_ok = self._used_expected_tools(case, conversation)
        quality_ok = verdict.scores and self._thresholds.are_met_by(verdict.scores)
        checks = [intent_ok, tools_ok, quality_ok]
        passed: bool | None = None
        if error or False in checks:
            passed = False
        elif True in checks and not verdict.error:
            passed = True
        return CaseResult(
            **dict(case),
            intent=intent,
            calls=conversation.calls,
            answer=conversation.answer,
            error=error,
            intent_ok=intent_ok,
            tools_ok=tools_ok,
            quality_ok=quality_ok,
            judge_status=verdict.status,
            scores=verdict.scores,
            judge_reason=verdict.reason,
            judge_error=verdict.error,
            passed=passed,
            seconds=conversation.seconds,
            tokens=Tokens.total([Tokens.of(message) for message in conversation.messages]),
            judge_tokens=verdict.tokens,
        )

    async def _intent_of(self, conversation: Conversation) -> str:
        label = await call_hook(self._classifier, conversation, timeout=self._timeout)
        if not isinstance(label, str) or not label.strip():
            raise TypeError(f"it returned {shortened(repr(label), 100)}, not a label")
        return self._spelling.of(well_formed(label.strip()))

    def _used_expected_tools(self, case: Case, conversation: Conversation) -> bool | None:
        """An extra look-up does no harm; an extra refund does."""
        if case.expected_tools is None:
            return None
        if conversation.error:
            return False
        if not case.expected_tools:
            return not conversation.calls
        expected = set(case.expected_tools)
        started = {call.tool for call in conversation.calls if call.started}
        return expected <= started and not (started - expected) & self._sandbox.acting_tools


def _describe(model: Any) -> str:
    """Its name and the options that shape answers. Its other fields may hold a key."""
    inner = model
    # As made by `bind`, `with_retry` and `with_fallbacks`.
    while wrapped := vars(inner).get("bound") or vars(inner).get("runnable"):
        inner = wrapped
    given = vars(inner) | getattr(model, "kwargs", {})
    names = (given.get(field) for field in ("model", "model_name", "model_id", "deployment_name"))
    name = next((name for name in names if isinstance(name, str)), type(inner).__name__)
    options = (f"{option}={given[option]}" for option in _OPTIONS if given.get(option) is not None)
    return " ".join([name, *options])


def _name_of(function: Classifier) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"
