"""Which headers cross the relay, in each direction. Unknown ones do, unless they look like credentials."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal
from urllib.parse import parse_qsl, urlencode

from router.types import SECOND, PlanWindow, Request

_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "x-route-key")
_CREDENTIAL = r"(?!anthropic-(?:beta|ratelimit)|x-ratelimit).*(?:key|token|secret|auth|cookie|passw|jwt).*"
_ONE_HOP = r"connection|keep-alive|te|trailer|transfer-encoding|upgrade|via|proxy-.*|x-route-.*"
_KEPT_FROM_PROVIDER = re.compile(
    rf"{_ONE_HOP}|{_CREDENTIAL}|host|expect|accept|accept-encoding|content-.*|origin|referer|sec-.*|forwarded"
    r"|x-forwarded-.*|x-real-ip|cf-.*|x-http-method.*"
    # These choose who pays, and belong with the client's key rather than the engine's.
    r"|openai-organization|openai-project|x-goog-user-project|anthropic-workspace-id"
)
_KEPT_FROM_CLIENT = re.compile(
    rf"{_ONE_HOP}|{_CREDENTIAL}|content-length|content-encoding|date|server|location|alt-svc"
    r"|strict-transport-security|access-control-.*"
)
_SHORTEST_KEY = 8
_PLAN_WINDOWS: tuple[Literal["5h", "7d"], ...] = ("5h", "7d")


def for_provider(request: Request) -> dict[str, str]:
    keys = _client_keys(request)
    passed: dict[str, str] = {}
    for given, value in request.headers.items():
        name = _passing(_KEPT_FROM_PROVIDER, given)
        if name and value.isascii() and value.isprintable():
            passed[name] = f"{passed[name]},{value}" if name in passed else value
    everything = "".join(passed.values())
    for key in keys:
        if key in everything:
            passed = {name: value for name, value in passed.items() if key not in value}
    return passed


def query_for_provider(request: Request) -> str:
    keys = _client_keys(request)
    return urlencode(
        [
            (name, value)
            for name, value in parse_qsl(request.query, keep_blank_values=True)
            if not re.fullmatch(rf"\$?(?:alt|fields)|{_CREDENTIAL}", name.lower()) and value not in keys
        ]
    )


def for_client(headers: Mapping[str, str], secrets: tuple[str, ...]) -> dict[str, str]:
    """With names in lower case."""
    passed = {
        name: value
        for given, value in headers.items()
        if (name := _passing(_KEPT_FROM_CLIENT, given)) and value.isascii()
    }
    everything = "".join(passed.values())
    for secret in secrets:
        if len(secret) >= _SHORTEST_KEY and secret in everything:
            passed = {name: value for name, value in passed.items() if secret not in value}
    return passed


def plan_windows(headers: Mapping[str, str]) -> tuple[PlanWindow, ...]:
    """How full a subscription's limits are."""
    windows = []
    for name in _PLAN_WINDOWS:
        used = number(headers.get(f"anthropic-ratelimit-unified-{name}-utilization"))
        resets_at = moment(headers.get(f"anthropic-ratelimit-unified-{name}-reset"))
        if used is not None and resets_at is not None:
            windows.append(PlanWindow(name, round(used * 100, 6), round(resets_at * SECOND)))
    return tuple(windows)


def number(text: str | None) -> float | None:
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value if math.isfinite(value) and 0 <= value < 1e14 else None


def moment(text: str | None) -> float | None:
    """Seconds since the epoch, from seconds, milliseconds or an ISO date."""
    if (value := number(text)) is not None:
        return value / 1000 if value > 1e11 else value
    try:
        date = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


@lru_cache(1024)
def _passing(kept_back: re.Pattern[str], name: str) -> str | None:
    name = name.lower()
    return None if kept_back.fullmatch(name) else name


def _client_keys(request: Request) -> list[str]:
    values = filter(None, map(request.headers.get, _KEY_HEADERS))
    return [key for value in values if len(key := value.rpartition(" ")[2]) >= _SHORTEST_KEY]
