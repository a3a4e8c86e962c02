"""The keywords that the Python API takes, and the request that they make."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, TypedDict
from urllib.parse import quote

import msgspec

from router.clients import read_caller
from router.clients.run_terms import with_run_terms
from router.config.document import one_of, suggestion
from router.dialects import DIALECTS
from router.errors import BadRequest, TooLarge
from router.types import Caller, Mode, Request, TaskType

type Prompt = str | Sequence[Mapping[str, Any]]
MOST_REQUEST_BYTES = 64 * 2**20


class Labels(TypedDict, total=False):
    session: str | None
    project: str | None
    wave: str | None
    agent: str | None


class Terms(Labels, total=False):
    """Each means what the `x-route-` header of its name does."""

    task_type: TaskType | None
    mode: Mode | None
    budget: float | Decimal | str | None
    private: bool
    local: bool
    confirm: bool


class Options(Terms, total=False):
    """The terms, and the fields of OpenAI's Chat Completions."""

    model: str
    system: str | None
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop: str | Sequence[str] | None
    seed: int | None
    reasoning_effort: str | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str | Mapping[str, Any] | None
    response_format: Mapping[str, Any] | None
    extra_body: Mapping[str, Any] | None


def given(options: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """Those that have a value. A misspelt `private` must not pass unnoticed."""
    for name in options:
        if name not in kind.__annotations__:
            raise TypeError(f"There is no keyword {name!r}; {suggestion(name, kind.__annotations__)}")
    return {name: value for name, value in options.items() if value is not None}


def chosen[Word: str](name: str, value: object, words: Sequence[Word]) -> Word:
    try:
        return one_of(words)(str(value))
    except ValueError as error:
        raise BadRequest(f"{name}: {error}") from None


def caller_of(options: Mapping[str, Any], key: str = "") -> Caller:
    """Inside `route exec`, the key carries the run's labels and privacy."""
    headers = {
        f"x-route-{name.removesuffix('_type')}": _header_text(name, value)
        for name, value in options.items()
        if name in Terms.__annotations__
    }
    try:
        return read_caller(with_run_terms({**headers, "x-route-key": key}), None)
    except BadRequest as error:
        text = re.sub(r"^the header x-route-|, percent-encoded as UTF-8$", "", str(error))
        raise BadRequest(re.sub("^task:", "task_type:", text)) from None


def _header_text(name: str, value: object) -> str:
    return quote(str(value), errors="surrogatepass") if name in Labels.__annotations__ else str(value)


def plain_text(prompt: Prompt, options: Mapping[str, Any]) -> str | None:
    """The prompt, if any engine's format can say all that is asked with no translation."""
    fields = given(options, Options).keys() - Terms.__annotations__.keys()
    return prompt if isinstance(prompt, str) and fields <= {"model", "max_tokens"} else None


def request_of(prompt: Prompt, options: Mapping[str, Any], *, stream: bool = False) -> Request:
    if not isinstance(prompt, Sequence) or not (prompt.strip() if isinstance(prompt, str) else prompt):
        raise BadRequest("Give the prompt as text that is not empty, or as a list of messages.")
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    fields = {name: value for name, value in options.items() if name not in Terms.__annotations__}
    if system := fields.pop("system", None):
        messages.insert(0, {"role": "system", "content": system})
    extra = fields.pop("extra_body", {})
    try:
        body = msgspec.json.encode(
            {"model": "auto", **fields, **extra, "messages": messages, "stream": stream}
        )
    except (TypeError, UnicodeEncodeError, RecursionError) as error:
        raise BadRequest(f"The request cannot be written as JSON ({error}); use plain values.") from None
    if len(body) > MOST_REQUEST_BYTES:
        raise TooLarge(
            f"The request is larger than the limit of {MOST_REQUEST_BYTES // 2**20} MB; send less."
        )
    return DIALECTS["chat"].read(body, {})
