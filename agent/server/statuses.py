"""Our errors as HTTP answers."""

from collections.abc import Iterator
from contextlib import contextmanager

from starlette.exceptions import HTTPException

from agent import errors
from agent.errors import RateLimited
from agent.text import well_formed

_STATUSES = {
    errors.NotAllowed: 403,
    errors.NotFound: 404,
    errors.MessageConflict: 409,
    errors.StaleDecision: 409,
    errors.ThreadBusy: 409,
    errors.InvalidInput: 422,
    RateLimited: 429,
    errors.RunError: 503,
    errors.TurnkeepError: 500,
}


def status_of(kind: type) -> int:
    return next((_STATUSES[base] for base in kind.__mro__ if base in _STATUSES), 500)


@contextmanager
def errors_as_http() -> Iterator[None]:
    try:
        yield
    except errors.TurnkeepError as error:
        retry = {"Retry-After": str(error.retry_after)} if isinstance(error, RateLimited) else None
        raise HTTPException(status_of(type(error)), well_formed(str(error)), retry) from None
