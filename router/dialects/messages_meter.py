"""Usage as Anthropic reports it. The input count leaves out the cache."""

from typing import Any

from msgspec import Raw, Struct, ValidationError, convert
from msgspec.json import Decoder
from msgspec.structs import replace

from router.dialects.meter import ABSENT, Count, Meter, data_of, lenient, name_of, string_after
from router.types import Offer, Reading, Request, Usage

_PLAIN_EVENTS = (b"ping", b"content_block_start", b"content_block_stop")
_BESIDE_THE_TOTALS = ("compaction", "advisor_message")
_CLASSES = ("input", "output", "cache_read", "cache_write_long")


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
    iterations: Any = None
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
    id: Any = None
    model: str | None = None
    usage: Raw = ABSENT
    message: _Message | None = None
    error: Any = None


_MESSAGE = Decoder(_Message)
_TOTALS = Decoder(dict[str, Any])


class MessagesMeter(Meter):
    answer = string_after("text", "thinking", "partial_json")

    def __init__(self, reading: Reading, request: Request | None = None, offer: Offer | None = None) -> None:
        super().__init__(reading, request, offer)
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
        if message := lenient(body, _MESSAGE):
            if message.type == "error" or message.error:
                self.error = body
            else:
                self._read_message(message, whole=True)

    def _read(self, data: bytes) -> None:
        event = lenient(data, _MESSAGE)
        if event is None:
            return
        if event.type == "error" or event.error:
            self.error = data
        elif event.type == "content_block_delta":
            self.started = True
            self.measure(data)
        elif event.type == "message_stop":
            self.finished = True
        elif event.type == "message_delta":
            self._update(event.usage, final=True)
        elif event.message:
            self._read_message(event.message, whole=False)

    def _read_message(self, message: _Message, *, whole: bool) -> None:
        self.identify(message.id)
        self._model, self.finished = message.model, whole
        self._update(message.usage, final=whole)

    def _update(self, raw: Raw, *, final: bool) -> None:
        """Each report holds running totals, so it overwrites the last."""
        report = lenient(raw, _TOTALS) or {}
        self._totals.update({name: value for name, value in report.items() if value is not None})
        totals = _counts(self._totals)
        if totals is None:
            return
        entries = totals.iterations or []
        steps = [_step(entry) for entry in (entries if isinstance(entries, list) else [None])]
        usage = self._itemised(totals, [step for step in steps if step])
        if searches := totals.server_tool_use and totals.server_tool_use.web_search_requests:
            usage[0] = replace(usage[0], web_searches=searches)
        self.count(*usage, final=final and report.get("output_tokens") is not None and all(steps))

    def _itemised(self, totals: _Counts, steps: list[_Counts]) -> list[Usage]:
        """Each step, and then whatever of the totals no step accounts for."""
        whole = self._usage(totals, totals)
        if not steps:
            return [whole]
        usage = [self._usage(step, totals) for step in steps]
        within = [
            part for part, step in zip(usage, steps, strict=True) if step.type not in _BESIDE_THE_TOTALS
        ]
        rest = {
            name: max(0, getattr(whole, name) - sum(getattr(part, name) for part in within))
            for name in _CLASSES
        }
        # The whole's split between short and long writes may be older than its steps'.
        unwritten = max(0, totals.writes - sum(part.cache_write + part.cache_write_long for part in within))
        rest["cache_write_long"] = min(rest["cache_write_long"], unwritten)
        rest["cache_write"] = unwritten - rest["cache_write_long"]
        return [*usage, replace(whole, **rest)] if any(rest.values()) else usage

    def _usage(self, step: _Counts, totals: _Counts) -> Usage:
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
            service_tier=totals.service_tier,
            speed=totals.speed,
            region=totals.inference_geo,
            model=None if ours else step.model,
        )


def _counts(report: object) -> _Counts | None:
    try:
        return convert(report, _Counts)
    except ValidationError:
        return None


def _step(entry: object) -> _Counts | None:
    """A kind of step that is not known here may have no tokens of one class."""
    return _counts({"input_tokens": 0, "output_tokens": 0} | entry) if isinstance(entry, dict) else None
