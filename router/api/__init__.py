"""The Python API: the proxy's gateway and ledger, with no server."""

import os
import weakref
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self, Unpack, overload
lazy import asyncio

from router.api.options import (
    Labels,
    Options,
    Prompt,
    Terms,
    caller_of,
    chosen,
    given,
    plain_text,
    request_of,
)
from router.api.resources import Resources
from router.api.results import Call, Completion, Decision, Report, Status
from router.api.streams import AsyncStream, Stream
from router.booking import open_books
from router.decide.recorded import recorded_call
from router.decide.status import status_json, status_of
from router.errors import BadRequest
from router.lineup import Lineup
from router.reports.totals import DIMENSIONS, Dimension
from router.store.calls import call_json
from router.types import Caller, TaskType, Usage
lazy from router.config.weights import load_classifier
lazy from router.decide.admission import preview
lazy from router.decide.ticket import Ticket, decision_json, open_ticket
lazy from router.reports.importing import finish_imports
lazy from router.reports.queries import select
lazy from router.reports.report import report_json, report_of

__all__ = ["AsyncStream", "Router", "Stream"]

MOST_DAYS = 36_500


class Router:
    """Any number of threads and event loops may share one. Its terms are the defaults of each call.

    `config` is the settings file; without it, the settings are found as the `route` command finds them.
    """

    def __init__(self, config: str | os.PathLike[str] | None = None, **terms: Unpack[Terms]) -> None:
        self._terms = given(terms, Terms)
        self._caller({})
        self._resources = Resources(Lineup(None if config is None else Path(config)))
        weakref.finalize(self, self._resources.close_soon).atexit = False

    def check_budget(self, **terms: Unpack[Terms]) -> Status:
        """The mode, and the budgets that apply to these labels."""
        caller = self._caller(given(terms, Terms))
        with self._resources.books() as books:
            return Status._of(status_json(books.look(lambda: status_of(books, caller))))

    def route(self, task: Prompt, **options: Unpack[Options]) -> Decision:
        """Where `complete` would send this. Nothing is sent or spent."""
        ticket = self._ticket(task, options)
        with self._resources.books() as books:
            decision = books.look(lambda: preview(books, self._resources.lineup.roster, ticket))
        return Decision._of(decision_json(ticket, decision))

    def record(
        self,
        engine: str,
        input_tokens: int,
        output_tokens: int,
        *,
        cache_read: int = 0,
        cache_write: int = 0,
        cache_write_long: int = 0,
        model: str | None = None,
        task_type: TaskType | None = None,
        **labels: Unpack[Labels],
    ) -> Call:
        """Book usage that happened elsewhere. `input_tokens` is plain input, without the cached tokens."""
        caller = self._caller(given(labels, Labels) | given({"task_type": task_type}, Terms))
        usage = Usage(
            input=_plain(input_tokens),
            output=_plain(output_tokens),
            cache_read=_plain(cache_read),
            cache_write=_plain(cache_write),
            cache_write_long=_plain(cache_write_long),
        )
        if not isinstance(engine, str) or not isinstance(model, str | None):
            raise BadRequest("Give the engine and the model by name, as in record('PNC', 1200, 300).")
        with self._resources.books() as books, books.writing():
            served_by, prices = books.settings.engine(engine), self._resources.lineup.roster.prices
            call = recorded_call(
                served_by, model, usage, caller.labels, caller.task, prices, books.ledger.now
            )
            books.record(call)
        return Call._of(call_json(call))

    def usage(self, days: int = 7, *, by: Dimension = "engine", **labels: Unpack[Labels]) -> Report:
        """The last `days` local days, today included. Only the labels given here narrow it."""
        if type(days) is not int or not 1 <= days <= MOST_DAYS:
            raise BadRequest(f"days: give a whole number from 1 to {MOST_DAYS:,}")
        dimension, wanted = chosen("by", by, DIMENSIONS), caller_of(given(labels, Labels)).labels
        with self._resources.books() as books:
            settings = books.settings
        # On a connection of its own, so that a long report keeps no other thread waiting.
        with open_books(settings) as books:
            finish_imports(books)
            with select(books.ledger, wanted, days=days) as calls:
                return Report._of(report_json(report_of(calls, settings, dimension)))

    @overload
    def complete(
        self, prompt: Prompt, *, stream: Literal[False] = False, **options: Unpack[Options]
    ) -> Completion: ...
    @overload
    def complete(self, prompt: Prompt, *, stream: Literal[True], **options: Unpack[Options]) -> Stream: ...
    @overload
    def complete(
        self, prompt: Prompt, *, stream: bool, **options: Unpack[Options]
    ) -> Completion | Stream: ...
    def complete(
        self, prompt: Prompt, *, stream: bool = False, **options: Unpack[Options]
    ) -> Completion | Stream:
        """Route a text or a list of Chat messages, call the engine, and book what it cost.

        A stream is returned once its answer has begun, so a refusal is raised here either way.
        """
        answer = Stream(self._ticket(prompt, options, stream), plain_text(prompt, options), self)
        self._resources.start(answer._errand)
        next(answer, None)
        return answer if stream else answer.completion

    @overload
    async def acomplete(
        self, prompt: Prompt, *, stream: Literal[False] = False, **options: Unpack[Options]
    ) -> Completion: ...
    @overload
    async def acomplete(
        self, prompt: Prompt, *, stream: Literal[True], **options: Unpack[Options]
    ) -> AsyncStream: ...
    @overload
    async def acomplete(
        self, prompt: Prompt, *, stream: bool, **options: Unpack[Options]
    ) -> Completion | AsyncStream: ...
    async def acomplete(
        self, prompt: Prompt, *, stream: bool = False, **options: Unpack[Options]
    ) -> Completion | AsyncStream:
        """As `complete`, without blocking the event loop."""
        if not self._resources.is_running:
            await asyncio.to_thread(_load_the_request_path)
        answer = AsyncStream(self._ticket(prompt, options, stream), plain_text(prompt, options), self)
        self._resources.start(answer._errand)
        await anext(answer, None)
        return answer if stream else answer.completion

    def close(self) -> None:
        """Stop the calls under way, book them, and deliver the alerts. The program's end does this too."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    def _caller(self, terms: Mapping[str, Any]) -> Caller:
        return caller_of({**self._terms, **terms}, os.environ.get("ROUTER_API_KEY", ""))

    def _ticket(self, prompt: Prompt, options: Mapping[str, Any], stream: bool = False) -> Ticket:
        options = given(options, Options)
        return open_ticket(request_of(prompt, options, stream=bool(stream)), self._caller(options))


def _plain(count: int) -> int:
    """numpy and pandas have whole numbers of their own."""
    return int(count) if isinstance(count, Integral) and not isinstance(count, bool) else count


def _load_the_request_path() -> None:
    import router.api.exchange  # noqa: F401

    load_classifier()
