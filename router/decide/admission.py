"""Budget status, mode, ranked candidates, hold: in one transaction, so that no other call gets between."""

from collections.abc import Mapping
from typing import NamedTuple

from router.booking import Books
from router.booking.health import rest_name, rests
from router.booking.keys import team_key
from router.booking.terms import WAVE_PLAN
from router.budget.limits import Standing
from router.budget.modes import Steering, steering, tighter
from router.budget.waves import WavePlan
from router.decide.candidates import weigh
from router.decide.claims import Claim, claim_of
from router.decide.pace import bar_of
from router.decide.refusals import Blocks, Refusal, no_way, overrun_wave, paused, too_fast, too_many_holds
from router.decide.roster import Roster
from router.decide.ticket import Decision, Ticket
from router.decide.warnings import warning_of
from router.errors import BudgetRefusal, LedgerError
from router.routing.options import Candidate
from router.routing.policy import Ranking, Situation, rank
from router.store import scopes
from router.store.calls import new_id
from router.types import MODES, Billing, Call


class Wait(NamedTuple):
    """Only other calls' holds stand in the way."""

    bucket: str
    amount: int


class Terms(NamedTuple):
    """How this try at admission goes."""

    may_wait: bool = False
    promised: Mapping[str, int] = {}
    """By bucket, what the first in line is waiting for. Newcomers must leave that much."""
    outage: LedgerError | None = None
    """The ledger cannot be written, so only free engines may serve."""
    as_if_ready: bool = False


def admit(books: Books, roster: Roster, ticket: Ticket, terms: Terms) -> Decision | Wait:
    """Decide, and take the hold. A refusal is raised after it has been noted."""
    labels = ticket.caller.labels
    books.enter(ticket.caller)
    admission = _Admission(books, roster, ticket, terms)
    books.crossings.notice(admission.standings, labels, books.standings.mode_floor())
    outcome = admission.outcome()
    if isinstance(outcome, Refusal):
        if outcome.cause and isinstance(outcome.error, BudgetRefusal):
            books.crossings.refused(outcome.cause, labels, outcome.why)
        raise outcome.error
    if isinstance(outcome, Decision):
        books.start_wave(labels)
        if outcome.held:
            books.hold(outcome.worst_case)
    return outcome


def decide(books: Books, roster: Roster, ticket: Ticket, terms: Terms) -> Decision:
    """The decision alone: nothing is held or noted."""
    outcome = _Admission(books, roster, ticket, terms).outcome()
    if isinstance(outcome, Refusal):
        raise outcome.error
    assert isinstance(outcome, Decision)
    return outcome


def preview(books: Books, roster: Roster, ticket: Ticket) -> Decision:
    """What would be chosen. With no engine ready it is what would be chosen if they were."""
    wish = roster.wish(ticket.request.model, False, False)
    none_ready = all(option.offer.engine.missing for option in wish.options)
    return decide(books, roster, ticket, Terms(as_if_ready=none_ready))


class _Admission:
    def __init__(self, books: Books, roster: Roster, ticket: Ticket, terms: Terms) -> None:
        self._books, self._ticket, self._terms = books, ticket, terms
        self._now, self._prices = books.ledger.now, roster.prices
        self._key = team_key(books.ledger, ticket.caller.labels.key)
        if self._key:
            self._key.check(self._now)
        self.standings = books.standings.of(ticket.caller)
        self._field = weigh(books.ledger, roster, ticket, as_if_ready=terms.as_if_ready)
        self._fit = [candidate for candidate in self._field.candidates if candidate.obstacle is None]
        on_plan = any(c.option.offer.engine.billing == "subscription" for c in self._fit)
        self._payer: Billing = "subscription" if on_plan else "paid"
        self._steering = self._steering_of(self._payer)
        self._blocks = Blocks(self._steering)

    def outcome(self) -> Decision | Wait | Refusal:
        if refusal := self._pause() or self._past_rate():
            return refusal
        order, reason = self._ranking()
        outcome = self._first_that_can(order, order, reason, insist=False)
        if outcome is None and (resting := [c for c in order if c.obstacle == "resting"]):
            outcome = self._first_that_can(resting, order, reason, insist=True)
        if outcome is None and all(candidate.obstacle == "budget" for candidate in order):
            # The budget bars every better engine, just as free_only would.
            weak = [candidate for candidate in self._fit if candidate.obstacle == "weak"]
            outcome = self._first_that_can(weak, order, reason, insist=True)
        return outcome or no_way(self._books, self._ticket, self._field, self._blocks)

    def _steering_of(self, payer: Billing) -> Steering:
        floor = tighter(self._books.standings.mode_floor(), self._ticket.caller.mode)
        return steering([standing for standing in self.standings if payer in standing.payers], floor)

    def _pause(self) -> Refusal | None:
        for standing in self.standings:
            if standing.pauses and self._payer in standing.payers and standing.left <= 0:
                return paused(self._books, standing)
        wave = self._ticket.caller.labels.wave
        plan = self._books.ledger.state.get(WAVE_PLAN, WavePlan) if wave else None
        if plan and plan.current and wave not in plan.shares and plan.excused != plan.current:
            last = self._books.standings.wave_share(plan, plan.current)
            if last.left < 0:
                return overrun_wave(last, wave)
        return None

    def _past_rate(self) -> Refusal | None:
        if self._key and self._key.rate:
            rate = self._books.standings.quota(self._key.rate, scopes.caller(self._key.name))
            if rate.room < 1:
                return too_fast(rate, self._now)
        return None

    def _ranking(self) -> Ranking:
        ticket, field, (mode, firm, _) = self._ticket, self._field, self._steering
        if self._payer == "subscription" and MODES.index(self._steering_of("paid").mode) > MODES.index(mode):
            for candidate in self._fit:
                if candidate.option.offer.engine.billing == "paid":
                    candidate.rule_out(
                        "mode", "is paid, and the dollar budget is tighter than the subscription"
                    )
        last = field.last_turn if ticket.request.follows_up else None
        settled = last and last.mode == mode and last.asked == ticket.request.model
        situation = Situation(
            mode=mode,
            work=field.work,
            difficulty=ticket.assessment.difficulty,
            confirmed=ticket.caller.confirmed,
            firm=firm,
            side_call=ticket.caller.side_call,
            asked=field.wish.asked,
            ceiling=field.wish.ceiling,
            home=last.home if last and settled else None,
            in_tool_loop=ticket.request.in_tool_loop,
            cache_worth=field.cache_worth,
            paced_bar=bar_of(self._books, self.standings, self._payer),
        )
        ranking = rank([candidate for candidate in self._fit if candidate.obstacle is None], situation)
        if field.wish.exact and ranking.order:
            return Ranking(
                ranking.order, ticket.reason or f"{ranking.order[0].option.name} was asked for by name"
            )
        return ranking

    def _first_that_can(
        self, tries: list[Candidate], order: list[Candidate], reason: str, *, insist: bool
    ) -> Decision | Wait | Refusal | None:
        for candidate in tries:
            if not self._is_healthy(candidate, insist=insist):
                continue
            engine = candidate.option.offer.engine
            quotas = self._books.standings.quotas(engine.name)
            limits = [s for s in self.standings if s.budget.hard and engine.billing in s.payers]
            claim = claim_of(
                self._books.ledger, self._prices, candidate, self._ticket.request, limits + quotas
            )
            if not self._is_within_quota(candidate, claim, quotas):
                continue
            short = [s for s in limits if claim.amounts[s.budget.measure] > s.left]
            if pausing := next((standing for standing in short if standing.pauses), None):
                return paused(self._books, pausing, claim.amounts[pausing.budget.measure])
            if short:
                candidate.rule_out("budget", f"could cost more than budget {short[0].title} has left")
                self._blocks.note_budget(short[0], claim.amounts[short[0].budget.measure])
                continue
            if crowded := self._crowded(claim, limits):
                if self._terms.may_wait:
                    return Wait(crowded.bucket, claim.amounts[crowded.budget.measure])
                if crowded.pauses:
                    return too_many_holds(crowded)
                candidate.rule_out("quota", f"had no room beside the calls in flight on {crowded.title}")
                self._blocks.note_delay(too_many_holds(crowded).error)
                continue
            held = bool(quotas or (self._key and self._key.rate)) or engine.billing != "free"
            return self._decision(candidate, claim, order, reason, held=held)
        return None

    def _is_healthy(self, candidate: Candidate, *, insist: bool) -> bool:
        offer = candidate.option.offer
        if failure := self._ticket.failures.get(candidate.option.name):
            if failure.kind == "overflow":
                candidate.rule_out("length", "found the prompt too long")
            else:
                candidate.rule_out(
                    "failed", "cannot take this request" if failure.kind == "unfit" else "failed"
                )
            return False
        if self._terms.outage and offer.engine.billing != "free":
            candidate.rule_out("ledger", "cannot be booked while the ledger is unavailable")
            self._blocks.note_delay(self._terms.outage)
            return False
        known = rests(self._books.ledger)
        rest = known.get(rest_name(offer, self._ticket.caller.labels)) if known else None
        if rest and rest.until > self._now and (rest.firm or not insist):
            candidate.rule_out("resting", "is resting after a failure")
            if insist:
                self._blocks.note_wait(f"{candidate.engine} is resting: {rest.why}", rest.until - self._now)
            return False
        return True

    def _is_within_quota(self, candidate: Candidate, claim: Claim, quotas: list[Standing]) -> bool:
        for quota in quotas:
            if claim.amounts[quota.budget.measure] > quota.room:
                candidate.rule_out("quota", f"has used its quota for the {quota.window}")
                frees_at = quota.frees_at or self._now
                self._blocks.note_wait(f"{candidate.engine} {candidate.detail}", frees_at - self._now)
                return False
        return True

    def _crowded(self, claim: Claim, limits: list[Standing]) -> Standing | None:
        promised = self._terms.promised
        for standing in limits:
            if claim.amounts[standing.budget.measure] > standing.room - promised.get(standing.bucket, 0):
                return standing
        return None

    def _decision(
        self, choice: Candidate, claim: Claim, order: list[Candidate], reason: str, *, held: bool
    ) -> Decision:
        ticket, offer, mode = self._ticket, choice.option.offer, self._steering.mode
        choice.obstacle, choice.detail = None, ""
        first = order[0]
        if choice is not first:
            reason = f"{first.option.name} {first.detail}, so {choice.option.name} is the next best"
        if offer.engine.note:
            reason = f"{reason} ({offer.engine.note})"
        estimate = choice.cost if offer.engine.billing == "paid" else 0
        labels, amounts, last = ticket.caller.labels, claim.amounts, self._field.last_turn
        worst_case = Call(
            id=new_id("call", self._now),
            at=self._now,
            engine=offer.engine.name,
            model=offer.model,
            billing=offer.engine.billing,
            outcome="lost",
            mode=mode,
            task_type=ticket.assessment.task_type,
            reason=f"{reason}.",
            session=labels.session,
            wave=labels.wave,
            project=labels.project,
            agent=labels.agent,
            key=labels.key,
            input_tokens=amounts.tokens - amounts.output_tokens,
            output_tokens=amounts.output_tokens,
            cost=amounts.usd,
            list_cost=claim.list_cost,
            estimated_cost=estimate,
            estimated=True,
        )
        return Decision(
            choice=choice,
            mode=mode,
            reason=f"{reason}.",
            warning=warning_of(
                self.standings, self._payer, choice, ticket, self._books.settings.alerts.warning
            ),
            output_cap=claim.output_cap,
            cap_lowered=claim.cap_lowered,
            worst_case=worst_case,
            held=held,
            home=first.option.name,
            switched=bool(last and ticket.request.follows_up and last.served_by != choice.option.name),
            fallbacks=[c for c in order if c is not choice and c.obstacle is None],
            candidates=self._field.candidates,
        )
