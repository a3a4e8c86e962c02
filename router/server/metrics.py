"""`/metrics`, for Prometheus. Counters tell what this proxy has booked, and gauges how the ledger stands."""

import asyncio
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from router.booking import Books
from router.budget.limits import Standing
from router.decide.status import steering_now
from router.errors import EngineFailure, Forbidden, RouterError
from router.gateway import Gateway
from router.pricing.money import to_usd
from router.server.visits import Door, Visit
from router.types import MODES, SECOND, Call, Caller

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""Set for workers. prometheus_client then keeps their counts in files there, which any of them can add up."""
MOST_MODELS = 100
"""Clients can name models, so later ones share the label `other`."""
SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
TOKEN_CLASSES = ("input", "output", "cache_read", "cache_write")
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_NANOS = "router_cost_nanodollars"


def attach(app: web.Application, door: Door, gateway: Gateway) -> None:
    tally, desk = Tally(), gateway.desk
    desk.on_booked.append(tally.count_call)
    desk.on_failover.append(tally.count_failover)
    desk.on_refused.append(tally.count_refusal)

    async def metrics(visit: Visit) -> web.Response:
        if visit.key:
            raise Forbidden("The metrics cover everyone's calls, so they need the owner's key.")
        gauges = await desk.look(lambda books: list(_gauges(books)))
        text = await asyncio.to_thread(lambda: generate_latest(_Scrape([*tally.families(), *gauges])))
        return web.Response(body=text, headers={"content-type": _CONTENT_TYPE})

    app.router.add_get("/metrics", door.guarding(metrics))


class _Scrape(NamedTuple):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


class _Series(NamedTuple):
    """One kind of call's counters, kept because looking one up by its labels costs more than counting."""

    calls: Counter
    amounts: tuple[Counter, ...]
    seconds: Histogram


class Tally:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, registry=registry)

        self._calls = counter("router_calls", "Calls booked.", "engine", "model", "outcome")
        self._tokens = counter("router_tokens", "Tokens booked.", "engine", "model", "class")
        # Whole numbers, since a sum of dollars in floating point would drift from the ledger.
        self._cost = counter(_NANOS, "Cost booked, in US dollars.", "engine", "model")
        self._failovers = counter(
            "router_failovers", "Requests that moved on after a failure.", "from_engine", "to_engine"
        )
        self._refusals = counter("router_refusals", "Requests that the proxy turned away.", "reason")
        self._seconds = Histogram(
            "router_call_duration_seconds",
            "From sending a call to the end of its answer.",
            ["engine"],
            buckets=SECONDS,
            registry=registry,
        )
        self._models: set[str] = set()
        self._series: dict[tuple[str, str, str], _Series] = {}

    def count_call(self, call: Call) -> None:
        if len(self._models) < MOST_MODELS:
            self._models.add(call.model)
        kind = call.engine, call.model if call.model in self._models else "other", call.outcome
        series = self._series.get(kind) or self._series.setdefault(kind, self._new_series(*kind))
        series.calls.inc()
        tokens = call.input_tokens, call.output_tokens, call.cache_read_tokens, call.cache_create_tokens
        for counter, amount in zip(series.amounts, (call.cost, *tokens), strict=True):
            if amount:
                counter.inc(amount)
        if call.duration is not None:
            series.seconds.observe(call.duration / SECOND)

    def count_failover(self, failed: str, chosen: str) -> None:
        self._failovers.labels(failed, chosen).inc()

    def count_refusal(self, error: RouterError) -> None:
        # An engine's failure is counted already, as a call.
        if not isinstance(error, EngineFailure):
            self._refusals.labels(error.code).inc()

    def families(self) -> Iterator[Metric]:
        """With every worker's counts."""
        registry = self._registry
        if os.environ.get(SHARED_FOLDER):
            MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
        for family in registry.collect():
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            yield _in_dollars(family) if family.name == _NANOS else family

    def _new_series(self, engine: str, model: str, outcome: str) -> _Series:
        tokens = (self._tokens.labels(engine, model, name) for name in TOKEN_CLASSES)
        return _Series(
            self._calls.labels(engine, model, outcome),
            (self._cost.labels(engine, model), *tokens),
            self._seconds.labels(engine),
        )


def _in_dollars(nanos: Metric) -> Metric:
    dollars = CounterMetricFamily("router_cost_usd", nanos.documentation)
    for sample in nanos.samples:
        dollars.add_sample("router_cost_usd_total", sample.labels, to_usd(int(sample.value)))
    return dollars


def _gauges(books: Books) -> Iterator[Metric]:
    steering, standings = steering_now(books, Caller())
    mode = GaugeMetricFamily("router_mode", "1 for the routing mode in force.", labels=["mode"])
    for each in MODES:
        mode.add_metric([each], each == steering.mode)
    yield mode

    labels = ["budget", "unit"]
    used = GaugeMetricFamily("router_budget_used", "Settled use in the budget's window.", labels=labels)
    held = GaugeMetricFamily("router_budget_held", "Held by calls in flight.", labels=labels)
    limit = GaugeMetricFamily("router_budget_limit", "The limit, with any override.", labels=labels)
    ratio = GaugeMetricFamily("router_budget_used_ratio", "Use as a part of the limit.", labels=["budget"])
    # A budget for each session or project has no bound on its buckets.
    for standing in (standing for standing in standings if not standing.budget.per):
        name = standing.budget.name
        if standing.limit is not None:
            ratio.add_metric([name], standing.percent / 100)
        for family, amount in ((used, standing.used), (held, standing.held), (limit, standing.limit)):
            if amount is not None and standing.source != "provider":
                family.add_metric([name, standing.budget.measure], _in_its_unit(standing, amount))
    yield from (used, held, limit, ratio)


def _in_its_unit(standing: Standing, amount: int) -> float:
    return to_usd(amount) if standing.budget.measure == "usd" else amount
