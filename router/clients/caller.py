"""A caller's labels and terms, from the request's headers."""

import re
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from typing import Any
from urllib.parse import unquote

from router.budget.windows import parse_duration
from router.clients.agents import agent_of, is_side_call, login_of, lowered, session_of, sub_agent_of
from router.errors import BadRequest
from router.pricing.money import parse_usd
from router.types import MODES, TASK_TYPES, Caller, Labels, Micros, Request

LONGEST_LABEL = 200
_FLAGS = {
    **dict.fromkeys(("true", "1", "yes", "on"), True),
    **dict.fromkeys(("false", "0", "no", "off"), False),
}


def read_caller(headers: Mapping[str, str], request: Request | None) -> Caller:
    """The key's name, and the engines that it may use, are left for the server to fill in."""
    headers = lowered(headers)
    given, agent = _own_headers(headers), agent_of(headers)
    return Caller(
        labels=Labels(
            session=given.get("session") or _own_label(session_of(headers)),
            wave=given.get("wave"),
            project=given.get("project"),
            agent=given.get("agent") or _own_label(sub_agent_of(headers)),
        ),
        task=given.get("task"),
        mode=given.get("mode", "quality_first"),
        session_budget=given.get("budget"),
        then_free=given.get("then") == "free",
        wait=given.get("wait", 0),
        private=given.get("private", False),
        local=given.get("local", False),
        confirmed=given.get("confirm", False),
        side_call=agent is not None and request is not None and is_side_call(agent, headers, request),
        agent_client=agent is not None,
        login=login_of(agent, headers) if request is None or request.format == "messages" else None,
    )


def _own_headers(headers: Mapping[str, str]) -> dict[str, Any]:
    """The values of the `x-route-` headers, by the rest of their names."""
    values = {}
    for header, text in headers.items():
        if not header.startswith(("x-route-", "x_route_")) or not text.strip():
            continue
        name = header[8:40]
        if name in _PARSERS and header[1] == "-":
            try:
                values[name] = _PARSERS[name](text.strip())
            except ValueError as error:
                raise BadRequest(f"the header {header}: {error}") from None
        elif name != "key" and (close := get_close_matches(name, _PARSERS, 1, 0.75)):
            # A cap or a privacy mark that was ignored would be found out too late.
            raise BadRequest(f"there is no header {header[:40]}; did you mean x-route-{close[0]}?")
    return values


def _label(text: str) -> str:
    label = unquote(text, errors="surrogateescape").strip()
    if len(label) > LONGEST_LABEL or not label.isprintable():
        raise ValueError(f"a label is at most {LONGEST_LABEL} printable characters, percent-encoded as UTF-8")
    return label


def _own_label(text: str | None) -> str | None:
    """The user cannot change what their client sends, so it is tidied and never refused."""
    if text and not text.isprintable():
        text = "".join(filter(str.isprintable, text))
    return text[:LONGEST_LABEL] if text else None


def _one_of[Word: str](words: Sequence[Word], text: str, **synonyms: Word) -> Word:
    typed = re.sub(r"[- ]+", "_", text.lower())
    for word in words:
        if word == synonyms.get(typed, typed):
            return word
    raise ValueError(f"{text[:64]!r} is not one of {', '.join(words)}")


def _flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise ValueError(f"{text[:64]!r} is neither true nor false")
    return _FLAGS[text.lower()]


def _wait(text: str) -> Micros:
    return 0 if text == "0" else parse_duration(text)


_PARSERS: Mapping[str, Callable[[str], object]] = {
    **dict.fromkeys(("session", "wave", "project", "agent"), _label),
    **dict.fromkeys(("private", "local", "confirm"), _flag),
    "task": partial(_one_of, TASK_TYPES),
    "mode": partial(_one_of, MODES, auto="quality_first"),
    "then": partial(_one_of, ("free", "pause")),
    "budget": parse_usd,
    "wait": _wait,
}
