"""Every failure that a user can see. A message names the cause and what to do next."""

from collections.abc import Mapping
from typing import Literal, NamedTuple


class RouterError(Exception):
    status = 500
    code = "router_error"
    exit_status = 1

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class SettingsError(RouterError):
    code = "invalid_settings"
    exit_status = 2


class BadRequest(RouterError):
    status = 400
    code = "invalid_request"
    exit_status = 2


class PromptTooLong(BadRequest):
    code = "context_length_exceeded"

    def __init__(self, tokens: int, maximum: int) -> None:
        # Agents match this wording, and compact their history when they see it.
        super().__init__(f"prompt is too long: {tokens} tokens > {maximum} maximum")


class TooLarge(BadRequest):
    status = 413
    code = "request_too_large"


class NotFound(BadRequest):
    status = 404
    code = "not_found"


class Unauthorized(RouterError):
    status = 401
    code = "invalid_api_key"


class Forbidden(RouterError):
    status = 403
    code = "forbidden"


class BudgetRefusal(RouterError):
    status = 402
    code = "budget_exceeded"
    exit_status = 3


class ConfirmationNeeded(BudgetRefusal):
    """A paid engine could serve, if the caller confirmed it."""


class Busy(RouterError):
    status = 429
    code = "rate_limit_exceeded"


class NoEngine(RouterError):
    status = 503
    code = "no_engine"


class LedgerError(RouterError):
    status = 503
    code = "ledger_unavailable"


FailureKind = Literal[
    "transient",  # worth one more try: overloaded, rate limited, a dropped connection
    "down",  # nothing is listening, or the key or model is refused
    "exhausted",  # a quota or a provider's own spend limit is used up
    "timeout",  # the request went out, and then nothing came
    "overflow",  # the prompt is longer than this engine takes
    "client",  # the request itself is at fault
    "unfit",  # this engine cannot be sent the request, though another may: nothing left, and nothing is owed
]


class ProviderReply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class EngineFailure(RouterError):
    """An engine did not answer. Neither the message nor `original` holds a key."""

    code = "engine_failure"

    def __init__(
        self,
        message: str,
        kind: FailureKind,
        *,
        status: int = 502,
        retry_after: float | None = None,
        original: ProviderReply | None = None,
    ) -> None:
        super().__init__(message, retry_after=retry_after)
        self.kind = kind
        self.status = status
        self.original = original
        """The provider's own error, when it is in the client's format and can be passed on untouched."""
