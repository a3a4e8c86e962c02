"""Kinds and scopes of budget, waves, and what their owner can do to them."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from router.config.settings import load_settings
from router.types import DAY, HOUR
from tests.simulated import Reply, Tokens
from tests.world import dollars, eventually

ARCHITECTURE = {"x-route-task": "architecture"}
TEN_CENTS = Reply(tokens=Tokens(input=45_000, output=1000))


def budget(world, name="spend", *labels):
    return next(each for each in world.json("status", *labels)["budgets"] if each["name"] == name)


def mode(world):
    return world.json("status")["recommended_routing"]


def audit(world):
    return [entry["event"] for entry in world.json("budget", "log")]


def ask(proxy, **labels):
    headers = {f"x-route-{name}": value for name, value in labels.items()}
    return proxy.messages(headers=ARCHITECTURE | headers)


def test_the_status_has_the_designed_fields(world):
    world.route("record", "PNC", "1,000,000", "100k")
    world.route("record", "pnx", 0, 50_000)
    world.route("record", "PNO", 10**7, 10**7)
    status = world.json("status")
    assert status["cost_7day"] == {"pnc": 3, "pnx": 0.5, "pnk": 0, "total": 3.5}
    assert (status["percent"], status["can_use_paid"], status["can_use_expensive"]) == (7, True, True)
    assert status["window_usage"] | {"percent": 0} == {
        "pnc_output": 100_000,
        "total_output": 150_000,
        "limit": 8_846_779,
        "percent": 0,
    }
    assert (status["weekly_usage"]["total_output"], status["weekly_usage"]["limit"]) == (150_000, 65_000_000)
    assert {"name", "limit", "used", "held", "percent", "resets_at"} <= status["budgets"][0].keys()
    world.configure(budgets={"window": None, "weekly": None})
    assert (world.json("status")["window_usage"], world.json("status")["weekly_usage"]) == (None, None)


def test_each_mode_starts_exactly_at_its_threshold(world, any_ledger):
    seen = []
    for amount in (24.999999999, 1e-9, 9.999999999, 1e-9, 9.999999999, 1e-9):
        world.spend(amount)
        seen.append(mode(world))
    assert seen == ["quality_first", "balanced", "balanced", "free_first", "free_first", "free_only"]


def test_tokens_leave_out_cache_reads_and_requests_count_calls(world, any_ledger):
    world.configure(budgets={"t": {"tokens": 1000}, "o": {"output_tokens": 1000}, "r": {"requests": 10}})
    world.route("record", "PNC", 100, 20, "--cache-read", 5000, "--cache-write", 3)
    assert [budget(world, name)["used"] for name in "tor"] == [123, 20, 1]


@pytest.mark.parametrize("limit", [{"tokens": 2500}, {"output_tokens": 1500}, {"requests": 2}])
def test_a_hard_limit_of_any_kind_is_never_passed(world, limit):
    world.claude.default = Reply(tokens=Tokens(input=400, output=400))
    proxy = world.configure(only=["PNC"], budgets={"own": {**limit, "steer": False}}).serve()
    assert [ask(proxy).status_code for _ in range(3)] == [200, 200, 402]


def test_a_soft_budget_steers_but_a_paid_engine_still_serves_when_no_free_one_can(world):
    world.configure(only=["PNC", "PNO"], budgets={"spend": {"usd": 1, "enforcement": "soft"}}).spend(2)
    proxy = world.serve()
    assert ask(proxy).headers["x-route-engine"] == "PNO"
    assert proxy.messages("word " * 50_000).headers["x-route-engine"] == "PNC"


def test_a_pausing_budget_leaves_the_mode_alone_and_then_stops_free_engines_too(world):
    world.configure(budgets={"spend": {"usd": 1, "steer": False}}).spend(0.95)
    proxy = world.serve()
    reply = ask(proxy)
    assert (reply.headers["x-route-engine"], reply.headers["x-route-mode"]) == ("PNC", "quality_first")
    world.spend(0.05)
    assert [proxy.messages(model="PNO").status_code for _ in range(2)] == [402, 402]
    assert audit(world) == ["pause"]


def test_a_soft_budget_that_does_not_steer_only_alerts(world):
    world.configure(budgets={"spend": {"usd": 1, "steer": False, "enforcement": "soft"}}).spend(5)
    assert ask(world.serve()).headers["x-route-mode"] == "quality_first"
    assert [entry["level"] for entry in world.json("budget", "log", "--alerts")].count("critical") == 1


@pytest.mark.parametrize("per", ["session", "wave", "project", "agent"])
def test_each_label_has_its_own_bucket_and_a_named_one_its_own_limit(world, per):
    world.configure(budgets={"each": {"usd": 1, "per": per, "limits": {"big": 10}}})
    for label in ("small", "big"):
        world.spend(0.95, **{per: label})
    proxy = world.serve()
    modes = [ask(proxy, **{per: label}).headers["x-route-mode"] for label in ("small", "big", "new")]
    assert modes == ["free_only", "quality_first", "quality_first"]
    assert budget(world, "each", f"--{per}", "small")["used"] == 0.95
    assert proxy.status(**{per: "big"})["budgets"][-1]["limit"] == 10


def test_calls_with_no_label_share_a_bucket_that_rolls_over_a_day(world, any_ledger):
    world.configure(budgets={"each": {"usd": 1, "per": "session"}})
    world.spend(0.5, ago=25 * HOUR)
    world.spend(0.95, ago=23 * HOUR)
    world.spend(0.25, ago=9 * DAY, session="old")
    assert (budget(world, "each")["used"], mode(world)) == (0.95, "free_only")
    assert budget(world, "each", "--session", "old")["used"] == 0.25


def test_the_budget_header_pauses_its_session_and_the_lowest_value_stands(world, proxy):
    world.claude.default = TEN_CENTS
    assert ask(proxy, session="a", budget="$0.20").status_code == 200
    assert ask(proxy, session="a", budget="100").status_code == 200
    refused = ask(proxy, session="a")
    assert (refused.status_code, "--name session_cap --session a" in refused.text) == (402, True)
    assert ask(proxy, session="b").status_code == 200
    world.route("budget", "override", "1", "--name", "session_cap", "--session", "a")
    assert ask(proxy, session="a", budget="0.20").status_code == 200


def test_a_paused_request_that_may_wait_resumes_when_the_budget_is_raised(world, proxy, monkeypatch):
    monkeypatch.setattr("router.server.replies.KEEP_ALIVE_SECONDS", 0.05)
    headers = {"x-route-session": "night", "x-route-budget": "0", "x-route-wait": "8h"}
    body = {"model": "PNC", "max_tokens": 50, "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    with proxy.http.stream("POST", "/v1/messages", json=body, headers=headers) as reply:
        lines = reply.iter_lines()
        assert next(lines) == "event: ping"
        assert not world.claude.calls
        world.route("budget", "set", "5", "--session", "night")
        assert "event: message_stop" in list(lines)


def test_waves_share_what_the_finished_ones_left(world, any_ledger):
    world.route("budget", "waves", "$20", 4)
    shares = [world.json("budget", "waves")["next_share"]]
    for wave, sessions in (("1", (1.2, 2)), ("2", (4.1,))):
        for number, usd in enumerate(sessions):
            world.spend(usd, wave=wave, session=f"{wave}.{number}")
        shares.append(world.json("budget", "waves")["next_share"])
    assert shares == [5, 5.6, 6.35]
    assert [wave["share"] for wave in world.json("budget", "waves")["waves"]] == [5, 5.6]


def test_a_wave_may_pass_its_share_but_then_the_next_needs_an_override_and_the_pool_is_a_cap(world, proxy):
    world.route("budget", "waves", 20, 4)
    world.spend(6, wave="1")
    assert "wave_share" in [entry["budget"] for entry in world.json("budget", "log", "--alerts")]
    assert ask(proxy, wave="1").status_code == 200
    refused = ask(proxy, wave="2")
    assert (refused.status_code, "override" in refused.text) == (402, True)
    world.route("budget", "override", 0, "--name", "waves")
    assert ask(proxy, wave="2").status_code == 200
    world.spend(14, wave="2")
    assert [ask(proxy, wave="2").status_code, ask(proxy).status_code] == [402, 402]
    world.route("budget", "waves", "--end")
    assert ask(proxy).status_code == 200


def test_a_running_proxy_obeys_each_control_at_once_and_each_is_audited(world, any_ledger, proxy):
    def proxy_mode():
        return proxy.status()["recommended_routing"]

    call = world.spend(46)
    assert proxy_mode() == "free_only"
    world.route("budget", "set", "$52")
    assert (proxy_mode(), budget(world)["source"]) == ("free_first", "set")
    world.route("budget", "override", 40)
    assert (proxy_mode(), budget(world)["limit"]) == ("balanced", 92)
    world.route("budget", "correct", call.id, "4.60")
    assert (proxy_mode(), budget(world)["used"]) == ("quality_first", 4.6)
    world.route("mode", "free-first")
    assert proxy_mode() == "free_first"
    world.route("mode", "auto")
    world.route("budget", "reset")
    assert (budget(world)["used"], budget(world)["limit"], world.json("status")["cost_7day"]["total"]) == (
        0,
        52,
        4.6,
    )
    world.route("budget", "unlimited", input="n\n", status=1)
    world.route("budget", "unlimited", input="y\n")
    world.spend(1000)
    assert (ask(proxy).headers["x-route-engine"], budget(world)["limit"]) == ("PNC", None)
    assert audit(world) == ["set", "override", "correct", "mode", "mode", "reset", "unlimited"]


def test_settings_taken_up_within_a_transaction_end_an_earlier_set_in_it(world):
    world.route("budget", "set", 10)
    with world.books() as books:
        assert budget(world)["limit"] == 10
        time.sleep(0.02)  # A file's time is coarser than the ledger's.
        world.configure(budgets={"spend": {"usd": 70, "window": "7d"}})
        with books.writing():
            books.use(load_settings())
    world.configure(budgets={})
    assert budget(world)["limit"] == 50


def test_a_later_edit_of_the_files_limit_wins_over_set_in_a_running_proxy(world, proxy):
    world.route("budget", "set", 10)
    world.configure(alerts={"warning": 60})
    assert budget(world)["limit"] == 10
    world.configure(budgets={"spend": {"usd": 70, "window": "7d"}})

    def follows_the_file():
        spend = proxy.status()["budgets"][0]
        assert (spend["limit"], spend["source"]) == (70, "file")

    eventually(follows_the_file)
    world.configure(budgets={})
    assert budget(world)["limit"] == 50


def test_a_broken_edit_leaves_a_running_proxy_on_its_earlier_settings(world, proxy, caplog):
    (world.home / "engines.yaml").write_text("budgets: {spend: {usd: lots}}")

    def complained():
        assert "budgets.spend.usd" in caplog.text

    eventually(complained)
    assert (ask(proxy).status_code, proxy.status()["budgets"][0]["limit"]) == (200, 50)


def test_open_holds_count_across_a_reset(world, proxy):
    gate = threading.Event()
    world.claude.default = Reply(tokens=Tokens(input=500_000), gate=gate)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(ask, proxy)

        def is_held():
            assert budget(world)["held"] > 0

        eventually(is_held)
        world.route("budget", "reset")
        is_held()
        gate.set()
        reply.result().raise_for_status()
    assert budget(world)["used"] == 1


@pytest.mark.parametrize(
    "loosening",
    [
        ["budget", "set", "51"],
        ["budget", "reset"],
        ["budget", "unlimited", "-y"],
        ["budget", "override", "1"],
        ["mode", "auto"],
    ],
)
def test_nothing_loosens_a_budget_from_inside_a_run(world, monkeypatch, loosening):
    monkeypatch.setenv("ROUTER_EXEC", "1")
    world.route("budget", "set", 49)
    world.route("mode", "balanced")
    assert "another terminal" in world.route(*loosening, status=1).stderr
    assert audit(world) == ["set", "mode"]


@pytest.mark.parametrize("amount", ["-5", "lots", "1,50", "nan", "inf", "1e99", ""])
def test_a_bad_amount_is_refused_and_changes_nothing(world, amount):
    assert "AMOUNT" in world.route("budget", "set", amount, status=2).stderr
    assert budget(world)["limit"] == 50


def test_a_decision_warns_from_75_percent_of_how_many_more_such_calls_fit(world):
    world.configure(only=["PNK"]).spend(37.49)
    assert world.json("a task", "--type", "coding")["warning"] is None
    world.spend(0.006)
    assert "about 2,4" in world.json("a task", "--type", "coding")["warning"]


def test_the_environment_adds_a_pausing_budget_for_each_scope_that_its_override_alone_lifts(
    world, monkeypatch
):
    monkeypatch.setenv("COST_BUDGET_USD", "$2")
    monkeypatch.setenv("COST_BUDGET_SCOPE", "Project")
    world.spend(2, project="a")
    proxy = world.serve()
    assert [ask(proxy, project=name).status_code for name in "ab"] == [402, 200]
    monkeypatch.setenv("COST_BUDGET_OVERRIDE", "true")
    lifted = world.serve()
    assert ask(lifted, project="a").status_code == 200
    assert "override" in audit(world)
    world.spend(2, project="c")
    assert "(project c)" in world.json("budget", "log", "--alerts")[-1]["text"]
    world.spend(46)
    assert lifted.messages(model="PNC").status_code == 402


def test_the_status_forecasts_the_next_mode_and_when_a_rolling_window_frees_up(world, any_ledger):
    world.spend(20, ago=6 * DAY)
    world.spend(6, ago=HOUR // 2)
    text = " ".join(world.route("status").stdout.split())
    assert "free_first in 45 minutes" in text
    assert "the limit in 2 hours" in text or "the limit in 120 minutes" in text
    assert "frees up in 24 hours" in text


def test_the_overview_shows_the_current_session_by_agent_and_the_last_day(world):
    world.spend(3, ago=2 * DAY, session="s", agent="planner")
    world.spend(1, session="s", agent="executor")
    world.spend(0.5)
    overview = world.json("budget")
    assert [(agent["name"], agent["cost_usd"]) for agent in overview["session"]["agents"]] == [
        ("planner", 3),
        ("executor", 1),
    ]
    assert overview["last_24h"]["cost_usd"] == 1.5
    assert all(
        word in world.route("budget").stdout for word in ("$45.50 remaining", "Session s", "Last 24 hours")
    )


def test_pacing_raises_the_bar_while_the_money_is_going_too_fast_and_not_otherwise(world):
    world.configure(budgets={"spend": {"usd": 50, "window": "7d", "pace": True}})
    world.spend(10, ago=4 * DAY)
    assert world.json("a task", "--type", "architecture")["engine"] == "PNC"
    world.spend(10)
    decision = world.json("a task", "--type", "architecture")
    assert (decision["engine"], decision["mode"], "pace" in decision["reason"]) == (
        "PNG",
        "quality_first",
        True,
    )
    assert sum(call.cost for call in world.calls()) == dollars(20)


def test_an_override_that_reaches_every_bucket_says_so(world):
    world.configure(budgets={"each": {"usd": 1, "per": "session", "steer": False}}).spend(1)
    assert "for every session" in world.route("review this", status=3).stderr
    assert "(every session)" in world.route("budget", "override", 1, "--name", "each").stdout


def test_no_budget_forecasts_a_mode_that_is_looser_than_the_present_one(world):
    world.spend(40, output_tokens=1_000_000)
    assert {budget["next_mode"] for budget in world.json("status")["budgets"]} == {"free_only"}
