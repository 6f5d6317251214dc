"""A model made of a few rules, so that the desk can be tried with no key."""

import json
import re
import uuid
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, ClassVar

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool

ToolUse = tuple[str, dict[str, Any]]

_CHINESE = re.compile("[\u4e00-\u9fff]")
_ORDER = re.compile(r"(?<![\d$.])\d{4}(?![\d元]|\.\d)")
_AMOUNT = re.compile(r"\$(\d{1,9}(?:\.\d\d?)?)|(?<![\d.])(\d{1,9}(?:\.\d\d?)?) ?(?:元|dollars?)")
_REFUND = re.compile("refund|money back|退款|退钱", re.I)
_TICKET = re.compile("ticket|broken|damaged|complain|工单|投诉|坏了", re.I)
_SEARCH = re.compile(r"(?:(search|搜索)|(recall|回忆))[\s:：]*(.+)", re.I | re.S)
_ANY_TOOL = re.compile(r"call ([\w-]+)\s*(\{.*\})?\s*", re.S)
_FROM_THE_SYSTEM = "[From the system"

_LABEL = {"en": "[rule-based model] ", "zh": "[规则模型] "}
_HELP = {
    "en": "I am not a language model; set TURNKEEP_MODEL to use one. Try “where is order 1001?”, "
    "“refund $5 of order 1001” or “open a ticket: my lamp is broken”. "
    'To try any tool, write: call NAME {"argument": 1}',
    "zh": "我不是语言模型；设置 TURNKEEP_MODEL 即可使用语言模型。可以试试：“查订单 1001”、"
    '“订单 1001 退款 5 元”、“开工单：台灯坏了”。调用任意工具：call 名称 {"参数": 1}',
}


class RuleBasedModel(BaseChatModel):
    """Picks a tool by keywords and repeats its result. Each answer says what it comes from."""

    is_language_model: ClassVar[bool] = False
    """So it is never asked for a summary, a profile or a verdict."""
    tool_names: Sequence[str] = ()

    @property
    def _llm_type(self) -> str:
        return "rule-based"

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> "RuleBasedModel":
        names = [convert_to_openai_tool(tool)["function"]["name"] for tool in tools]
        return self.model_copy(update={"tool_names": names})

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return generate_from_stream(self._stream(messages))

    def _stream(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        asked_at = max(
            (i for i, m in enumerate(messages) if isinstance(m, HumanMessage)), default=0
        )
        text = messages[asked_at].text
        results = [m for m in messages[asked_at:] if isinstance(m, ToolMessage)]
        is_news = text.startswith(_FROM_THE_SYSTEM)
        use = None if is_news else _next_call(text, results)
        if use and use[0] in self.tool_names:
            call = {"name": use[0], "args": json.dumps(use[1]), "id": uuid.uuid4().hex, "index": 0}
            yield ChatGenerationChunk(message=AIMessageChunk(content="", tool_call_chunks=[call]))
            return
        language = "zh" if _CHINESE.search(text) else "en"
        answer = text.splitlines()[-1] if is_news else results[-1].text if results else None
        for word in re.findall(r"\S+\s*", _LABEL[language] + (answer or _HELP[language])):
            yield ChatGenerationChunk(message=AIMessageChunk(content=word))


def _next_call(text: str, results: list[ToolMessage]) -> ToolUse | None:
    order = _ORDER.search(text)
    wants_refund = order and _REFUND.search(text)
    if results:
        looked_up = results[-1].name == "look_up_order" and results[-1].status == "success"
        if wants_refund and looked_up and (found := _json_object(results[-1].text)):
            left = found.get("cents", 0) - found.get("refunded_cents", 0)
            return ("refund", {"order_id": found.get("id"), "cents": left}) if left else None
        return None
    if named := _ANY_TOOL.fullmatch(text):
        arguments = _json_object(named[2] or "{}")
        return None if arguments is None else (named[1], arguments)
    if query := _SEARCH.match(text):
        return "knowledge_search" if query[1] else "recall", {"query": query[3]}
    if order and wants_refund and (amount := _AMOUNT.search(text)):
        return "refund", {"order_id": order[0], "cents": int(Decimal(amount[1] or amount[2]) * 100)}
    if _TICKET.search(text) and not wants_refund:
        return "open_ticket", {"subject": text}
    return ("look_up_order", {"order_id": order[0]}) if order else None


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
