"""Assistant messages made fit for the journal: a model's reply, or a client's own history."""

import uuid
from collections import defaultdict, deque
from collections.abc import Sequence

from langchain_core.messages import BaseMessage, ToolMessage

from agent.errors import InvalidInput, ModelError
from agent.journal.messages import calls_of, fit_to_store
from agent.journal.state import ThreadState


def fit_reply(reply: BaseMessage, state: ThreadState) -> BaseMessage:
    """Our copy of a reply, with an id that is new to the window and an id for each call."""
    is_new = reply.id and all(stored.message.id != reply.id for stored in state.window)
    try:
        kept = fit_to_store(reply, str(reply.id if is_new else uuid.uuid4()))
    except InvalidInput as error:
        raise ModelError(f"The model's reply cannot be stored. {error}") from None
    _give_call_ids(kept)
    return kept


def _give_call_ids(message: BaseMessage) -> None:
    """A provider's id is kept, unless it cannot tell this reply's calls apart."""
    used = set()
    for call in calls_of(message):
        if not call["id"] or call["id"] in used:
            call["id"] = f"call_{uuid.uuid4().hex[:24]}"
        used.add(call["id"])


def mended(history: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Imported history with exactly one result right after each call. No such call is run."""
    whole: list[BaseMessage] = []
    for position, message in enumerate(history):
        if isinstance(message, ToolMessage):
            continue
        whole.append(message)
        if not (calls := calls_of(message)):
            continue
        results: defaultdict[str | None, deque[ToolMessage]] = defaultdict(deque)
        for index in range(position + 1, len(history)):
            if not isinstance(result := history[index], ToolMessage):
                break
            results[result.tool_call_id].append(result)
        given_ids = [call["id"] for call in calls]
        _give_call_ids(message)
        for call, given_id in zip(calls, given_ids, strict=True):
            found = results[given_id].popleft() if results[given_id] else _no_result()
            whole.append(found.model_copy(update={"tool_call_id": call["id"]}))
    return whole


def _no_result() -> ToolMessage:
    text = "The outcome is unknown: this call came from imported history, without its result."
    return ToolMessage(text, tool_call_id="", id=str(uuid.uuid4()), status="error")
