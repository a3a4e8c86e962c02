"""A run's terms: what was asked for, within what the run around it allows."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from router.agents.project import project_of
from router.clients.run_terms import WITHIN, RunTerms, decode_terms, terms_in
from router.config.budgets import from_environment
from router.config.document import parse_flag
from router.pricing.money import parse_usd
from router.types import Nanos

TERMS = "ROUTER_TERMS"
"""The terms again, for a nested run whose parent hid the key from it."""
LABEL_VARIABLES = {label: f"ROUTER_{label.upper()}" for label in ("session", "project", "wave", "agent")}


class Cap(NamedTuple):
    usd: Nanos
    then_free: bool


class Run(NamedTuple):
    terms: RunTerms
    cap: Cap | None
    shares_session: bool
    """Other programs may be spending under the same session."""
    environ: dict[str, str]
    """The one given, with the COST_BUDGET_ variables now speaking of this run alone."""


def outer_terms(environ: Mapping[str, str]) -> RunTerms:
    """Those of the run that this process is part of, or of the key that `route env` gave it."""
    if encoded := environ.get(TERMS):
        return decode_terms(encoded)
    return terms_in(environ.get("ROUTER_API_KEY", "")) or RunTerms()


def within(outer: RunTerms, asked: RunTerms) -> RunTerms:
    return RunTerms(
        session=outer.session or asked.session,
        project=asked.project or outer.project,
        wave=asked.wave or outer.wave,
        agent=asked.agent or outer.agent,
        private=outer.private or asked.private,
        local=outer.local or asked.local,
        wait=asked.wait or outer.wait,
    )


def plan_run(asked: RunTerms, budget: Nanos | None, then_free: bool, environ: Mapping[str, str]) -> Run:
    environ, outer = dict(environ), outer_terms(environ)
    limits = [limit for limit in (budget, _take_unscoped_budget(environ)) if limit is not None]
    cap = Cap(min(limits), then_free) if limits else None
    terms = within(outer, asked)
    if terms.project is None:
        with suppress(FileNotFoundError):
            terms = replace(terms, project=project_of(Path.cwd()))
    # A session has one cap, and the lowest stands, so a second one needs a session inside the first.
    if terms.session and not (cap and outer.session):
        return Run(terms, cap, True, environ)
    session = (
        f"{outer.session}{WITHIN}{secrets.token_hex(4)}" if outer.session else f"run-{secrets.token_hex(6)}"
    )
    return Run(replace(terms, session=session), cap, False, environ)


def _take_unscoped_budget(environ: dict[str, str]) -> Nanos | None:
    """With no scope these variables limit this run, where they would otherwise limit the whole ledger."""
    if environ.get("COST_BUDGET_SCOPE", "").strip():
        return None
    usd = None
    if not from_environment(environ, "COST_BUDGET_OVERRIDE", parse_flag):
        usd = from_environment(environ, "COST_BUDGET_USD", parse_usd)
        environ.pop("COST_BUDGET_USD", None)
    if any(environ.get(name, "").strip() for name in ("COST_BUDGET_USD", "COST_BUDGET_TOKENS")):
        environ["COST_BUDGET_SCOPE"] = "session"
    return usd
