"""The Responses endpoint, with a reasoning model behind it."""

import uuid
from itertools import pairwise

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from tests.support.mock_provider.chat import parsed_call
from tests.support.mock_provider.replies import pieces, require, tokens
from tests.support.mock_provider.tool_rules import check_functions, check_name

_PARTS = {"assistant": {"output_text", "refusal"}}
_INPUT_PARTS = {"input_text", "input_image", "input_file"}


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _text(content):
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


class Responses:
    def __init__(self):
        self.stored = {}
        """By a response's id, the items up to its end. Clear it, and the provider has forgotten."""
        self.secret = uuid.uuid4().hex
        """Change it, and earlier encrypted reasoning can no longer be read."""
        self._reasoning_of = {}
        self._successor_of = {}

    def _items(self, body):
        previous = body.get("previous_response_id")
        require(
            previous is None or previous in self.stored,
            f"Previous response with id '{previous}' not found.",
            code="previous_response_not_found",
            param="previous_response_id",
        )
        return [*self.stored.get(previous, []), *body["input"]]

    def check(self, body):
        check_functions([tool for tool in body.get("tools", []) if tool["type"] == "function"])
        require("include_usage" not in body.get("stream_options", {}), "Unknown parameter.")
        items = self._items(body)
        require(items, "One of 'input' or 'previous_response_id' must be provided.")
        self._check_pairs(items)
        ids = [item["id"] for item in items if "id" in item]
        require(len(set(ids)) == len(ids), "Duplicate item found.")
        for item, successor in pairwise([*body["input"], {}]):
            require("index" not in item, "Unknown parameter: 'index'.")
            if item["type"] == "reasoning":
                self._check_reasoning(item, successor, body)
            elif item.get("id") in self._reasoning_of:
                require(
                    self._reasoning_of[item["id"]] in ids,
                    f"Item '{item['id']}' was provided without its required 'reasoning' item.",
                )
            if isinstance(item.get("content"), list) and item["type"] == "message":
                allowed = _PARTS.get(item["role"], _INPUT_PARTS)
                require({part["type"] for part in item["content"]} <= allowed, "Invalid part.")

    def _check_pairs(self, items):
        unanswered = []
        for item in items:
            call_id = item.get("call_id")
            if item["type"] == "function_call":
                require(0 < len(call_id or "") <= 64, "Invalid 'call_id': 1 to 64 characters.")
                check_name(item["name"])
                unanswered.append(call_id)
            elif item["type"] == "function_call_output":
                require(call_id in unanswered, f"No tool call found for output {call_id}.")
                unanswered.remove(call_id)
        require(not unanswered, f"No tool output found for function call {unanswered}.")

    def _check_reasoning(self, item, successor, body):
        require("summary" in item, "Missing required parameter: 'summary'.")
        if sealed := item.get("encrypted_content"):
            require(
                sealed == self.secret + item["id"],
                f"The encrypted content for item {item['id']} could not be verified.",
                code="invalid_encrypted_content",
            )
        else:
            is_held = any(i.get("id") == item["id"] for some in self.stored.values() for i in some)
            require(body.get("store", True) and is_held, f"Item with id '{item['id']}' not found.")
        # A message may go without its id, where nothing is stored.
        expected = self._successor_of.get(item["id"])
        require(
            successor.get("id") == expected
            or (sealed and successor.get("role") == "assistant" and "id" not in successor),
            f"Item '{item['id']}' of type 'reasoning' was provided without its required "
            "following item.",
        )

    def messages_in(self, body):
        messages = [SystemMessage(body["instructions"])] if "instructions" in body else []
        for item in self._items(body):
            if item["type"] == "function_call":
                if not isinstance(messages[-1], AIMessage):
                    messages.append(AIMessage(""))
                call = parsed_call(item["call_id"], item["name"], item["arguments"])
                messages[-1].tool_calls.append(call)
            elif item["type"] == "function_call_output":
                messages.append(ToolMessage(_text(item["output"]), tool_call_id=item["call_id"]))
            elif item["type"] == "message":
                kinds = {"user": HumanMessage, "assistant": AIMessage}
                messages.append(kinds.get(item["role"], SystemMessage)(_text(item["content"])))
        return messages

    def _output(self, body, reply):
        reasoning = {"type": "reasoning", "id": _new_id("rs"), "summary": []}
        if "reasoning.encrypted_content" in body.get("include", []):
            reasoning["encrypted_content"] = self.secret + reasoning["id"]
        items = []
        if reply.text:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            message = {"type": "message", "id": _new_id("msg"), "role": "assistant"}
            items.append(message | {"content": content, "status": "completed"})
        for call_id, name, arguments in reply.calls:
            call = {"type": "function_call", "id": _new_id("fc"), "call_id": call_id}
            items.append(call | {"name": name, "arguments": arguments, "status": "completed"})
        self._reasoning_of |= {item["id"]: reasoning["id"] for item in items}
        self._successor_of[reasoning["id"]] = items[0]["id"] if items else "nothing"
        return [reasoning, *items]

    def whole(self, body, reply):
        response = {"id": _new_id("resp"), "object": "response", "created_at": 1}
        response |= {"model": body["model"], "status": "completed"}
        response["output"] = self._output(body, reply)
        if reply.finish in ("length", "content_filter"):
            reason = reply.finish.replace("length", "max_output_tokens")
            response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        if reply.usage:
            read, written = tokens(self._items(body)), tokens([reply.text, reply.calls])
            usage = {"input_tokens": read, "output_tokens": written}
            response["usage"] = usage | {"total_tokens": read + written}
        if body.get("store", True):
            self.stored[response["id"]] = [*self._items(body), *response["output"]]
        return response

    def events(self, body, reply):
        response = self.whole(body, reply)
        begun = response | {"status": "in_progress", "output": [], "usage": None}
        yield {"type": "response.created", "response": begun}
        for index, item in enumerate(response["output"]):
            empty = {key: type(item[key])() for key in ("content", "arguments") if key in item}
            at = {"output_index": index, "item_id": item["id"], "content_index": 0}
            yield {"type": "response.output_item.added", "item": item | empty, **at}
            if item["type"] == "message":
                for piece in pieces(reply.text):
                    yield {"type": "response.output_text.delta", "delta": piece, **at}
                yield {"type": "response.output_text.done", "text": reply.text, **at}
            for piece in pieces(item.get("arguments", "")):
                yield {"type": "response.function_call_arguments.delta", "delta": piece, **at}
            yield {"type": "response.output_item.done", "item": item, **at}
        yield {"type": f"response.{response['status']}", "response": response}
