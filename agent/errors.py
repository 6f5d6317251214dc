"""Every error that turnkeep raises on purpose.

    TurnkeepError
    ├── ConfigurationError        the developer must change something
    │   └── DatabaseTooNew
    ├── InvalidInput              the request was refused and nothing was stored
    │   ├── NotFound
    │   ├── NotAllowed
    │   ├── MessageConflict
    │   └── StaleDecision
    ├── RunError                  the request was sound; it may work later
    │   ├── ThreadBusy
    │   │   └── ApprovalPending
    │   ├── RateLimited
    │   ├── TurnLost
    │   ├── TurnTimeout
    │   ├── StorageError
    │   └── ModelError
    │       └── ContextTooLong
    └── OutcomeUnknown            raised by a tool, never to a caller

The LangGraph server shows clients the text of a `ValueError` or `RuntimeError` only, hence the
second bases.
"""

from collections.abc import Mapping, Sequence
from typing import Any


class TurnkeepError(Exception):
    """The base of all our errors."""


class ConfigurationError(TurnkeepError, ValueError):
    """A setting, a tool or the way the agent is called is wrong."""


class DatabaseTooNew(ConfigurationError):
    """A later release has migrated this database."""


class InvalidInput(TurnkeepError, ValueError):
    """The request was refused and nothing was stored."""


class NotFound(InvalidInput):
    """No such thread, call, checkpoint or document."""


class NotAllowed(InvalidInput):
    """The thread or the decision is somebody else's."""


class MessageConflict(InvalidInput):
    """A message id was sent again with other content."""


class StaleDecision(InvalidInput):
    """A decision does not fit what the thread is waiting for."""


class RunError(TurnkeepError, RuntimeError):
    """The request was sound, and may work later."""


class ThreadBusy(RunError):
    """Another turn holds the thread. The new message was not stored."""


class ApprovalPending(ThreadBusy):
    """The thread waits for a person. `pending` describes each waiting call."""

    def __init__(self, message: str, pending: Sequence[Mapping[str, Any]] = ()) -> None:
        super().__init__(message)
        self.pending = pending


class RateLimited(RunError):
    """Too many runs. Nothing was stored; `retry_after` is in seconds."""

    def __init__(self, message: str, retry_after: int = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class TurnLost(RunError):
    """The turn was taken over, cancelled, rolled back or erased while this run held it."""


class TurnTimeout(RunError):
    """The run passed `turn_timeout_seconds`. Resuming carries on from where it stopped."""


class StorageError(RunError):
    """The database cannot be reached, read or written."""


class ModelError(RunError):
    """The model gave no usable reply. The turn is kept, and can be resumed."""


class ContextTooLong(ModelError):
    """The provider refused the request for its size."""


class OutcomeUnknown(TurnkeepError):
    """Raise this from a tool that cannot tell whether its effect happened."""
