"""Reading the fields of a request, from its query, its form or its JSON."""

from collections.abc import Mapping
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from agent.errors import InvalidInput

M = TypeVar("M", bound=BaseModel)
Position = Annotated[int, Field(ge=0, lt=2**31)]
MAX_BODY_BYTES = 1_000_000


async def read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The body is larger than {MAX_BODY_BYTES:,} bytes.")
    return bytes(body)


def read_fields(shape: type[M], given: Mapping[str, str] | bytes) -> M:
    """Bytes are read as JSON."""
    try:
        if isinstance(given, bytes):
            return shape.model_validate_json(given)
        return shape.model_validate({name: text for name, text in given.items() if text})
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc'])) or 'body'}: {e['msg']}" for e in error.errors())
        raise InvalidInput("; ".join(faults)) from None
