"""What a provider's error means for the call: try again, move on, or tell the client."""

import re
import time
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote
from zoneinfo import ZoneInfo

import aiohttp
from msgspec.json import encode

from router.dialects.dialect import EVENT_STREAM
from router.dialects.messages import ERROR_TYPES
from router.dialects.meter import ANY_JSON, lenient
from router.engines.attempt import Attempt
from router.engines.headers import for_client, moment, number
from router.errors import EngineFailure, FailureKind, ProviderReply
from router.types import Offer

_LONGEST_QUOTE = 600
_LONGEST_BRIEF_DELAY = 300
"""Seconds. A longer delay is a quota, whatever it is called."""
_LONGEST_DELAY = 32 * 86400

_OVERFLOW = re.compile(
    r"prompt is too long|context_length_exceeded|maximum context length|maximum model length"
    r"|input token count.{0,40}exceeds|exceeds? (?:the )?(?:available )?context"
    r"|context (?:length|size) (?:of only|exceeded)|greater than the context length",
    re.IGNORECASE,
)
_OUT_OF_FUNDS = re.compile(
    r"enforced_spend_limit_reached|insufficient_quota|billing_hard_limit|credit balance is too low"
    r"|reached your (?:specified )?(?:workspace )?API usage limits|spend(?:ing)? cap"
    r"|credits are depleted"
)
_DAILY_QUOTA = re.compile(r'"quotaId": ?"[^"]*PerDay')
_RETRY_INFO = re.compile(r'"retryDelay": ?"([\d.]+)s"')
_TRY_AGAIN_IN = re.compile(r"try again in (?:(\d+)h)?(?:(\d+)m(?!s))?(?:([\d.]+)(m?s))?")
_KEY_REFUSED = re.compile(
    r"API_KEY_INVALID|API key expired|location is not supported|organization has been disabled"
    r"|not a valid model ID|Model Not Exist|model_not_found"
)
_CLIENT_S_OWN_OBJECT = re.compile(
    r"item with id|previous.(?:response|message)|cachedcontent|\bfiles?\b|conversation|container"
    r"|thread|moderation",
    re.IGNORECASE,
)
_EVENT_STATUSES = {kind: status for status, kind in ERROR_TYPES.items()} | {
    **dict.fromkeys(("rate_limit_exceeded", "insufficient_quota"), 429),
    **dict.fromkeys(("context_length_exceeded", "invalid_prompt", "invalid_image", "invalid_image_url"), 400),
    "server_error": 500,
}


def secrets_of(attempt: Attempt) -> tuple[str, ...]:
    key, login = attempt.offer.engine.api_key, attempt.login
    return tuple(filter(None, (key, login and login.rpartition(" ")[2])))


def scrub(text: str, secrets: Iterable[str | None]) -> str:
    for secret in filter(None, secrets):
        secret = secret.removeprefix("Bearer ")
        for spelling in {secret, quote(secret, safe=""), secret.replace("/", "\\/")}:
            # A placeholder such as "x" must not eat into words.
            edge = r"\b" if len(secret) < 8 else ""
            text = re.sub(f"{edge}{re.escape(spelling)}{edge}", "[key]", text)
    return text


def from_reply(
    offer: Offer,
    status: int,
    headers: Mapping[str, str],
    body: bytes,
    *,
    same_format: bool,
    secrets: Iterable[str | None] = (),
) -> EngineFailure:
    """`same_format` says that the client could read the provider's error as it is."""
    known = tuple(filter(None, (*secrets, offer.engine.api_key)))
    text = scrub(body.decode(errors="replace"), known)
    body, headers = text.encode(), for_client(headers, known)
    problem = _problem(body)
    said = " ".join(scrub(str(problem.get("message") or text), known)[:_LONGEST_QUOTE].split())
    delay = _delay(headers, text)
    kind = _kind(offer, status, text, said, delay)
    message = f"{offer.engine.name} ({offer.bare_model}) answered {status}: {said or 'no reason given'}"
    passes = same_format and bool(problem)
    if kind == "overflow":
        # Agents compact only on one of these two wordings.
        passes = passes and ("prompt is too long" in text or "context_length_exceeded" in text)
        message = said if said.startswith("prompt is too long") else _too_long(offer, said)
        status = 400
    elif kind == "down":
        # Passed on, a refusal of the engine's key would read as a refusal of the client's.
        passes, status = False, 502
        message = f"{message.rstrip('.')}. Check the key, model and api_base of engines.{offer.engine.name}"
    original = ProviderReply(status, headers, body) if passes else None
    if kind == "exhausted":
        # Clients retry a 429, and only a person can add funds.
        status = 402 if _is_out_of_funds(status, text) else 429
    elif status == 529 and not passes:
        status = 503
    return EngineFailure(message, kind, status=status, retry_after=delay, original=original)


def from_event(
    offer: Offer, body: bytes, *, same_format: bool, secrets: Iterable[str | None] = (), event: bytes = b""
) -> EngineFailure:
    """An error that came after HTTP 200. Give its `event` if the client's stream has begun."""
    secrets, problem = tuple(secrets), _problem(body)
    code, kind = problem.get("code"), problem.get("type")
    status = code if type(code) is int and 400 <= code < 600 else None
    status = status or _EVENT_STATUSES.get(str(code)) or _EVENT_STATUSES.get(str(kind)) or 500
    envelope = lenient(body, ANY_JSON)
    if not (isinstance(envelope, dict) and envelope.get("error")):
        body = encode({"error": problem or {"message": "the response failed"}})
    headers = {"content-type": "application/json"}
    failure = from_reply(offer, status, headers, body, same_format=same_format, secrets=secrets)
    if event and same_format:
        text = scrub(event.decode(errors="replace"), (*secrets, offer.engine.api_key))
        failure.original = ProviderReply(status, {"content-type": EVENT_STREAM}, text.encode())
    return failure


def from_exception(
    offer: Offer, error: BaseException, *, secrets: Iterable[str | None] = ()
) -> EngineFailure:
    """Raise it `from None`: aiohttp's errors hold the request's headers."""
    engine = offer.engine
    cause = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    cause = scrub(cause or type(error).__name__, (*secrets, engine.api_key))[:_LONGEST_QUOTE]
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.InvalidURL):
        remedy = "start it" if engine.local else "check the network"
        message = (
            f"{engine.name} cannot be reached ({cause}); {remedy}, or correct engines.{engine.name}.api_base"
        )
        return EngineFailure(message, "down")
    if isinstance(error, TimeoutError):
        remedy = f"raise engines.{engine.name}.timeout if it needs longer"
        return EngineFailure(
            f"{engine.name} was silent for {engine.timeout:g} s; {remedy}", "timeout", status=504
        )
    return EngineFailure(f"the connection to {engine.name} broke ({cause}); try again", "transient")


def _problem(body: bytes) -> dict[str, Any]:
    """The object that holds the error's message, wherever the format keeps it."""
    match lenient(body, ANY_JSON):
        case (
            {"error": dict(problem)}
            | [{"error": dict(problem)}]
            | {"response": {"error": dict(problem)}}
            | {"choices": [{"error": dict(problem)}, *_]}
        ):
            return problem
        case {"error": str(message)} | {"detail": str(message)}:
            return {"message": message}
        case dict(problem) if "message" in problem:
            return problem
    return {}


def _kind(offer: Offer, status: int, text: str, said: str, delay: float | None) -> FailureKind:
    if _is_out_of_funds(status, text):
        return "exhausted"
    if status == 429:
        lasting = _DAILY_QUOTA.search(text) or (delay or 0) > _LONGEST_BRIEF_DELAY
        return "exhausted" if lasting else "transient"
    if _OVERFLOW.search(said) or '"context_length_exceeded"' in text:
        return "overflow"
    if status in (401, 403) and offer.engine.billing == "subscription":
        # The login is this client's alone, and it renews it when it sees the refusal.
        return "client"
    if status < 400 or status in (401, 405, 407, 410) or _KEY_REFUSED.search(text):
        return "down"
    if status in (403, 404):
        is_json = text.lstrip().startswith(("{", "["))
        return "client" if is_json and _CLIENT_S_OWN_OBJECT.search(said) else "down"
    return "transient" if status >= 500 or status in (408, 409) else "client"


def _is_out_of_funds(status: int, text: str) -> bool:
    return status == 402 or (status < 500 and _OUT_OF_FUNDS.search(text) is not None)


def _too_long(offer: Offer, said: str) -> str:
    """Providers name the two sizes in either order."""
    sizes = [int(size) for size in re.findall(r"(?<![\w.-])\d{3,9}\b", said)[:2]]
    maximum = min(sizes) if len(sizes) == 2 else offer.context
    return f"prompt is too long: {max(maximum + 1, *sizes, 0)} tokens > {maximum} maximum"


def _delay(headers: Mapping[str, str], text: str) -> float | None:
    seconds = _stated_delay(headers, text, time.time())
    return None if seconds is None else min(max(seconds, 0), _LONGEST_DELAY)


def _stated_delay(headers: Mapping[str, str], text: str, now: float) -> float | None:
    if _DAILY_QUOTA.search(text):
        # Gemini still shows a delay of seconds, but its day ends at midnight Pacific.
        today = datetime.fromtimestamp(now, ZoneInfo("America/Los_Angeles"))
        return (today + timedelta(days=1)).replace(
            hour=0, minute=0, second=0, microsecond=0
        ).timestamp() - now
    if (milliseconds := number(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    if (seconds := number(headers.get("retry-after"))) is not None:
        return seconds
    if (date := _http_date(headers.get("retry-after"))) is not None:
        return date - now
    if headers.get("anthropic-ratelimit-unified-status") == "rejected" and (
        reset := moment(headers.get("anthropic-ratelimit-unified-reset"))
    ):
        return reset - now
    if headers.get("x-ratelimit-remaining") == "0" and (reset := moment(headers.get("x-ratelimit-reset"))):
        return reset - now
    if match := _RETRY_INFO.search(text):
        return number(match[1])
    if (match := _TRY_AGAIN_IN.search(text)) and any(match.groups()):
        hours, minutes, rest = (number(part) or 0 for part in match.groups()[:3])
        return hours * 3600 + minutes * 60 + rest / (1000 if match[4] == "ms" else 1)
    return None


def _http_date(text: str | None) -> float | None:
    try:
        return parsedate_to_datetime(text or "").timestamp()
    except ValueError, OverflowError:
        return None
