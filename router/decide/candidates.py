"""Weighs each option for one request: its size there, its likely cost, and whether it could serve at all."""

from typing import NamedTuple

from router.decide.roster import Roster, Wish
from router.decide.ticket import Ticket
from router.errors import BadRequest, NotFound
from router.pricing.sizing import Size, likely_cost, size_after
from router.routing.options import Candidate, Option, is_agent_work, unfitness
from router.store.conversations import Turn, conversation_id
from router.store.ledger import Ledger
from router.types import Nanos

WORTH_LOOKING_UP = 4096
"""Tokens from which even a first turn is looked up, in case the provider has counted it before."""


class Field(NamedTuple):
    candidates: list[Candidate]
    wish: Wish
    work: str
    last_turn: Turn | None
    cache_worth: Nanos


def weigh(ledger: Ledger, roster: Roster, ticket: Ticket, *, as_if_ready: bool = False) -> Field:
    request, caller = ticket.request, ticket.caller
    wish = roster.wish(request.model, caller.login is not None, request.format == "embeddings")
    work = "agent" if is_agent_work(request) else ticket.assessment.task_type
    kept_tokens: int | None = 0
    last_turn = None
    if request.kept_history:
        wish, kept_tokens = _with_kept_history(ledger, wish, ticket, request.kept_history)
    elif request.follows_up or ticket.size.likely > WORTH_LOOKING_UP:
        last_turn = ledger.conversations.last_turn(conversation_id(request.opening, caller.labels))

    candidates, cache_worth, output = [], 0, ticket.expected_output
    for option in wish.options:
        size = _size_on(option, ticket, last_turn, kept_tokens, ledger.now)
        cost = 0 if option.tier == "free" else likely_cost(option.tariff, ledger.now, size, output)
        if size.cached and cost:
            cache_worth = likely_cost(option.tariff, ledger.now, size._replace(cached=0), output) - cost
        candidate = Candidate(option, option.scores[work], size, cost)
        if unfit := unfitness(option.offer, request, caller, size):
            candidate.rule_out(*unfit)
        missing = option.offer.engine.missing
        if missing and not as_if_ready and candidate.obstacle != "forbidden":
            candidate.rule_out("unready", f"is not ready: {missing}")
        candidates.append(candidate)
    return Field(candidates, wish, work, last_turn, cache_worth)


def _size_on(option: Option, ticket: Ticket, last: Turn | None, kept_tokens: int | None, now: int) -> Size:
    size = ticket.size
    if kept_tokens is None:
        # History of unknown length may fill the model.
        return Size(size.likely, max(size.most, option.offer.context))
    if kept_tokens:
        return Size(size.likely + kept_tokens, size.most + kept_tokens)
    if last and last.prompt_tokens and last.served_by == option.name:
        parts = ticket.request.parts
        return size_after(parts, size, last.digests, last.prompt_tokens, warm=now < last.warm_until)
    return size


def _with_kept_history(ledger: Ledger, wish: Wish, ticket: Ticket, history: str) -> tuple[Wish, int | None]:
    """History that a provider keeps cannot move. Gives the options left, and its length if that is known."""
    key, format = ticket.caller.labels.key, ticket.request.format
    earlier = ledger.calls.with_reply(history)
    if key and (earlier is None or earlier.key != key):
        raise NotFound(f"This key made no reply {history[:80]!r}; send the whole conversation instead.")
    options = tuple(
        option
        for option in wish.options
        if format in option.offer.engine.formats
        and (earlier is None or earlier.engine == option.offer.engine.name)
    )
    if not options:
        keeper = f"{earlier.engine} gave that reply, and" if earlier else "here"
        raise BadRequest(
            f"The request builds on {history[:80]!r}, which is not in its body; {keeper} no engine that this "
            "`model` allows keeps such history. Send the whole conversation instead."
        )
    if earlier is None or earlier.estimated:
        return wish._replace(options=options), None
    prompt = earlier.input_tokens + earlier.cache_read_tokens + earlier.cache_create_tokens
    return wish._replace(options=options), prompt + earlier.output_tokens
