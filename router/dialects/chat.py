"""OpenAI's Chat Completions."""

import re
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder, encode

from router.dialects.blocks import read_turns
from router.dialects.dialect import COMMENT, Dialect, event, from_openai_sdk
from router.dialects.fields import CHOICES, POSITIVE, Guarded, is_set, optional
from router.dialects.meter import ABSENT, Meter, data_of, lenient, string_after
from router.dialects.openai_settings import OUTPUT_FORMAT, SETTINGS, read_settings
from router.dialects.openai_usage import count_usage
from router.dialects.prompt import Prompt
from router.dialects.tools import read_tools
from router.errors import BadRequest
from router.pricing.tariff import always_searches
from router.types import Offer, Reading, Request

CAPS = ("max_completion_tokens", "max_tokens")
_SETTINGS = SETTINGS | {*CAPS, "n", "seed", "stop", "logprobs", "frequency_penalty", "presence_penalty"}
_GUARDED = Guarded(*CAPS, "model", "n", "stream", "stream_options", "messages", "tools", "service_tier")
_PAST_THE_CAP = ("best_of", "n_predict", "num_predict", "max_new_tokens", "max_output_tokens")
"""Self-hosted servers obey these over the usual fields."""


class _StreamOptions(Struct, gc=False):
    include_usage: bool | None = None


class _Choice(Struct, gc=False):
    finish_reason: Any = None
    error: Any = None


class _Completion(Struct, gc=False):
    id: Any = None
    choices: list[_Choice] | None = None
    service_tier: str | None = None
    usage: Raw = ABSENT
    error: Any = None


_STREAM_OPTIONS: Decoder[_StreamOptions | None] = Decoder(_StreamOptions | None)
_MODALITIES: Decoder[list[str] | None] = Decoder(list[str] | None)
_COMPLETION = Decoder(_Completion)
_NOTABLE = re.compile(rb'"(?:usage|error|finish_reason|url_citation)"\s*:\s*[{"]')


def asks_for_usage(request: Request) -> bool:
    options = optional(request.fields, "stream_options", _STREAM_OPTIONS)
    return bool(options and options.include_usage)


class ChatMeter(Meter):
    answer = string_after(
        "content", "reasoning_content", "reasoning", "arguments", "name", "refusal", "transcript"
    )

    def __init__(self, reading: Reading, request: Request | None = None, offer: Offer | None = None) -> None:
        super().__init__(reading, request, offer)
        self._first = True
        self._open_choices = request.choices if request else 1
        self._tier: str | None = None
        if offer and always_searches(offer.model):
            self.note_searches(1)

    def read_event(self, event: bytes) -> bool:
        self.measure(event)
        if not self._first and not _NOTABLE.search(event) and b"[DONE]" not in event:
            return True
        data = data_of(event)
        if data == b"[DONE]":
            self.finished = True
            self.reading.counted = self.has_count and (self.reading.counted or self._open_choices > 0)
            return True
        chunk = self._read(data, whole=False)
        only_usage = chunk and not chunk.choices and self.error is None and chunk.usage != ABSENT
        return not (only_usage and self.request and not asks_for_usage(self.request))

    def read_body(self, body: bytes) -> None:
        self.finished = self._read(body, whole=True) is not None

    def end(self) -> bytes:
        rest = super().end()
        # Not every compatible server sends [DONE].
        self.finished = self.finished or self._open_choices <= 0
        return rest

    def _read(self, data: bytes, *, whole: bool) -> _Completion | None:
        chunk = lenient(data, _COMPLETION)
        if chunk is None:
            return None
        self._first = self._first and not chunk.id
        self.identify(chunk.id)
        choices = chunk.choices or ()
        if chunk.error or any(choice.error for choice in choices):
            self.error = data
        self._open_choices -= sum(1 for choice in choices if choice.finish_reason)
        self._tier = chunk.service_tier or self._tier
        # Here a search's fee is per call, and only citations show that another model has searched.
        if b'"url_citation":' in data:
            self.note_searches(1)
        final = whole or self._open_choices <= 0 or (self.started and not choices)
        count_usage(self, chunk.usage, final=final, tier=self._tier)
        return chunk


class Chat(Dialect):
    format = "chat"
    meter_type = ChatMeter

    def describe(self, request: Request) -> None:
        fields, prompt = request.fields, Prompt(request, self.history)
        _GUARDED.check(fields)
        read_settings(prompt)
        for name in _PAST_THE_CAP:
            if name in fields and is_set(fields, name):
                raise BadRequest(
                    f"{name} could take the answer past its cap; use max_completion_tokens and n"
                )
        caps = [optional(fields, name, POSITIVE) for name in CAPS]
        request.output_cap = min((cap for cap in caps if cap), default=None)
        choices = optional(fields, "n", CHOICES)
        request.choices = choices or 1
        asks_for_usage(request)  # so that a wrong shape is refused now, and not in mid-stream
        if (output := optional(fields, "response_format", OUTPUT_FORMAT)) and output.is_json:
            prompt.needs.add("json")
        if "audio" in (optional(fields, "modalities", _MODALITIES) or ()):
            prompt.needs.add("audio")
        if fields.get("web_search_options", ABSENT) != ABSENT:
            request.server_tools += 1
        for name in ("tools", "functions"):
            read_tools(prompt, fields.get(name), name)
            prompt.add_field(name)
        read_turns(prompt)
        prompt.finish(_SETTINGS)

    def keep_alive(self, request: Request) -> bytes:
        if from_openai_sdk(request):
            return COMMENT
        chunk = {"id": "", "object": "chat.completion.chunk", "created": 0, "model": ""}
        return event(encode(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": None}]}))
