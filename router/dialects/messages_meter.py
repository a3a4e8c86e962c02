"""Usage as Anthropic reports it. The input count leaves out the cache."""

from typing import Any

from msgspec import Raw, Struct, ValidationError, convert
from msgspec.json import Decoder

from router.dialects.fields import is_set
from router.dialects.meter import ABSENT, Count, Meter, data_of, lenient, name_of, string_after
from router.types import Reading, Request, Usage

_PLAIN_EVENTS = (b"ping", b"content_block_start", b"content_block_stop")


class _Lifetimes(Struct, gc=False):
    ephemeral_5m_input_tokens: Count | None = None
    ephemeral_1h_input_tokens: Count | None = None


class _ToolUse(Struct, gc=False):
    web_search_requests: Count | None = None


class _Counts(Struct, gc=False):
    input_tokens: Count
    output_tokens: Count
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_creation: _Lifetimes | None = None
    server_tool_use: _ToolUse | None = None
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: "list[_Counts] | None" = None
    type: str | None = None
    model: str | None = None

    @property
    def long_writes(self) -> int:
        return (self.cache_creation and self.cache_creation.ephemeral_1h_input_tokens) or 0

    @property
    def writes(self) -> int:
        """The split comes once, at the start, while the total may grow."""
        short = (self.cache_creation and self.cache_creation.ephemeral_5m_input_tokens) or 0
        return max(self.cache_creation_input_tokens or 0, short + self.long_writes)


class _Message(Struct, gc=False):
    """A message, or an event about one."""

    type: str | None = None
    id: str | None = None
    model: str | None = None
    usage: Raw = ABSENT
    message: "_Message | None" = None


_MESSAGE = Decoder(_Message)
_TOTALS = Decoder(dict[str, Any])


class MessagesMeter(Meter):
    answer = string_after("text", "thinking", "partial_json")

    def __init__(self, reading: Reading, request: Request | None = None) -> None:
        super().__init__(reading, request)
        self._totals: dict[str, Any] = {}
        self._model: str | None = None

    def read_event(self, event: bytes) -> bool:
        if event.startswith(b"event: content_block_delta"):
            self.started = True
            self.measure(event)
        elif name_of(event) not in _PLAIN_EVENTS:
            self._read(data_of(event))
        return True

    def read_body(self, body: bytes) -> None:
        self._read(body)

    def _read(self, data: bytes) -> None:
        event = lenient(data, _MESSAGE)
        if event is None:
            return
        if event.type == "error":
            self.error = data
        elif event.type == "content_block_delta":
            self.started = True
            self.measure(data)
        elif event.type == "message_stop":
            self.finished = True
        elif event.type == "message_delta":
            self._update(event.usage, final=True)
        elif event.message or event.id:
            message = event.message or event
            self.identify(message.id)
            if self.request and is_set(self.request.fields, "thread"):
                self.reading.history_id = message.id
            self._model, self.finished = message.model, message is event
            self._update(message.usage, final=self.finished)

    def _update(self, raw: Raw, *, final: bool) -> None:
        """Each report holds running totals, so it overwrites the last."""
        report = lenient(raw, _TOTALS) or {}
        self._totals.update({name: value for name, value in report.items() if value is not None})
        try:
            totals = convert(self._totals, _Counts)
        except ValidationError:
            return
        searches = (totals.server_tool_use and totals.server_tool_use.web_search_requests) or 0
        steps = totals.iterations or [totals]
        usage = [self._usage(step, totals, 0 if index else searches) for index, step in enumerate(steps)]
        self.count(*usage, final=final and report.get("output_tokens") is not None)

    def _usage(self, step: _Counts, totals: _Counts, searches: int) -> Usage:
        long = step.long_writes
        if step.cache_creation is None and totals.writes:
            # An entry with no split of its own takes its share of the whole's.
            long = step.writes * totals.long_writes // totals.writes
        ours = step.model == self._model and step.type == "message"
        return Usage(
            input=step.input_tokens,
            output=step.output_tokens,
            cache_read=step.cache_read_input_tokens or 0,
            cache_write=step.writes - long,
            cache_write_long=long,
            web_searches=searches,
            service_tier=totals.service_tier,
            speed=totals.speed,
            region=totals.inference_geo,
            model=None if ours else step.model,
        )
