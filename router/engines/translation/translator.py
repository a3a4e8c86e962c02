"""One translated call, from the client's request to the client's answer."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

import litellm
from msgspec import json

from router.dialects import DIALECTS
from router.dialects.meter import ANY_JSON, data_of
from router.dialects.surrogates import decode
from router.engines import failures
from router.engines.attempt import Attempt, Reply
from router.engines.history import Cleaner, refuses_history
from router.engines.ollama import Windows
from router.engines.relay import Relay
from router.engines.translation import elsewhere, embeddings, links
from router.engines.translation.answer import Answer
from router.engines.translation.conversation import fit
from router.engines.translation.formats import FORMATS
from router.engines.translation.formats.base import ClientFormat
from router.engines.translation.providers import provider_for
from router.engines.translation.providers.base import Provider
from router.engines.translation.shapes import Json, Uncarried
from router.engines.translation.steps import TURNS, Steps
from router.errors import EngineFailure, FailureKind
from router.types import Format

_LARGE_REQUEST_BYTES = 2**19
_LONGEST_QUOTE = 300
_OF_LITELLM = re.compile(
    r"litellm\.\w+: |(?:(?<=\. )|^)(?:(?!\. ).)*?(?:litellm\.[a-z]|(?:modify|drop)_params).*"
)
"""The names of its errors, and its advice about its own settings, which no user of ours can follow."""


class Translator:
    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._windows = Windows()
        self._steps = Steps()
        self._pairs: set[tuple[Format, str]] = set()
        self._distrusted: defaultdict[tuple[str, str], set[int]] = defaultdict(set)

    async def call(self, attempt: Attempt) -> Reply:
        if attempt.request.format == "embeddings":
            return await self._embed(attempt)
        with _reading_request(attempt):
            client, provider, body = await _translate(attempt, self._steps, in_thread=self._is_slow(attempt))
        attempt.reading.reply_id = client.id
        answer = Answer(provider, client)
        if attempt.request.stream:
            events = self._events(provider, body, answer)
            await anext(events)
            return Reply(headers={"content-type": "text/event-stream"}, events=events)
        with _reading_reply(attempt):
            if isinstance(provider, elsewhere.Elsewhere):
                return _json_reply(answer.whole(await elsewhere.complete(attempt, body)))
            reply = await self._send(provider, body)
            return _json_reply(answer.whole(decode(reply.body, ANY_JSON)))

    async def close(self) -> None:
        await litellm.close_litellm_async_clients()

    def _is_slow(self, attempt: Attempt) -> bool:
        """Long enough to hold up other streams: a large request, or a pair's first, which loads modules."""
        pair = (attempt.request.format, attempt.offer.model)
        first = pair not in self._pairs
        self._pairs.add(pair)
        return first or sum(map(len, attempt.request.fields.values())) > _LARGE_REQUEST_BYTES

    async def _events(self, provider: Provider, body: Json, answer: Answer) -> AsyncGenerator[bytes]:
        """First an empty piece, once content is here. A generator cleans up only if it has started."""
        attempt = provider.attempt
        direct = not isinstance(provider, elsewhere.Elsewhere)
        with _reading_reply(attempt):
            async with aclosing(
                self._batches(provider, body) if direct else elsewhere.stream(attempt, body)
            ) as batches:
                opening = b""
                async for batch in batches:
                    opening += b"".join(map(answer.add, batch))
                    if opening or direct:
                        break
                yield b""
                if opening:
                    yield opening
                async for batch in batches:
                    if events := b"".join(map(answer.add, batch)):
                        yield events
            yield answer.end()

    async def _batches(self, provider: Provider, body: Json) -> AsyncGenerator[list[Json]]:
        """The provider's events, as many at a time as arrived together."""
        boundary = DIALECTS[provider.format].meter_type.boundary
        reply = await self._send(provider, body)
        assert reply.events
        async with aclosing(reply.events) as stream:
            async for events in stream:
                yield [
                    decode(data, ANY_JSON)
                    for data in map(data_of, boundary.split(events))
                    if data[:1] == b"{"
                ]

    async def _send(self, provider: Provider, body: Json) -> Reply:
        """Two refusals cost nothing and can be put right: a signature, and too small a window in Ollama."""
        attempt, format = provider.attempt, provider.format
        self._unsign(provider, body, refused=False)
        while True:
            if format == "ollama":
                window = self._windows.options(attempt)
                body["options"]["num_ctx"] = window.pop("num_ctx")
                body |= window
            try:
                return await self._relay.send(attempt, format, json.encode(body), provider.headers)
            except EngineFailure as failure:
                if format == "ollama":
                    again = failure.kind == "overflow" and self._windows.grow(attempt)
                else:
                    again = refuses_history(failure) and self._unsign(provider, body, refused=True)
                if attempt.reading.billable or not again:
                    raise

    def _unsign(self, provider: Provider, body: Json, *, refused: bool) -> bool:
        """Takes out the signatures that this model has refused, and says whether there were any."""
        offer, name = provider.attempt.offer, TURNS.get(provider.format)
        distrusted = self._distrusted[offer.engine.name, offer.model]
        if not (name and (refused or distrusted)):
            return False
        cleaner = Cleaner(offer, distrusted, trust_nothing=refused)
        given = json.decode(json.encode(body[name]))  # Earlier steps are encoded already.
        body[name] = [kept for turn in given if (kept := cleaner.turn(provider.format, turn))]
        return bool(body[name] != given)

    async def _embed(self, attempt: Attempt) -> Reply:
        formats = attempt.offer.engine.formats
        if "embeddings" in formats:
            return await self._relay.call(attempt)  # litellm would send the same bytes.
        format = next((name for name in formats if name in ("gemini", "ollama")), None)
        with _reading_request(attempt):
            if formats and not format:
                raise Uncarried(
                    f"embeddings, unless `embeddings` is added to engines.{attempt.offer.engine.name}.formats"
                )
            asked: dict[str, Any] = {name: json.decode(raw) for name, raw in attempt.request.fields.items()}
            body = embeddings.request(attempt, asked, format)
        with _reading_reply(attempt):
            if format:
                reply = json.decode(
                    (await self._relay.send(attempt, format, json.encode(body), action="embed")).body
                )
            else:
                reply = await elsewhere.embed(attempt, body)
            return _json_reply(json.encode(embeddings.answer(attempt, asked, reply)))


async def _translate(
    attempt: Attempt, steps: Steps, *, in_thread: bool
) -> tuple[ClientFormat, Provider, Json]:
    run: Callable[..., Any] = asyncio.to_thread if in_thread else _at_once
    client, provider, messages, settings = await run(_read, attempt)
    messages = await links.inline(messages, provider)
    return client, provider, await run(steps.request, provider, messages, settings)


async def _at_once(work: Callable[..., Any], /, *arguments: Any) -> Any:
    return work(*arguments)


def _read(attempt: Attempt) -> tuple[ClientFormat, Provider, list[Json], Json]:
    client = FORMATS[attempt.request.format](attempt)
    chat = client.to_chat()
    provider = (provider_for(attempt, chat) or elsewhere.Elsewhere)(attempt)
    return client, provider, *fit(chat, provider)


def _json_reply(body: bytes) -> Reply:
    return Reply(headers={"content-type": "application/json"}, body=body)


@contextmanager
def _reading_request(attempt: Attempt) -> Iterator[None]:
    offer = attempt.offer
    engine = f"{offer.engine.name} ({offer.bare_model})"
    try:
        yield
    except Uncarried as part:
        message = (
            f"{engine} cannot be sent {part}. Leave that out, or name an engine that takes it as `model`"
        )
        raise EngineFailure(message, "unfit", status=400) from None
    except Exception as error:  # noqa: BLE001 - litellm checks little, and fails on bad input in any way at all.
        problem = f"the request cannot be translated for {engine}; check that it is well formed"
        raise _failure(attempt, problem, error, "unfit") from None


@contextmanager
def _reading_reply(attempt: Attempt) -> Iterator[None]:
    try:
        yield
    except EngineFailure:
        raise
    except Exception as error:  # noqa: BLE001 - as above.
        problem = f"the reply from {attempt.offer.engine.name} cannot be translated; try again"
        raise _failure(attempt, problem, error, "transient") from None


def _failure(attempt: Attempt, problem: str, error: Exception, kind: FailureKind) -> EngineFailure:
    # The first line alone, since litellm goes on to quote the whole prompt.
    said = f"no field {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
    said = _OF_LITELLM.sub("", failures.scrub(said, failures.secrets_of(attempt))[:_LONGEST_QUOTE]).strip()
    return EngineFailure(f"{problem} ({said})", kind, status=400 if kind == "unfit" else 502)
