"""What is said. Each message has a name, which its tool call and its answer repeat."""

import re

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

_QUESTION = re.compile(r"Pay (\S+)\. I last heard (\S+)\.")


def question(name: str, last_acknowledged: str | None) -> str:
    return f"Pay {name}. I last heard {last_acknowledged}."


def answer(name: str) -> str:
    return f"Answered {name}."


class Provider:
    """The model's side, which notes each request that lacks an answer the client already had."""

    def __init__(self) -> None:
        self.stale: set[str] = set()

    def __call__(self, messages: list[BaseMessage]) -> AIMessage | str:
        asked = [m for m in messages if isinstance(m, HumanMessage)]
        if not (parts := _QUESTION.fullmatch(asked[-1].text)):
            return "The user had a number of payments made."  # a request for a summary
        name, last_acknowledged = parts.groups()
        if last_acknowledged != "None" and answer(last_acknowledged) not in [
            m.text for m in messages
        ]:
            self.stale.add(name)
        if isinstance(messages[-1], ToolMessage):
            if "unknown" not in messages[-1].text:
                return answer(name)
            # Like a real model, it tries again when it hears that the outcome is unknown.
        elif isinstance(messages[-1], AIMessage):
            return answer(name)
        return AIMessage("", tool_calls=[{"name": "pay", "args": {"name": name}, "id": "call_1"}])
