"""Calling an engine in its own wire format, and metering the reply as it passes."""

from collections.abc import AsyncGenerator, Mapping

from msgspec.json import encode

from router.dialects import DIALECTS, Meter
from router.dialects.fields import SAFE_DEPTH, raw
from router.dialects.meter import ANY_JSON, MOST_EVENT_BYTES, lenient
from router.dialects.restream import as_stream, listed_as_stream
from router.engines import addresses, failures, headers
from router.engines.addresses import Action
from router.engines.attempt import Attempt, Reply
from router.engines.connections import ERRORS, Connections, Download
from router.engines.fitting import fit
from router.engines.history import History, refuses_history
from router.errors import EngineFailure
from router.types import Format, Reading

_MOST_ERROR_BYTES = 2**20
_MOST_PADDING_BYTES = 2**16
_SECONDS_TO_CLOSE = 2
"""How long to wait after the last event for the reply to end, so that its connection can be used again."""
_NOT_COUNTED = ("max_tokens", "stream", "temperature", "top_p", "top_k", "stop_sequences", "metadata")


class Relay:
    """Make it inside a running event loop."""

    def __init__(self) -> None:
        self._connections = Connections()
        self._history = History()

    async def call(self, attempt: Attempt) -> Reply:
        """Pass the client's request on, in the format that it came in."""
        return await self._relay(attempt, "stream" if attempt.request.stream else "answer")

    async def count_tokens(self, attempt: Attempt) -> Reply | None:
        """None where the engine has no count to give."""
        request, engine = attempt.request, attempt.offer.engine
        if (request.format, engine.provider) not in (("messages", "anthropic"), ("gemini", "gemini")):
            return None
        return await self._relay(attempt, "count")

    async def send(
        self,
        attempt: Attempt,
        format: Format,
        body: bytes,
        extra_headers: Mapping[str, str] | None = None,
        *,
        action: Action | None = None,
        verbatim: bool = False,
    ) -> Reply:
        """Send any body in one of the engine's formats. The reply is metered into the attempt.

        `verbatim` says that the request and the reply are the client's own. Otherwise the client will see
        another id than the provider's: put it in `reading.reply_id`, where it is never overwritten.
        """
        action = action or ("stream" if attempt.request.stream else "answer")
        # Counting is free, whatever becomes of it.
        reading = Reading() if action == "count" else attempt.reading
        exchange = _Exchange(attempt, format, reading, verbatim=verbatim)
        reply_headers = await exchange.open(self._connections, action, body, extra_headers or {})
        if action != "stream":
            return Reply(headers=reply_headers, body=await exchange.whole(metered=action != "count"))
        events = exchange.events()
        await anext(events)
        return Reply(headers=reply_headers, events=events)

    async def close(self) -> None:
        await self._connections.close()

    async def _relay(self, attempt: Attempt, action: Action) -> Reply:
        format, passed = attempt.request.format, headers.for_provider(attempt.request)
        body = self._body(attempt, action, refused=False)
        try:
            return await self.send(attempt, format, body, passed, action=action, verbatim=True)
        except EngineFailure as failure:
            if attempt.reading.billable or not refuses_history(failure):
                raise
            cleaner_body = self._body(attempt, action, refused=True)
            if cleaner_body == body:
                raise
        return await self.send(attempt, format, cleaner_body, passed, action=action, verbatim=True)

    def _body(self, attempt: Attempt, action: Action, *, refused: bool) -> bytes:
        try:
            fields = self._history.fit(attempt.request, attempt.offer, refused=refused)
            fit(attempt, fields)
        except RecursionError:
            message = f"the request is nested too deeply; keep it within {SAFE_DEPTH} levels"
            raise EngineFailure(message, "client", status=400) from None
        if action != "count":
            return encode(fields)
        if attempt.request.format == "gemini":
            model = raw(f"models/{attempt.offer.bare_model}")
            return encode({"generateContentRequest": fields | {"model": model}})
        return encode({name: value for name, value in fields.items() if name not in _NOT_COUNTED})


class _Exchange:
    """One request and its reply."""

    _download: Download

    def __init__(self, attempt: Attempt, format: Format, reading: Reading, *, verbatim: bool) -> None:
        self._attempt, self._offer, self._reading = attempt, attempt.offer, reading
        self._format, self._verbatim = format, verbatim
        self._secrets = failures.secrets_of(attempt)
        self._meter: Meter = DIALECTS[format].meter(
            reading, attempt.request if verbatim else None, attempt.offer
        )

    async def open(
        self, connections: Connections, action: Action, body: bytes, passed: Mapping[str, str]
    ) -> dict[str, str]:
        """Returns the reply's headers, if its status is good."""
        attempt, engine, reading = self._attempt, self._offer.engine, self._reading
        address = addresses.url(self._offer, self._format, action)
        if (
            self._verbatim
            and attempt.request.query
            and (query := headers.query_for_provider(attempt.request))
        ):
            address += ("&" if "?" in address else "?") + query
        sent = {"anthropic-version": addresses.ANTHROPIC_VERSION} if self._format == "messages" else {}
        sent |= {name.lower(): value for name, value in passed.items()}
        sent |= addresses.auth_headers(engine, self._format, attempt.login)
        try:
            response = await connections.post(address, sent, body, reading, engine.timeout)
        except ERRORS as error:
            failure = failures.from_exception(self._offer, error, secrets=self._secrets)
            reading.billable = reading.billable and failure.kind == "timeout"
            raise failure from None
        self._download = Download(response, engine.timeout)
        if engine.billing == "subscription":
            attempt.reading.plan_windows = headers.plan_windows(response.headers)
        reading.billable = response.status < 300
        if reading.billable and response.content_type != "text/html":
            return headers.for_client(response.headers, self._secrets)
        reading.billable = False
        try:
            problem = await self._download.read_up_to(_MOST_ERROR_BYTES)
        except ERRORS:
            problem = b""  # The status says enough.
        finally:
            self._download.close()
        raise failures.from_reply(
            self._offer,
            response.status,
            response.headers,
            problem,
            same_format=self._verbatim,
            secrets=self._secrets,
        )

    async def whole(self, *, metered: bool, start: bytes = b"") -> bytes:
        """`start` is what has been read of it already."""
        try:
            body = start + await self._download.read_up_to(MOST_EVENT_BYTES)
        except ERRORS as error:
            raise failures.from_exception(self._offer, error, secrets=self._secrets) from None
        finally:
            self._download.close()
        if len(body) > MOST_EVENT_BYTES:
            raise self._unusable(f"is larger than {MOST_EVENT_BYTES // 2**20} MB")
        if metered:
            self._meter.whole(body)
            if self._meter.error is not None:
                raise self._error(begun=False)
            if not body.rstrip().endswith(b"}"):
                raise self._unusable("is cut short, or is not JSON")
        return body

    async def events(self) -> AsyncGenerator[bytes]:
        """First an empty piece, once content is here: only a started generator cleans up when closed."""
        meter, download = self._meter, self._download
        try:
            data = await self._first_bytes()
            if data.lstrip().startswith(b"{") and self._format != "ollama":
                events = await self._restreamed(data)
                yield b""
                yield events
                return
            if data.lstrip().startswith(b"[") and self._format == "gemini":
                data = listed_as_stream(await self.whole(metered=False, start=data))
            events = await self._opening(data)
            yield b""
            while meter.error is None:
                if events:
                    yield events
                if meter.finished:
                    download.allow_silence(_SECONDS_TO_CLOSE)
                if data := await download.read():
                    events = meter.feed(data)
                    continue
                events = meter.end()
                if meter.error is None:
                    if not meter.finished:
                        raise self._unusable("ended before its last event")
                    if events:
                        yield events
                    return
            # The error itself travels in the failure, so that the client gets it once, and without the key.
            if events := events.removesuffix(meter.error_event):
                yield events
            raise self._error(begun=True)
        except ERRORS as error:
            if not meter.finished:
                raise failures.from_exception(self._offer, error, secrets=self._secrets) from None
        finally:
            download.close()

    async def _first_bytes(self) -> bytes:
        """Enough to tell a stream from a whole reply. Servers label either one as the other."""
        data = await self._download.read()
        while data.isspace() and len(data) < _MOST_PADDING_BYTES and (more := await self._download.read()):
            data += more
        return data

    async def _restreamed(self, start: bytes) -> bytes:
        reply = lenient(await self.whole(metered=True, start=start), ANY_JSON)
        if events := as_stream(self._format, reply, self._meter.request):
            return events
        raise self._unusable("is neither a stream nor an answer")

    async def _opening(self, data: bytes) -> bytes:
        """The events up to the first content. A failure before that can still be hidden from the client."""
        meter, held = self._meter, bytearray()
        while True:
            held += meter.feed(data) if data else meter.end()
            if len(held) > MOST_EVENT_BYTES or not (data or meter.finished or meter.error is not None):
                raise self._unusable("ended before its last event")
            if meter.started or meter.finished or meter.error is not None:
                break
            data = await self._download.read()
        if meter.error is not None and not meter.started:
            raise self._error(begun=False)
        return bytes(held)

    def _error(self, *, begun: bool) -> EngineFailure:
        meter, reading = self._meter, self._reading
        if not begun:
            reading.billable = reading.counted and any(
                usage.prompt or usage.output for usage in reading.usage
            )
        return failures.from_event(
            self._offer,
            meter.error or b"",
            same_format=self._verbatim,
            secrets=self._secrets,
            event=meter.error_event if begun else b"",
        )

    def _unusable(self, fault: str) -> EngineFailure:
        return EngineFailure(f"the reply from {self._offer.engine.name} {fault}; try again", "transient")
