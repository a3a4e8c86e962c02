"""What some work would cost in each mode, and whether the budgets have room for it."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec.structs import replace

from router.booking import Books
from router.budget.limits import Amounts, Standing
from router.budget.modes import step_at
from router.decide.candidates import Field, weigh
from router.decide.roster import Roster
from router.decide.status import steering_now
from router.decide.supposing import choice_in
from router.decide.ticket import Ticket, open_ticket, task_request
from router.errors import BadRequest
from router.pricing.money import to_usd
from router.pricing.sizing import Size
from router.reports.habits import Habits
from router.reports.steps import Step
from router.routing.options import Candidate
from router.types import MODES, Caller, Labels, Mode, Nanos

ASSUMED_INPUT_TOKENS = 10_000


class Tokens(NamedTuple):
    """Of one call."""

    input: int
    cached: int
    output: int
    basis: str
    """Where the output's length comes from."""
    assumed: bool = False
    """Nothing told the input's length."""


class Item(NamedTuple):
    step: Step
    tokens: Tokens
    choices: dict[Mode, Candidate | None]

    def amounts(self, mode: Mode) -> Amounts:
        """What it takes of the budgets."""
        choice, calls, tokens = self.choices[mode], self.step.all_calls, self.tokens
        if choice is None or choice.option.tier == "free":
            return Amounts()
        counted = tokens.input - tokens.cached + tokens.output
        return Amounts(choice.cost * calls, counted * calls, tokens.output * calls, calls)


class Balance(NamedTuple):
    """Of a budget with a bucket for each wave or agent, the bucket that ends up with least."""

    standing: Standing
    needed: int

    @property
    def after(self) -> int:
        return self.standing.left - self.needed

    @property
    def fits(self) -> bool:
        standing = self.standing
        if standing.pauses and standing.left <= 0:
            return False
        return not (standing.budget.hard and self.needed and self.after < 0)


class Prospect(NamedTuple):
    """The whole of the work, in one mode."""

    cost: Nanos
    calls_by_engine: Counter[str]
    unserved: int
    """Calls that no engine could take."""
    balances: list[Balance]

    @property
    def fits(self) -> bool:
        return not self.unserved and all(balance.fits for balance in self.balances)


class Estimate(NamedTuple):
    mode: Mode
    mode_after: Mode
    items: list[Item]
    prospects: dict[Mode, Prospect]
    unready: list[str]
    """Engines that were left out."""


def estimate(
    books: Books, roster: Roster, steps: Sequence[Step], caller: Caller, mode: Mode | None
) -> Estimate:
    """Itemised in `mode`, or in the mode that the budgets call for now."""
    habits = Habits(books.ledger, roster.settings.ratios)
    unready = list(dict.fromkeys(o.offer.engine.name for o in roster.options if o.offer.engine.missing))
    none_ready = len(unready) == len(roster.settings.engines)
    known: dict[Step, Item] = {}
    items = []
    for step in steps:
        alike = replace(step, phase=None, wave=None, count=1, repeats=1, calls=1)
        if alike not in known:
            ticket, tokens = _ticket(step, caller, habits)
            field = weigh(books.ledger, roster, ticket, as_if_ready=none_ready)
            known[alike] = Item(step, tokens, {each: choice_in(each, field, ticket) for each in MODES})
            if not any(known[alike].choices.values()):
                raise _unservable(step, field)
        items.append(known[alike]._replace(step=step))
    labelled = {
        labels: replace(caller, labels=labels) for labels in {_labels(step, caller) for step in steps}
    }
    by_labels = {labels: books.standings.of(each) for labels, each in labelled.items()}
    standings = [by_labels[_labels(step, caller)] for step in steps]
    prospects = {each: _prospect(each, items, standings) for each in MODES}
    mode = mode or steering_now(books, caller, "paid")[0].mode
    steps_after = [
        step_at(standing.percent_at(standing.used + needed), roster.settings.mode_thresholds)
        for standing, needed in prospects[mode].balances
        if standing.budget.steer
    ]
    return Estimate(
        mode, MODES[max([MODES.index(mode), *steps_after])], items, prospects, [] if none_ready else unready
    )


def _ticket(step: Step, caller: Caller, habits: Habits) -> tuple[Ticket, Tokens]:
    request = task_request(step.task or step.agent or "", step.model)
    if step.tools or (step.tools is None and step.task_type is None):
        request.needs |= {"tools"}
    ticket = open_ticket(request, replace(caller, task=step.task_type or (None if step.task else "general")))
    tokens = _tokens(step, ticket, habits)
    ticket.size = Size(tokens.input, tokens.input, tokens.cached)
    ticket.assessment = replace(ticket.assessment, expected_output_tokens=tokens.output)
    return ticket, tokens


def _tokens(step: Step, ticket: Ticket, habits: Habits) -> Tokens:
    if step.agent is None and step.input_tokens is None:
        return _tokens_of_task(step, ticket, habits)
    history = habits.of_agent(step.agent or "") or habits.of_agent(step.kind or "")
    usual = history.prompt // history.calls if history else ASSUMED_INPUT_TOKENS
    prompt = max(usual, ticket.size.likely) if step.input_tokens is None else step.input_tokens
    cached = prompt * history.cached // history.prompt if history else 0
    if step.output_tokens is not None:
        output, basis = step.output_tokens, "stated"
    elif history and step.ratio is None:
        output, basis = round(Decimal(prompt * history.output) / history.prompt), f"{history.calls:,} calls"
    else:
        ratio = habits.ratio(step.kind or step.agent) if step.ratio is None else step.ratio
        output, basis = round(prompt * ratio), f"ratio {ratio.normalize():f}"
    return Tokens(prompt, cached, output, basis, assumed=step.input_tokens is None and not history)


def _tokens_of_task(step: Step, ticket: Ticket, habits: Habits) -> Tokens:
    """A short task can have a long answer, so no ratio applies."""
    prompt = ticket.size.likely
    if step.output_tokens is not None:
        return Tokens(prompt, 0, step.output_tokens, "stated")
    if history := habits.of_task(ticket.assessment.task_type):
        return Tokens(prompt, 0, history.output // history.calls, f"{history.calls:,} calls")
    return Tokens(prompt, 0, ticket.expected_output, "predicted")


def _unservable(step: Step, field: Field) -> BadRequest:
    reasons = " ".join({c.engine: f"{c.engine} {c.detail.rstrip('.')}." for c in field.candidates}.values())
    too_long = any(candidate.obstacle == "length" for candidate in field.candidates)
    remedy = " Tokens are for one call; spread them over `calls`." if too_long else ""
    return BadRequest(f"No engine can serve {step.agent or 'the task'}. {reasons}{remedy}")


def _labels(step: Step, caller: Caller) -> Labels:
    wave = step.wave and (f"{step.phase} / {step.wave}" if step.phase else step.wave)
    return replace(caller.labels, wave=wave or caller.labels.wave, agent=step.agent)


def _prospect(mode: Mode, items: list[Item], standings: list[list[Standing]]) -> Prospect:
    cost, unserved = 0, 0
    engines: Counter[str] = Counter()
    buckets: dict[str, Balance] = {}
    for item, applying in zip(items, standings, strict=True):
        step, choice, amounts = item.step, item.choices[mode], item.amounts(mode)
        cost += amounts.usd
        if choice:
            engines[choice.option.name] += step.all_calls
        else:
            unserved += step.all_calls
        for standing in applying:
            if standing.limit is not None and "paid" in standing.payers:
                # Each run of a repeated wave has a bucket to itself.
                runs = step.repeats if standing.budget.per == "wave" and step.wave else 1
                earlier = buckets[standing.bucket].needed if standing.bucket in buckets else 0
                buckets[standing.bucket] = Balance(
                    standing, earlier + amounts[standing.budget.measure] // runs
                )
    tightest: dict[str, Balance] = {}
    for balance in buckets.values():
        name = balance.standing.budget.name
        tightest[name] = min(tightest.get(name, balance), balance, key=lambda each: (each.fits, each.after))
    return Prospect(cost, engines, unserved, list(tightest.values()))


def estimate_json(estimate: Estimate) -> dict[str, Any]:
    prospect = estimate.prospects[estimate.mode]
    return {
        "mode": estimate.mode,
        "mode_after": estimate.mode_after,
        "estimated_cost": to_usd(prospect.cost),
        "fits": prospect.fits,
        "items": [_item_json(item, estimate.mode) for item in estimate.items],
        "budgets": [_balance_json(balance) for balance in prospect.balances],
        "modes": {
            mode: {
                "estimated_cost": to_usd(each.cost),
                "fits": each.fits,
                "calls": dict(each.calls_by_engine),
                "unserved_calls": each.unserved,
            }
            for mode, each in estimate.prospects.items()
        },
        "unready_engines": estimate.unready,
    }


def _item_json(item: Item, mode: Mode) -> dict[str, Any]:
    step, tokens, choice = item.step, item.tokens, item.choices[mode]
    return {
        "phase": step.phase,
        "wave": step.wave,
        "agent": step.agent,
        "calls": step.all_calls,
        "input_tokens": tokens.input * step.all_calls,
        "cache_read_tokens": tokens.cached * step.all_calls,
        "output_tokens": tokens.output * step.all_calls,
        "basis": tokens.basis,
        "input_assumed": tokens.assumed,
        "engine": choice and choice.engine,
        "model": choice and choice.option.offer.model,
        "estimated_cost": to_usd(item.amounts(mode).usd),
    }


def _balance_json(balance: Balance) -> dict[str, Any]:
    standing = balance.standing
    amounts = {"remaining": standing.left, "needed": balance.needed, "remaining_after": balance.after}
    in_dollars = standing.budget.measure == "usd"
    return {
        "name": standing.budget.name,
        "label": standing.label,
        "unit": standing.budget.measure,
        **{name: to_usd(amount) if in_dollars else amount for name, amount in amounts.items()},
        "fits": balance.fits,
    }
