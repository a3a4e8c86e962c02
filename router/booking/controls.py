"""What a budget's owner can do to it. Each change is audited, and every process obeys it at once."""

from msgspec import Struct
from msgspec.structs import replace

from router.booking import Books
from router.booking.keys import team_key
from router.booking.rows import labels_of
from router.booking.standings import session_cap_budget
from router.booking.terms import (
    MODE_FLOOR,
    UNTOUCHED,
    WAVE_PLAN,
    Change,
    Control,
    Override,
    SessionCap,
    control_name,
)
from router.budget.limits import Budget, Standing
from router.budget.modes import steering
from router.budget.waves import WavePlan
from router.budget.windows import roughly
from router.config.budgets import ENVIRONMENT, ENVIRONMENT_TOKENS, SESSION_CAP, WAVE_POOL, format_amount
from router.config.document import suggestion
from router.errors import BadRequest, NotFound
from router.pricing.money import format_usd
from router.types import LABELS, MODES, Call, Caller, Labels, Mode, Nanos


class Target(Struct, frozen=True):
    """A budget, or one bucket of it."""

    budget: Budget
    labels: Labels
    stated_here: bool = True
    """False for a budget that only some other program's environment gives a limit."""

    @property
    def label(self) -> str | None:
        return getattr(self.labels, self.budget.per) if self.budget.per else None

    @property
    def title(self) -> str:
        per = self.budget.per
        bucket = f" ({per} {self.label})" if self.label else f" (every {per})" if per else ""
        return f"Budget '{self.budget.name}'{bucket}"


def find(books: Books, name: str | None, labels: Labels) -> Target:
    """With no name: the cap or the one budget that goes with the label given, or else `spend`."""
    budgets = {budget.name: budget for budget in books.settings.budgets}
    caps = books.ledger.state.each(f"cap/{labels.session}\n", SessionCap) if labels.session else {}
    for key, cap in caps.items():
        if labels.key in (None, key):
            budgets[SESSION_CAP] = session_cap_budget(cap)
    if (team := team_key(books.ledger, labels.key)) and team.budget:
        budgets[team.budget.name] = team.budget
    if plan := wave_plan(books):
        budgets[WAVE_POOL] = books.standings.wave_pool(plan).budget
    given = [label for label in LABELS if getattr(labels, label)]
    if name is None and given:
        names = [name for name, budget in budgets.items() if budget.per in given]
        if len(names) != 1:
            hint = f"choose with --name: {', '.join(names)}" if names else f"leave out --{given[0]}"
            raise BadRequest(f"{len(names) or 'No'} budgets are kept per {given[0]} here; {hint}.")
        name = names[0]
    name = (name or "spend").strip().lower()
    if name in (ENVIRONMENT, ENVIRONMENT_TOKENS) and name not in budgets:
        elsewhere = Budget(
            name=name,
            measure="usd" if name == ENVIRONMENT else "tokens",
            limit=0,
            per=given[0] if given else None,
            steer=False,
            source="environment",
        )
        return Target(elsewhere, labels, stated_here=False)
    if name not in budgets:
        hint = suggestion(name, budgets) if budgets else f"add one in {books.settings.file}"
        if name == SESSION_CAP:
            hint = "give the --session of a run that has a cap"
        raise NotFound(f"There is no budget {name[:80]!r}; {hint}")
    if given and budgets[name].per not in given:
        raise BadRequest(f"Budget '{name}' is not kept per {given[0]}; leave out --{given[0]}.")
    return Target(budgets[name], labels)


def set_limit(books: Books, target: Target, limit: int | None) -> str:
    """None lifts the limit. Overrides end, so that the limit is what was typed."""
    budget = target.budget
    stated = budget.named_limits.get(target.label or "", budget.limit) if target.stated_here else None
    change = Change(limit=limit, measure=budget.measure, replaces=stated, at=books.ledger.now)
    control = replace(_control(books, target), change=change, overrides=())
    if limit is None:
        return _apply(books, target, control, "unlimited", "is now unlimited")
    return _apply(books, target, control, "set", f"is set to {format_amount(budget.measure, limit)}")


def reset(books: Books, target: Target) -> str:
    standing = books.standings.one(target.budget, target.labels)
    if not target.label:
        books.ledger.meters.drop_span(standing.window, standing.since)
    control = replace(_control(books, target), reset_at=books.ledger.now, overrides=())
    return _apply(books, target, control, "reset", "counts from zero again; its limit and history are kept")


def override(books: Books, target: Target, amount: int) -> str:
    now, window = books.ledger.now, target.budget.window
    control = _control(books, target)
    more = Override(amount, window.end(now) if window else None)
    current = tuple(earlier for earlier in control.overrides if not earlier.until or earlier.until > now)
    plan = wave_plan(books)
    if plan and target.budget.name == WAVE_POOL:
        books.ledger.state.put(WAVE_PLAN, replace(plan, excused=plan.current))
    lasting = f"for {roughly(more.until - now)}" if more.until else "until it is reset"
    text = f"allows {format_amount(target.budget.measure, amount)} more, {lasting}"
    return _apply(books, target, replace(control, overrides=(*current, more)), "override", text)


def correct(books: Books, call_id: str, cost: Nanos) -> tuple[Call, str]:
    call = books.ledger.calls.get(call_id.strip().lower()) or books.ledger.calls.get(call_id.strip())
    if call is None:
        raise NotFound(
            f"There is no call {call_id[:80]!r}; take its id from the export or from x-route-call."
        )
    billing = "paid" if cost else call.billing
    corrected = replace(call, cost=cost, list_cost=cost, cache_saving=0, billing=billing, estimated=False)
    if call.outcome == "recorded" and not cost:
        # A record that was a mistake would otherwise go on filling the token budgets.
        corrected.input_tokens = corrected.output_tokens = corrected.cache_read_tokens = 0
        corrected.cache_create_tokens = corrected.cache_create_long_tokens = 0
    books.ledger.calls.replace(call, corrected)
    text = f"Call {call.id} is corrected from {format_usd(call.cost)} to {format_usd(cost)}."
    books.audit("correct", text)
    books.notice(labels_of(call))
    return corrected, text


def hold_mode(books: Books, floor: Mode) -> str:
    """The loosest mode lets the budgets decide."""
    standings: list[Standing] = books.standings.of(Caller())
    before, after = steering(standings, books.standings.mode_floor()).mode, steering(standings, floor).mode
    books.ledger.state.put(MODE_FLOOR, MODES.index(floor) or None)
    text = "The mode follows the budgets" if floor == MODES[0] else f"The mode is held at {floor} or tighter"
    books.audit("mode", f"{text}.")
    if before != after:
        books.crossings.mode_changed(before, after, text, Labels())
    return f"{text}."


def wave_plan(books: Books) -> WavePlan | None:
    return books.ledger.state.get(WAVE_PLAN, WavePlan)


def plan_waves(books: Books, pool: Nanos, count: int) -> str:
    plan = WavePlan(pool=pool, count=count, started_at=books.ledger.now)
    first = format_usd(plan.next_share(pool))
    text = f"{format_usd(pool)} is shared over {count} waves; the first gets {first}."
    return _replace_waves(books, plan, text)


def end_waves(books: Books) -> str:
    return _replace_waves(books, None, "The wave plan has ended.")


def _replace_waves(books: Books, plan: WavePlan | None, text: str) -> str:
    if earlier := wave_plan(books):
        books.ledger.meters.drop_span(None, earlier.started_at)
    books.ledger.state.put(WAVE_PLAN, plan)
    books.ledger.state.put(control_name(WAVE_POOL), None)
    books.audit("waves", text, WAVE_POOL)
    return text


def _control(books: Books, target: Target) -> Control:
    return books.ledger.state.get(control_name(target.budget.name, target.label), Control) or UNTOUCHED


def _apply(books: Books, target: Target, control: Control, kind: str, what: str) -> str:
    books.ledger.state.put(control_name(target.budget.name, target.label), control)
    text = f"{target.title} {what}."
    books.audit(kind, text, target.budget.name)
    books.notice(target.labels)
    return text
