from concurrent.futures import ThreadPoolExecutor

import httpx
from prometheus_client.parser import text_string_to_metric_families

from router.server.metrics import MOST_MODELS, Tally
from router.types import Call
from tests.simulated import Failure, Reply, Tokens
from tests.world import KEY, dollars

FRESH_CONNECTION = {"connection": "close"}


class Scrape:
    def __init__(self, proxy):
        self.text = proxy.http.get("/metrics", headers=FRESH_CONNECTION).raise_for_status().text
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        return sum(s.value for s in self.samples if s.name == name and labels.items() <= s.labels.items())


def test_counters_equal_the_ledger_and_hold_no_label_of_a_user(world, proxy):
    world.claude.script(*[Reply(tokens=Tokens(input=11, output=7, cache_read=500, cache_write=90))] * 7)
    for number in range(7):
        proxy.messages(model="PNC", stream=number % 2 == 0, headers={"x-route-session": "night-shift"})
    scrape, calls = Scrape(proxy), world.calls()
    assert scrape("router_calls_total", engine="PNC", outcome="ok") == len(calls) == 7
    assert dollars(scrape("router_cost_usd_total")) == sum(call.cost for call in calls) > 0
    assert scrape("router_cost_usd_total") == scrape("router_budget_used", budget="spend", unit="usd")
    classes = ("input", "output", "cache_read", "cache_write")
    assert [scrape("router_tokens_total", **{"class": name}) for name in classes] == [77, 49, 3500, 630]
    assert scrape("router_call_duration_seconds_count", engine="PNC") == 7
    assert "night-shift" not in scrape.text


def test_failovers_refusals_budget_use_and_mode(world, proxy):
    world.claude.script(Failure.rate_limited(retry_after=60))
    served_by = proxy.messages(headers={"x-route-task": "architecture"}).headers["x-route-engine"]
    world.spend(50)
    assert proxy.chat(model="PNX").status_code == 402
    assert proxy.chat(headers={"authorization": "Bearer wrong"}).status_code == 401
    scrape = Scrape(proxy)
    assert scrape("router_failovers_total", from_engine="PNC", to_engine=served_by) == 1
    assert scrape("router_calls_total", engine="PNC", outcome="error") == 1
    assert scrape("router_refusals_total", reason="budget_exceeded") == 1
    assert scrape("router_refusals_total", reason="invalid_api_key") == 1
    assert scrape("router_mode", mode="free_only") == scrape("router_mode") == 1
    assert scrape("router_budget_limit", budget="spend") == 50
    assert 1 < scrape("router_budget_used_ratio", budget="spend") < 1.01


def test_any_worker_answers_for_all(world):
    proxy = world.spawn("--workers", "2")
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: proxy.chat(model="PNX", headers=FRESH_CONNECTION), range(40)))
    assert {reply.status_code for reply in replies} == {200}
    cost = sum(call.cost for call in world.calls())
    for scrape in [Scrape(proxy) for _ in range(8)]:
        assert (scrape("router_calls_total"), dollars(scrape("router_cost_usd_total"))) == (40, cost)
        assert scrape("router_call_duration_seconds_bucket", le="+Inf") == 40


def test_models_past_the_limit_share_a_label():
    tally = Tally()
    for number in range(MOST_MODELS + 50):
        tally.count_call(Call(id="", at=0, engine="E", model=f"m{number}", billing="free", outcome="ok"))
    calls = next(family for family in tally.families() if family.name == "router_calls")
    counts = {sample.labels["model"]: sample.value for sample in calls.samples}
    assert (len(counts), counts["other"]) == (MOST_MODELS + 1, 50)


def test_it_needs_the_owners_key(world, proxy):
    team_key = world.json("keys", "create", "ana")["key"]
    statuses = [
        httpx.get(f"{proxy.url}/metrics", headers={"x-route-key": key}, verify=False).status_code
        for key in ("", team_key, KEY)
    ]
    assert statuses == [401, 403, 200]
