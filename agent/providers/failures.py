"""What a provider's failure means: wait, change the request, or give up in plain words."""

import json
import re
import time
from email.utils import mktime_tz, parsedate_tz

import httpx2
import openai
from langchain_core.exceptions import ContextOverflowError, IncompleteStreamError

from agent.errors import ContextTooLong, ModelError
from agent.providers.withholding import Part
from agent.text import shortened, well_formed

_QUOTED_CHARS = 400
# Providers agree on no codes, so their words are all there is to go by.
_TOO_LONG = (
    r"context.(length|window|size)|maximum (context|model length)|(prompt|input) is too long"
    r"|too many (input )?tokens|range of input length|model token limit|request too large"
)
_PASSING_CODES = r"408|409|429|5\d\d|rate_limit_error|server_error|.*overloaded.*"
_EMPTY_STREAM = r"No generations found in stream|stream finished without producing a message"
_NO_CREDIT = r"insufficient.(quota|balance)|exceeded_current_quota|arrearage"
_REFUSED_PARTS = {
    Part.CONTENT: r"content exists risk|data_?inspection_?failed|content.filter|content.policy"
    r"|inappropriate content|invalid_prompt|considered high risk",
    Part.REASONING: r"encrypted.content|item with id|of type .reasoning.|.reasoning. item",
    Part.ATTACHMENTS: r"image|multi-?modal|\bvision|audio|video|\bfile",
}
# What a request can do without, and the words of a server that refuses it.
_REFUSED_OPTIONS = {
    "parallel_tool_calls": r"parallel.tool.calls",
    "stream_options": r"stream_options|include_usage",
    "strict": r"invalid schema|\bstrict\b|invalid_function_parameters",
    "include": r"encrypted content is not supported|.param.: .include",
    "reasoning_content": r"^(?!.*(must be passed|missing)).*reasoning_content",
    "repeated_roles": r"roles must alternate|successive user or assistant",
    "previous_response_id": r"previous.response|no tool (call|output) found",
}


class BrokenReply(Exception):
    """The provider answered with success, and a label that says otherwise."""

    def __init__(self, message: str, *, is_retryable: bool = False) -> None:
        super().__init__(message)
        self.is_retryable = is_retryable


def _body_of(error: Exception) -> object:
    if isinstance(error, openai.APIError):
        return error.body
    # An error in a 200, from a gateway or a failed response, is the argument of a `ValueError`.
    bodies = (dict(given) for given in error.args if isinstance(given, dict | openai.BaseModel))
    return next(bodies, None)


class Failure:
    def __init__(self, error: Exception) -> None:
        self._error = error
        self.status = error.status_code if isinstance(error, openai.APIStatusError) else None
        self._body = _body_of(error)
        self._words = json.dumps(self._body, default=str) if self._body else str(error)
        # Within a stream or a 200, the status is in the error's code, if anywhere.
        fields = self._body if isinstance(self._body, dict) else {}
        given = getattr(error, "code", None) or fields.get("code") or fields.get("type")
        self._code = str(self.status or given)
        self._is_connection = isinstance(
            error, openai.APIConnectionError | httpx2.TransportError | TimeoutError
        )

    def _says(self, pattern: str) -> bool:
        is_about_the_request = self.status not in (401, 403) and not self._is_connection
        return is_about_the_request and bool(re.search(pattern, self._words[:4000], re.I))

    @property
    def is_too_long(self) -> bool:
        is_labelled = isinstance(self._error, ContextOverflowError) or self.status == 413
        # "Too many tokens" a minute is a rate limit, unless this request alone is over it.
        return is_labelled or self._says("request too large" if self._code == "429" else _TOO_LONG)

    @property
    def is_unfinished_stream(self) -> bool:
        """It ended in good order, but early: by a proxy's doing, or as this server's always do."""
        is_empty = bool(re.search(_EMPTY_STREAM, self._words))
        return is_empty or isinstance(self._error, IncompleteStreamError)

    @property
    def is_transient(self) -> bool:
        if self.is_too_long or self._says(_NO_CREDIT):
            return False
        is_garbled = isinstance(self._error, json.JSONDecodeError)
        return (
            self._is_connection
            or is_garbled
            or self.is_unfinished_stream
            or bool(re.fullmatch(_PASSING_CODES, self._code))
            or (not self.status and self._says("rate_limit_exceeded"))  # all that LangChain keeps
            or getattr(self._error, "is_retryable", False)
        )

    def refused_option(self, sent: set[str]) -> str | None:
        refusals = () if self.status == 429 else _REFUSED_OPTIONS.items()
        return next((name for name, words in refusals if name in sent and self._says(words)), None)

    @property
    def refused_part(self) -> Part | None:
        # A passing fault must not cost a thread its images, but llama.cpp refuses them with a 500.
        if self.is_too_long or (self.is_transient and not self._says("not supported")):
            return None
        return next((part for part, words in _REFUSED_PARTS.items() if self._says(words)), None)

    @property
    def retry_after(self) -> float:
        """The seconds that the provider asks us to wait, or 0."""
        if not isinstance(self._error, openai.APIStatusError):
            return 0
        headers = self._error.response.headers
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
                return float(headers[name]) * unit
        date = parsedate_tz(headers.get("retry-after"))
        return max(mktime_tz(date) - time.time(), 0) if date else 0

    def as_error(self, model: str, host: str, secrets: list[str]) -> ModelError:
        if self._is_connection:  # its text may quote a header
            cause = type(self._error.__cause__ or self._error).__name__
            return ModelError(f"The connection to {host} failed ({cause}).")
        said = self._body.get("message") if isinstance(self._body, dict) else self._body
        said = str(said or self._words)
        for secret in secrets:
            said = said.replace(secret, "[secret]")
        said = re.sub(r"\bsk-[\w*.-]{6,}", "[secret]", said)
        said = shortened(well_formed(" ".join(said.split())), _QUOTED_CHARS)
        error_class = ContextTooLong if self.is_too_long else ModelError
        return error_class(f"{self._meaning(model, host)} The cause given: {said!r}")

    def _meaning(self, model: str, host: str) -> str:
        if self.is_too_long:
            return f"The conversation is too long for {model}."
        if self.status == 401:
            return f"{host} refused the API key. Check OPENAI_API_KEY, or the model's api_key."
        if self.status == 403:
            return f"{host} does not let this API key use {model}."
        if self.status == 402 or self._says(_NO_CREDIT):
            return f"The account at {host} has no credit left."
        if self.status == 404 or self._says(r"model.not.(found|exist)|invalid model"):
            return f"{host} has no model named {model!r}, or the base URL's path is wrong."
        if self.refused_part is Part.CONTENT:
            return f"The content filter of {host} refused the conversation."
        if self.status == 429:
            wait = f", and asks for a wait of {self.retry_after:.0f} s" if self.retry_after else ""
            return f"{host} is limiting the rate of requests{wait}."
        if self.status:
            return f"{host} answered with HTTP {self.status}."
        return f"{host} sent no usable reply."
