"""What `route "task"` can do with a task: here, or through the proxy at ROUTER_URL."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote

import msgspec
lazy import uvloop

from router.agents.remote_proxy import RemoteProxy
from router.booking import open_books
from router.decide.admission import preview
from router.decide.plain import plain_request, text_of_answer, text_of_events
from router.decide.ticket import Decision, Ticket, decision_json, open_ticket, task_request
from router.dialects.chat_text import streamed_text, whole_text
from router.errors import RouterError
from router.lineup import Lineup
from router.pricing.money import format_usd, to_usd
from router.types import Caller
lazy from router.gateway import Gateway
lazy from router.jobs.queue import job_ticket, receipt, submit

Json = dict[str, Any]


class Task(NamedTuple):
    text: str
    model: str
    caller: Caller


class Listener(NamedTuple):
    """Whoever follows a streamed answer."""

    begin: Callable[[str, str | None], None]
    """Gets who answers and why, and any warning."""
    write: Callable[[str], None]


class Errands(Protocol):
    def decide(self, task: Task, *, explain: bool = False) -> Json: ...

    def defer(self, task: Task) -> Json: ...

    def ask(self, task: Task) -> Json:
        """The decision, with `call`, `cost_usd` and `text`."""

    def stream(self, task: Task, listener: Listener) -> str | None:
        """Returns what it cost, in words, if that is known."""


class Here:
    @cached_property
    def _lineup(self) -> Lineup:
        return Lineup()

    def decide(self, task: Task, *, explain: bool = False) -> Json:
        ticket = open_ticket(task_request(task.text, task.model), task.caller)
        return decision_json(ticket, self._preview(ticket), explain=explain)

    def defer(self, task: Task) -> Json:
        ticket, roster = job_ticket(task.text, task.model, None, task.caller), self._lineup.roster
        with open_books(roster.settings) as books, books.writing():
            return receipt(books, submit(books, roster, ticket, task.text))

    def ask(self, task: Task) -> Json:
        return uvloop.run(self._ask(self._ticket(task, stream=False)))

    def stream(self, task: Task, listener: Listener) -> str | None:
        return uvloop.run(self._stream(self._ticket(task, stream=True), listener))

    def _preview(self, ticket: Ticket) -> Decision:
        roster = self._lineup.roster
        with open_books(roster.settings) as books:
            return books.look(lambda: preview(books, roster, ticket))

    def _ticket(self, task: Task, *, stream: bool) -> Ticket:
        ticket, offer = open_ticket(task_request(task.text, task.model), task.caller), None
        # A refusal is for the gateway to give, and to note.
        with suppress(RouterError):
            offer = self._preview(ticket).option.offer
        return open_ticket(plain_request(task.text, task.model, offer, stream=stream), task.caller)

    async def _ask(self, ticket: Ticket) -> Json:
        async with Gateway(self._lineup) as gateway:
            answer = await gateway.serve(ticket)
        return decision_json(ticket, answer.decision) | {
            "call": answer.decision.worst_case.id,
            "cost_usd": answer.call and to_usd(answer.call.cost),
            "text": text_of_answer(ticket.request.format, answer.reply.body),
        }

    async def _stream(self, ticket: Ticket, listener: Listener) -> str | None:
        async with Gateway(self._lineup) as gateway:
            answer = await gateway.serve(ticket)
            try:
                decision = answer.decision
                listener.begin(f"{decision.option.name}: {decision.reason}", decision.warning)
                async for events in answer.events():
                    listener.write(text_of_events(ticket.request.format, events))
            finally:
                await answer.close()
        if (call := answer.call) is None:
            return None
        if call.outcome == "cached":
            return f"$0.00 (reused, which saved {format_usd(call.list_cost)})"
        prompt = call.input_tokens + call.cache_read_tokens + call.cache_create_tokens
        return (
            f"{'About ' * call.estimated}{format_usd(call.cost)} ({prompt:,} in, {call.output_tokens:,} out)"
        )


class ThroughProxy:
    def __init__(self, proxy: RemoteProxy) -> None:
        self._proxy = proxy

    def decide(self, task: Task, *, explain: bool = False) -> Json:
        body = {"task": task.text, "model": task.model, "explain": explain}
        return self._proxy.json("POST", "/v1/route", body, task.caller)

    def defer(self, task: Task) -> Json:
        return self._proxy.json("POST", "/v1/jobs", {"task": task.text, "model": task.model}, task.caller)

    def ask(self, task: Task) -> Json:
        body = task_request(task.text, task.model).fields
        with self._proxy.open("POST", "/v1/chat/completions", body, task.caller) as reply:
            text, said = whole_text(reply.read()), _route_headers(reply.getheaders())
        return {name: said.get(name) for name in ("engine", "model", "mode", "reason", "warning", "call")} | {
            "task_type": said.get("task"),
            "cost_usd": float(said["cost"]) if "cost" in said else None,
            "text": text,
        }

    def stream(self, task: Task, listener: Listener) -> None:
        body = task_request(task.text, task.model, stream=True).fields
        with self._proxy.open("POST", "/v1/chat/completions", body, task.caller) as reply:
            said = _route_headers(reply.getheaders())
            listener.begin(f"{said.get('engine')}: {said.get('reason')}", said.get("warning"))
            for line in reply:
                if line.startswith(b'data: {"error"'):
                    raise RouterError(msgspec.json.decode(line[5:])["error"]["message"])
                listener.write(streamed_text(line))


def _route_headers(headers: list[tuple[str, str]]) -> dict[str, str]:
    return {
        name[8:].lower(): unquote(value) for name, value in headers if name.lower().startswith("x-route-")
    }
