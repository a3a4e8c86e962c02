"""What an attempt leaves in the ledger once it is over, however it ended."""

from typing import NamedTuple

from msgspec.structs import replace

from router.booking import Books, health
from router.booking.rows import priced, seen_usage
from router.booking.terms import account_name
from router.decide.roster import Roster
from router.decide.ticket import Decision, Ticket
from router.errors import EngineFailure, SettingsError
from router.pricing.sizing import Account
from router.pricing.tariff import Tariff, listed_tier
from router.store.conversations import Turn, conversation_id, pack
from router.types import HOUR, MINUTE, SECOND, Call, Micros, Outcome, Reading, Usage

SHORT_CACHE_LIFE, LONG_CACHE_LIFE = 5 * MINUTE, HOUR
SMALLEST_CACHED_PROMPT = 1024
SILENT_TOKENS_A_SECOND = 100


class Ending(NamedTuple):
    ticket: Ticket
    decision: Decision
    reading: Reading
    outcome: Outcome
    duration: Micros
    failure: EngineFailure | None = None


def settle(books: Books, roster: Roster, ending: Ending) -> Call | None:
    """None for a call that was never sent: its client left, or it cannot be put to this engine."""
    ticket, decision, reading, outcome, _, failure = ending
    labels, offer = ticket.caller.labels, decision.option.offer
    if not reading.billable and (outcome == "cancelled" or (failure and failure.kind == "unfit")):
        books.release(decision.worst_case.id)
        return None
    if reading.plan_windows and offer.engine.billing == "subscription":
        books.note_plan(labels, reading.plan_windows)
    call = books.settle(_row(roster, ending))
    if outcome == "ok":
        if health.rests(books.ledger):
            health.note_success(books.ledger, health.rest_name(offer, labels))
        _note_turn(books, ending)
        _note_account(books, ending)
    elif failure and health.note_failure(books.ledger, health.rest_name(offer, labels), failure):
        books.crossings.alert("engine_down", "warn", f"{offer.engine.name} is resting. {failure}", labels)
    return call


def _row(roster: Roster, ending: Ending) -> Call:
    ticket, decision, reading, outcome, duration, _ = ending
    worst = decision.worst_case
    call = replace(
        worst, at=worst.at + duration, outcome=outcome, duration=duration, reply_id=reading.reply_id
    )
    if not reading.billable:
        return priced(replace(call, outcome="error", estimated=False), ())
    if reading.counted:
        usage = reading.usage
    elif outcome != "ok" and not reading.output_bytes and (outcome == "timeout" or not ticket.request.stream):
        # The provider may have finished the whole answer out of our sight.
        if sum(part.prompt for part in reading.usage) <= worst.input_tokens:
            return call
        usage = _with_output(reading.usage, worst.output_tokens)
    else:
        usage = seen_usage(
            reading, decision.choice.size.likely, generates=ticket.request.format != "embeddings"
        )
        if outcome == "cancelled" and not reading.output_bytes:
            # A model that has said nothing yet has been reasoning, which is billed.
            usage = _with_output(usage, min(worst.output_tokens, duration * SILENT_TOKENS_A_SECOND // SECOND))
    tariffs = [_tariff(roster, decision, part) for part in usage]
    is_listed = all(decision.option.tariff.lists(call.at, part.service_tier) for part in usage)
    is_exact = is_listed or reading.charged is not None or call.billing == "free"
    call.estimated = not (reading.counted and is_exact) or None in tariffs
    parts = [(part, tariff or decision.option.tariff) for part, tariff in zip(usage, tariffs, strict=True)]
    return priced(call, parts, reading.charged)


def _with_output(usage: tuple[Usage, ...], least: int) -> tuple[Usage, ...]:
    return *usage[:-1], replace(usage[-1], output=max(usage[-1].output, least))


def _tariff(roster: Roster, decision: Decision, usage: Usage) -> Tariff | None:
    """None where part of the work was done by another model, which has no price."""
    offer = decision.option.offer
    if usage.model in (None, offer.bare_model) or offer.engine.billing == "free":
        return decision.option.tariff
    try:
        return roster.prices.tariff(f"{offer.engine.provider}/{usage.model}")
    except SettingsError:
        return None


def _note_account(books: Books, ending: Ending) -> None:
    """An account can be set to dearer terms than requests ask for, and only its replies show that."""
    request, option = ending.ticket.request, ending.decision.option
    if option.tier == "free" or not ending.reading.usage or request.region:
        return
    name, usage = account_name(option.offer.engine.name), ending.reading.usage[0]
    known = books.ledger.state.get(name, Account)
    tier, region = known or Account()
    unasked_tier = usage.service_tier if request.service_tier in (None, "auto") else None
    if listed_tier(unasked_tier):
        tier = unasked_tier
    if usage.region in option.tariff.regions:
        region = usage.region
    if (tier, region) != known:
        books.ledger.state.put(name, Account(tier, region))


def _note_turn(books: Books, ending: Ending) -> None:
    request, decision, reading = ending.ticket.request, ending.decision, ending.reading
    if request.format == "embeddings" or ending.ticket.caller.side_call:
        return
    now = books.ledger.now
    # With several passes or a provider's own tools, the count is not that of the prompt which was sent.
    usage = reading.usage[0] if reading.counted and len(reading.usage) == 1 else None
    counted = usage.prompt if usage and not usage.web_searches and not request.kept_history else None
    caches_unasked = decision.option.offer.engine.provider != "anthropic"
    warm = usage and (
        usage.prompt > usage.input or (caches_unasked and usage.prompt >= SMALLEST_CACHED_PROMPT)
    )
    life = LONG_CACHE_LIFE if request.cache_writes == "long" else SHORT_CACHE_LIFE
    turn = Turn(
        asked=request.model,
        mode=decision.mode,
        home=decision.home,
        served_by=decision.option.name,
        prompt_tokens=counted,
        warm_until=now + life if warm else 0,
        packed_digests=pack(request.parts),
    )
    books.ledger.conversations.note(conversation_id(request.opening, ending.ticket.caller.labels), turn, now)
