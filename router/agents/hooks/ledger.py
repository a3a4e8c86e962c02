"""The ledger's side of the hooks, for a Claude Code that goes straight to Anthropic."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import batched

from router.agents.hooks.events import HookEvent
from router.agents.transcript_lines import Message, latest
from router.agents.transcripts import (
    UNLISTED_CLAUDE,
    Pricing,
    claude_engine,
    fullest,
    project_at,
    usual_billing,
)
from router.booking import Books, open_books
from router.booking.rows import labels_of
from router.booking.terms import plan_name
from router.config.settings import Settings, load_settings
from router.errors import LedgerError, SettingsError
from router.types import Billing, Call, Caller, Labels, PlanWindow
lazy from router.decide.status import Outlook, Status, status_json, steering_now

ROWS_PER_TRANSACTION = 500
"""Few enough that a proxy on the same ledger is never kept waiting long."""


def ledger_status(event: HookEvent, environ: Mapping[str, str]) -> dict[str, object]:
    """The status's JSON without the slow forecasts, and with the engine that Claude Code stands for."""
    settings = load_settings(environ=environ)
    labels = Labels(session=event.session_id, project=project_at(event.cwd))
    said = latest(event.transcript).billing if event.transcript else None
    payer = said or ("subscription" if event.plan_windows else _billing(settings, environ))
    with open_books(settings) as books:
        if payer == "subscription" and event.plan_windows:
            _note_plan(books, labels, event.plan_windows)
        steering, standings = books.look(lambda: steering_now(books, Caller(labels=labels), payer))
        outlooks = [Outlook(standing, 0, None, None, None, None) for standing in standings]
        status = status_json(Status(books.ledger.now, steering, "", outlooks, {}, 0))
    claude = claude_engine(settings)
    return status | {"engine": claude.engine.name if claude else UNLISTED_CLAUDE}


def _billing(settings: Settings, environ: Mapping[str, str]) -> Billing:
    """For a transcript that does not say."""
    ways_to_pay = (
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "CLAUDE_CODE_USE_BEDROCK",
        "CLAUDE_CODE_USE_VERTEX",
    )
    return "paid" if any(map(environ.get, ways_to_pay)) else usual_billing(settings)


def _note_plan(books: Books, labels: Labels, windows: list[PlanWindow]) -> None:
    """Only the status line is told how full the subscription is, so it passes that on to the guard."""
    with books.reading():
        known = books.ledger.state.get(plan_name(labels), tuple[PlanWindow, ...]) or ()
    # An idle session repeats what it last heard, which must not undo another's news.
    news = tuple(
        window
        for window in windows
        if window.resets_at > books.ledger.now
        and all(
            (window.resets_at, window.percent) > (old.resets_at, old.percent)
            for old in known
            if old.name == window.name
        )
    )
    if news:
        # A busy ledger is told at the next redraw.
        with suppress(LedgerError), books.writing(patient=False):
            books.note_plan(labels, news)


def book(messages: Iterable[Message], environ: Mapping[str, str]) -> list[Call]:
    """The rows that were new, or grew. A model with no price is an error, but only once the rest are in."""
    settings = load_settings(environ=environ)
    pricing, unpriced = Pricing(settings, _billing(settings, environ), "recorded"), None
    booked: list[Call] = []
    with open_books(settings) as books:
        for batch in batched(fullest(messages), ROWS_PER_TRANSACTION, strict=False):
            calls = []
            for message in batch:
                try:
                    calls.append(pricing.call(message))
                except SettingsError as error:
                    unpriced = error
            with books.writing():
                booked += _enter(books, list(filter(None, calls)))
    if unpriced:
        raise unpriced
    return booked


def _enter(books: Books, calls: list[Call]) -> list[Call]:
    rows, entered = books.ledger.calls, []
    labels = dict.fromkeys(map(labels_of, calls))
    # First see what has aged out, or a threshold that re-armed meanwhile would be missed.
    for each in labels:
        books.notice(each)
    for call in calls:
        known = rows.with_reply(call.reply_id or "")
        if known is None:
            rows.add(call)
        elif known.id == call.id and _progress(call) > _progress(known):
            rows.replace(known, call)
        else:
            continue
        entered.append(call)
    for each in labels:
        books.notice(each)
    return entered


def _progress(call: Call) -> tuple[int, bool]:
    return call.output_tokens, not call.estimated
