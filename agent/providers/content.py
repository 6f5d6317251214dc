"""The content of each message, in the parts that OpenAI's two APIs take."""

import json
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    convert_to_openai_data_block,
    is_data_content_block,
)

from agent.providers.history import NAME, as_plain_text
from agent.providers.responses import replayable
from agent.text import well_formed

_ATTACHMENTS = ("image_url", "input_audio", "file", "input_image", "input_file")


def for_openai(message: BaseMessage, *, is_responses: bool, is_stored: bool) -> BaseMessage:
    """`is_stored` says that the provider keeps its responses, and can look their items up."""
    if message.name is not None and not NAME.fullmatch(message.name):
        message = message.model_copy(update={"name": None})
    content: Any = message.content
    if isinstance(message, AIMessage):
        if is_responses:
            return replayable(message, is_stored=is_stored)
        return message if isinstance(content, str) else as_plain_text(message)
    if isinstance(content, str):
        content = well_formed(content)
    else:
        attaches = message.type == "human" or (is_responses and message.type == "tool")
        content = [_part(block, attaches, is_responses) for block in content]
        if not attaches or not content:
            content = "\n".join(part["text"] for part in content)
    return (
        message if content is message.content else message.model_copy(update={"content": content})
    )


def _part(block: Any, attaches: bool, is_responses: bool) -> dict[str, Any]:
    if not isinstance(block, dict):
        return _text(str(block))
    if isinstance(block.get("text"), str):
        # A provider's own keys, such as for caching, stay. LangChain's would be refused.
        kept = {key: value for key, value in block.items() if "cache" in key}
        return kept | _text(block["text"])
    kind = block.get("type")
    is_standard = is_data_content_block(block)
    if not (is_standard or kind in _ATTACHMENTS or "source" in block):
        is_foreign_part = attaches and isinstance(block.get(str(kind)), dict) and kind != "json"
        return block if is_foreign_part else _text(json.dumps(block, ensure_ascii=False))
    if attaches and (not is_standard or _converts(block, is_responses)):
        return block
    url = block.get("url")
    link = f" ({url})" if isinstance(url, str) and not url.startswith("data:") else ""
    return _text(f"[An attachment of type {kind}{link} cannot be shown to this model.]")


def _converts(block: dict[str, Any], is_responses: bool) -> bool:
    """LangChain raises on one that does not, and would on every later turn."""
    try:
        convert_to_openai_data_block(block, "responses" if is_responses else "chat/completions")
    except (ValueError, KeyError):
        return False
    return True


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": well_formed(text)}
