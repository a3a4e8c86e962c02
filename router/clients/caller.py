"""A caller's labels and terms, from the request's headers."""

import re
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import TypeVar
from urllib.parse import unquote

from router.budget.windows import parse_duration
from router.clients.agents import agent_of, is_side_call, login_of, lowered, session_of, sub_agent_of
from router.errors import BadRequest
from router.pricing.money import parse_usd
from router.types import LABELS, MODES, TASK_TYPES, Caller, Labels, Micros, Request

T = TypeVar("T")
Word = TypeVar("Word", bound=str)

LONGEST_LABEL = 200
_NAMES = (*LABELS, "task", "mode", "budget", "then", "wait", "private", "local", "confirm")
_HEADERS = frozenset(f"x-route-{name}" for name in _NAMES)
_FLAGS = {
    **dict.fromkeys(("true", "1", "yes", "on"), True),
    **dict.fromkeys(("false", "0", "no", "off"), False),
}


def read_caller(headers: Mapping[str, str], request: Request | None) -> Caller:
    """The key's name, and the engines that it may use, are left for the server to fill in."""
    headers = lowered(headers)
    _refuse_misspelt(headers)

    def read(name: str, parse: Callable[[str], T]) -> T | None:
        text = headers.get(name)
        if text is None or not (text := text.strip()):
            return None
        try:
            return parse(text)
        except ValueError as error:
            raise BadRequest(f"the header {name}: {error}") from None

    agent = agent_of(headers)
    return Caller(
        labels=Labels(
            session=read("x-route-session", _label) or _own_label(session_of(headers)),
            wave=read("x-route-wave", _label),
            project=read("x-route-project", _label),
            agent=read("x-route-agent", _label) or _own_label(sub_agent_of(headers)),
        ),
        task=read("x-route-task", lambda text: _one_of(TASK_TYPES, text)),
        mode=read("x-route-mode", lambda text: _one_of(MODES, text, auto="quality_first")) or "quality_first",
        session_budget=read("x-route-budget", parse_usd),
        then_free=read("x-route-then", lambda text: _one_of(("free", "pause"), text)) == "free",
        wait=read("x-route-wait", _wait) or 0,
        private=bool(read("x-route-private", _flag)),
        local=bool(read("x-route-local", _flag)),
        confirmed=bool(read("x-route-confirm", _flag)),
        side_call=agent is not None and request is not None and is_side_call(agent, headers, request),
        agent_client=agent is not None,
        login=login_of(agent, headers) if request is None or request.format == "messages" else None,
    )


def _refuse_misspelt(headers: Mapping[str, str]) -> None:
    """A cap or a privacy mark that was ignored would be found out too late."""
    for header in headers:
        name = header[8:40] if header.startswith(("x-route-", "x_route_")) else None
        if name and header not in _HEADERS and (close := get_close_matches(name, _NAMES, 1, 0.75)):
            raise BadRequest(f"there is no header {header[:40]}; did you mean x-route-{close[0]}?")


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


def _one_of(words: Sequence[Word], text: str, **synonyms: Word) -> Word:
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
