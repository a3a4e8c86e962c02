"""One call through the gateway, and its answer put together."""

from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Any

from msgspec.json import decode

from router.api.background import Errand
from router.api.results import Completion
from router.decide.admission import preview
from router.decide.plain import plain_request, text_of_answer
from router.decide.ticket import Ticket, decision_json, open_ticket
from router.desk import Desk
from router.dialects.meter import data_of
from router.errors import ConfirmationNeeded, LedgerError, RouterError
from router.gateway import Answer, Gateway
from router.store.calls import call_json

_GROWING = ("content", "refusal", "reasoning_content", "reasoning", "arguments")
"""The fields of a message that arrive in pieces."""
_ENDINGS = {
    **dict.fromkeys(("end_turn", "stop", "stop_sequence", "pause_turn"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
}


class Exchange:
    """A stream is read as fast as it comes, so that one which nobody reads still ends and is booked."""

    def __init__(self, ticket: Ticket, plain: str | None, on_text: Callable[[str], object]) -> None:
        """`plain` is the request's text, if it has nothing more than a model and a cap."""
        self._ticket, self._plain, self._on_text = ticket, plain, on_text
        self.errand = Errand(self._run)
        self.answer: Answer | None = None
        self._deltas: list[dict[str, Any]] = []
        self._finish_reason: str | None = None

    def completion(self) -> Completion:
        """Once the errand has ended."""
        assert self.answer
        message = _joined([{"role": "assistant", "content": None}, *self._deltas])
        call = self.answer.call and call_json(self.answer.call)
        return Completion._of(
            {
                "text": _text(message),
                **decision_json(self._ticket, self.answer.decision),
                "message": message,
                "tool_calls": message.get("tool_calls") or [],
                "finish_reason": self._finish_reason,
                "cost_usd": call["cost_usd"] if call else None,
                "call": call,
            }
        )

    async def _spare_translation(self, desk: Desk, text: str) -> None:
        ticket, request = self._ticket, self._ticket.request
        # A refusal is for the gateway to give, and to note.
        with suppress(RouterError):
            offer = (await desk.look(lambda books: preview(books, desk.roster, ticket))).option.offer
            own = plain_request(
                text, request.model, offer, output_cap=request.output_cap, stream=request.stream
            )
            if own.format != "chat":
                self._ticket = open_ticket(own, ticket.caller)

    async def _run(self, gateway: Gateway) -> None:
        if self._plain:
            await self._spare_translation(gateway.desk, self._plain)
        try:
            self.answer = answer = await gateway.serve(self._ticket)
        except ConfirmationNeeded as refusal:
            text = str(refusal).replace("Send `x-route-confirm: true`", "Pass `confirm=True`")
            raise ConfirmationNeeded(text.replace("`x-route-mode`", "`mode`")) from None
        if not self._ticket.request.stream:
            self._take(answer.reply.body, "message")
            return
        try:
            self._on_text("")
            async with aclosing(answer.events()) as stream:
                async for events in stream:
                    for payload in map(data_of, events.splitlines()):
                        if payload.startswith(b"{") and (text := self._take(payload, "delta")):
                            self._on_text(text)
        finally:
            await answer.close()
            if answer.call is None:
                # Stopped while it was being booked. The ledger works in order, so the row is there by now.
                call_id = answer.decision.worst_case.id
                with suppress(LedgerError):
                    answer.call = await gateway.desk.look(lambda books: books.ledger.calls.get(call_id))

    def _take(self, payload: bytes, part: str) -> str:
        reply, format = decode(payload), self._ticket.request.format
        first: dict[str, Any]
        if format == "chat":
            first = next((choice for choice in reply.get("choices") or () if not choice.get("index")), {})
        else:
            first = {part: {"content": text_of_answer(format, payload)}, "finish_reason": _ending(reply)}
        self._finish_reason = first.get("finish_reason") or self._finish_reason
        self._deltas.append(first.get(part) or {})
        return _text(self._deltas[-1])


def _ending(reply: dict[str, Any]) -> str | None:
    """Why an answer in the Messages or the Gemini format ended, in Chat's words."""
    said = (reply.get("candidates") or [reply.get("delta") or reply.get("promptFeedback") or reply])[0]
    reason = said.get("stop_reason") or said.get("finishReason") or said.get("blockReason")
    return _ENDINGS.get(reason.lower(), "content_filter") if reason else None


def _text(message: dict[str, Any]) -> str:
    return str(message.get("content") or message.get("refusal") or "")


def _joined(deltas: list[dict[str, Any]]) -> dict[str, Any]:
    pieces: dict[str, list[Any]] = {}
    for delta in deltas:
        for name, value in delta.items():
            pieces.setdefault(name, [])
            if value is not None:
                pieces[name].append(value)
    return {name: _whole(name, parts) for name, parts in pieces.items() if parts or name == "content"}


def _whole(name: str, parts: list[Any]) -> Any:
    if not parts:
        return None
    if name == "tool_calls":
        calls: dict[int, list[dict[str, Any]]] = {}
        for place, piece in enumerate(piece for part in parts for piece in part):
            calls.setdefault(piece.get("index", place), []).append({**piece, "index": None})
        return [_joined(pieces) for pieces in calls.values()]
    if all(isinstance(part, dict) for part in parts):
        return _joined(parts)
    if all(isinstance(part, list) for part in parts):
        return [each for part in parts for each in part]
    if name in _GROWING and all(isinstance(part, str) for part in parts):
        return "".join(parts)
    return next(filter(None, parts), parts[0])
