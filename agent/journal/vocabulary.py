"""The words that the journal stores. Free of heavy imports, so that listings start fast."""

from enum import StrEnum


class Phase(StrEnum):
    IDLE = "idle"
    RUNNING = "running"  # a run claimed the turn; its lease says whether it is still alive
    WAITING = "waiting"  # for a person
    ABANDONED = "abandoned"  # the turn is open and nobody holds it


class Kind(StrEnum):
    USER = "user"
    ASSISTANT = "assistant"
    SYSTEM = "system"
    TOOL = "tool"  # a result in imported history, which has no ledger entry
    CALL = "call"  # a ledger entry as it now stands
    RESULT = "result"  # the same, as it ends: the model sees this record's message
    MARK = "mark"  # only a change of phase
    SUMMARY = "summary"
    BRANCH = "branch"


MESSAGE_KINDS = (Kind.USER, Kind.ASSISTANT, Kind.SYSTEM, Kind.TOOL)


class Effect(StrEnum):
    READ = "read"
    IDEMPOTENT = "idempotent"
    ONCE = "once"


class Status(StrEnum):
    PENDING = "pending"
    AWAITING_APPROVAL = "awaiting_approval"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    IN_DOUBT = "in_doubt"
    REJECTED = "rejected"
    CANCELLED = "cancelled"


OPEN_STATUSES = (Status.PENDING, Status.AWAITING_APPROVAL, Status.RUNNING)
