"""What a call has streamed, and how a stream that broke off is brought to a clean end."""

from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import AIMessage, AIMessageChunk, ToolCallChunk
from langchain_core.messages.ai import UsageMetadata
from langchain_core.runnables import RunnableConfig
from langgraph.graph.message import push_message

from agent.providers.arguments import FINISH_KEYS, with_checked_calls

BREAK_NOTICE = "\n\n[The reply broke off here. It starts again.]\n\n"
_ORDINARY_FINISHES = ("stop", "tool_calls", "tool_call")


class Stream(BaseCallbackHandler):
    """Watches one attempt."""

    run_inline = True

    def __init__(self) -> None:
        self.call_chunks: list[ToolCallChunk] = []
        self.words: list[str] = []
        self.last_usage: UsageMetadata | None = None
        self._finish: dict[str, str] = {}
        self._message_id: str | None = None

    def added_to(self, config: RunnableConfig) -> RunnableConfig:
        callbacks = config.get("callbacks") or []
        if not isinstance(callbacks, BaseCallbackManager):
            return config | {"callbacks": [*callbacks, self]}
        callbacks = callbacks.copy()
        callbacks.add_handler(self)
        return config | {"callbacks": callbacks}

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        self.call_chunks, self._finish = [], {}  # with fallbacks, those of a model that failed

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        message = getattr(chunk, "message", None)
        if isinstance(message, AIMessageChunk):
            self.call_chunks += message.tool_call_chunks
            self._message_id = self._message_id or message.id
            if text := message.text:
                self.words.append(text)
            self.last_usage = message.usage_metadata or self.last_usage
            labels = message.response_metadata | (chunk.generation_info or {})
            for key in FINISH_KEYS:
                if labels.get(key) and self._finish.get(key, "stop") in _ORDINARY_FINISHES:
                    self._finish[key] = labels[key]

    def checked(self, reply: AIMessage) -> AIMessage:
        """The reply with the calls and the finish that were really sent.

        Gateways say twice how a reply ended, which LangChain joins into "lengthlength".
        """
        reply.response_metadata.update(self._finish)
        return with_checked_calls(reply, self.call_chunks)

    def finish_with(self, reply: AIMessage) -> None:
        """Follow words that the user has read with the reply of an attempt that was not streamed.

        A reply that begins with those words just carries on from them. Any other comes whole, as a
        message of its own, when its node ends.
        """
        # Chunks have no id in an event stream, which marks the end of each message itself.
        if not self.words or self._message_id is None:
            return
        read = "".join(self.words)
        carries_on = reply.text.startswith(read) and not (self.call_chunks or reply.tool_calls)
        if carries_on:
            reply.id = self._message_id
        rest = reply.text[len(read) :] if carries_on else BREAK_NOTICE
        last = AIMessageChunk(content=rest, id=self._message_id, chunk_position="last")
        push_message(last, state_key=None)
