"""A ledger entry, and the results that the ledger gives in a tool's place."""

import json
import time
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import ToolMessage

from agent.journal.vocabulary import OPEN_STATUSES, Effect, Status


@dataclass(frozen=True, slots=True)
class Call:
    key: str
    """Ours, and unique; providers reuse their ids."""
    call_id: str
    tool: str
    effect: Effect
    arguments: dict[str, Any]
    arguments_hash: str
    status: Status = Status.PENDING
    attempts: int = 0
    started_at: float | None = None
    finished_at: float | None = None
    decided_by: str | None = None
    result: ToolMessage | None = None

    reply_seq: int = 0
    """Where the assistant message that asked for the call stands."""
    approver: str | None = None
    expires_at: float | None = None
    approved: bool = False
    edited: bool = False
    repeats: str | None = None
    """The earlier call that this one was found to repeat."""
    inherited_key: str | None = None
    question: dict[str, Any] | None = None
    """What the tool passed to `interrupt()`, while that is unanswered."""
    answers: tuple[Any, ...] = ()
    may_run_elsewhere: bool = False
    """Open when its thread was copied: the original may yet run it."""

    seq: int = field(default=0, compare=False)
    """Where this version of the entry stands."""

    @property
    def idempotency_key(self) -> str:
        return self.inherited_key or self.key

    @property
    def is_open(self) -> bool:
        return self.status in OPEN_STATUSES

    @property
    def has_expired(self) -> bool:
        return self.status is Status.AWAITING_APPROVAL and time.time() > (self.expires_at or 0)

    @property
    def may_have_acted(self) -> bool:
        acted = self.status in (Status.DONE, Status.IN_DOUBT) or self.may_run_elsewhere
        return acted and self.effect is not Effect.READ

    @property
    def arguments_json(self) -> str:
        return json.dumps(self.arguments, ensure_ascii=False, default=str)

    def started(self) -> "Call":
        started_at = self.started_at or time.time()
        return replace(
            self, status=Status.RUNNING, attempts=self.attempts + 1, started_at=started_at
        )

    def unstarted(self) -> "Call":
        """Take back a start that was recorded but that the tool never saw."""
        started_at = self.started_at if self.attempts > 1 else None
        return replace(
            self, status=Status.PENDING, attempts=self.attempts - 1, started_at=started_at
        )

    def ended(self, status: Status, content: Any, artifact: Any = None) -> "Call":
        result = ToolMessage(
            content,
            id=self.key,
            tool_call_id=self.call_id,
            name=self.tool or None,
            artifact=artifact,
            status="success" if status is Status.DONE else "error",
        )
        return replace(self, status=status, result=result, question=None, finished_at=time.time())

    def in_doubt(self, cause: str) -> "Call":
        advice = (
            "Calling it again with the same arguments is safe."
            if self.effect is Effect.IDEMPOTENT
            else "Do not call it again. Tell the user that a person will check it."
        )
        text = f"The outcome is unknown: {cause}. It may or may not have taken effect. {advice}"
        return self.ended(Status.IN_DOUBT, text)

    def closed(self, cause: str) -> "Call":
        """End an open call truthfully, without running anything."""
        if self.effect is not Effect.READ and (self.status is Status.RUNNING or self.attempts):
            return self.in_doubt(f"it had started when {cause}")
        return self.ended(Status.CANCELLED, f"Cancelled: {cause} before this call finished.")
