"""What a test tells a provider to do, and what it can see afterwards."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field


@dataclass(frozen=True)
class Tokens:
    """Disjoint classes, except that `reasoning` is a part of `output`."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_long: int = 0
    reasoning: int = 0

    @property
    def written(self):
        return self.cache_write + self.cache_write_long

    @property
    def prompt(self):
        return self.input + self.cache_read + self.written


@dataclass
class Reply:
    """One answer. A chunk is an event that carries content; opening and closing events are not counted."""

    text: str | None = None  # by default a greeting, or a value that fits the request's schema
    _: KW_ONLY
    tool_calls: Sequence[tuple[str, dict | str]] = ()  # a string is the input of a free-form tool
    thinking: str | None = None
    tokens: Tokens | None = None  # by default counted from the prompt and the answer
    usage: dict = field(default_factory=dict)  # laid over the provider's usage object, as it is
    service_tier: str | None = None
    model: str | None = None  # the name in the reply, if not the one asked for
    ignore_cap: bool = False  # as server-side tools do
    chunks: int | Sequence[str] | None = None  # how many pieces of text, or the pieces; default: a word each
    gap: float = 0  # seconds between chunks
    delay: float = 0  # seconds before the headers
    gate: threading.Event | None = None  # no headers until it is set
    break_after: int | None = None  # drop the connection
    error_after: int | None = None  # send an error event
    stall_after: int | None = None  # go silent until the client leaves
    byte_at_a_time: bool = False
    omit_usage: bool = False
    omit_fields: Sequence[str] = ()  # of a Messages reply, as servers that copy the format do
    unstreamed: bool = False  # answer in one JSON body, even if a stream was asked for
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Failure:
    """An error reply, which each provider puts in its own shape."""

    status: int
    message: str = "The request failed."
    _: KW_ONLY
    type: str | None = None
    code: str | None = None
    param: str | None = None
    retry_after: float | None = None  # a header, or Gemini's RetryInfo
    quota_id: str | None = None
    body: dict | bytes | None = None  # sent instead of the provider's shape
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0
    gate: threading.Event | None = None

    @classmethod
    def overloaded(cls):
        """Transient: 529 from Anthropic, 503 from the others."""
        return cls(529, "Overloaded")

    @classmethod
    def server_error(cls):
        return cls(500, "Internal server error")

    @classmethod
    def rate_limited(cls, retry_after=1):
        quota = "GenerateRequestsPerMinutePerProjectPerModel-FreeTier"
        message = "Rate limit reached. Please try again later."
        return cls(429, message, code="rate_limit_exceeded", retry_after=retry_after, quota_id=quota)

    @classmethod
    def spend_limit(cls):
        """Anthropic's 429 that waiting does not cure."""
        return cls(429, "You have reached your API usage limits.", code="enforced_spend_limit_reached")

    @classmethod
    def insufficient_quota(cls):
        """OpenAI's 429 that waiting does not cure."""
        message = "You exceeded your current quota, please check your plan and billing details."
        return cls(429, message, type="insufficient_quota", code="insufficient_quota")

    @classmethod
    def daily_quota(cls, retry_after=30):
        """Gemini's 429 that lasts until midnight, whatever delay it shows."""
        quota = "GenerateRequestsPerDayPerProjectPerModel-FreeTier"
        return cls(429, "You exceeded your current quota.", retry_after=retry_after, quota_id=quota)

    @classmethod
    def leaking(cls, key, status=500):
        """An error that quotes a URL with the key in it."""
        return cls(status, f"Error fetching https://provider.invalid/v1/models?key={key}")

    @classmethod
    def disconnect(cls):
        """The connection closes with no reply at all."""
        return cls(0)


class Refusal(Exception):
    """Raised by a provider's own checks."""

    def __init__(self, message, status=400, **details):
        super().__init__(message)
        self.failure = Failure(status, message, **details)


@dataclass
class Request:
    """A request as the provider saw it. From `model` on, fields mean the same in every format."""

    method: str
    path: str
    query: Mapping[str, str] = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)  # any letter case
    raw: bytes = field(repr=False)
    body: dict = field(default_factory=dict, repr=False)
    status: int | None = None
    error: str | None = None  # why it was refused
    model: str | None = None
    stream: bool = False
    max_tokens: int | None = None
    text: str = field(default="", repr=False)  # instructions and messages, without tool results
    tool_names: list[str] = field(default_factory=list, repr=False)
    tool_results: list[str] = field(default_factory=list, repr=False)
    schema: dict | None = field(default=None, repr=False)  # of the structured output asked for
