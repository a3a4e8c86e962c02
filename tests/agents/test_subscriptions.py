"""A Claude plan through the proxy, with no API key."""

import pytest

from tests.simulated import Reply, Tokens
from tests.world import KEY

LOGIN = "Bearer sk-ant-oat01-dummy"
CLAUDE_CODE = {"authorization": LOGIN, "x-route-key": KEY, "user-agent": "claude-cli/2.1.358"}
TOOLS = [{"name": "Read", "input_schema": {"type": "object"}}]


@pytest.fixture
def on_plan(world, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    return world.configure(only=["PNC", "PNO"])


def turn(proxy, headers=CLAUDE_CODE):
    return proxy.messages(model="claude-opus-5-6", tools=TOOLS, headers=headers)


def served(reply):
    return reply.headers["x-route-engine"], reply.headers["x-route-mode"]


@pytest.mark.parametrize("limit", ["five_hour", "seven_day"])
def test_the_providers_own_figure_moves_the_work_to_a_free_engine(on_plan, limit):
    proxy = on_plan.serve()
    on_plan.claude.utilization(**{limit: 0.91})
    assert [served(turn(proxy)) for _ in range(2)] == [("PNC", "quality_first"), ("PNO", "free_only")]
    assert LOGIN not in str([dict(request.headers) for request in on_plan.ollama.requests])


def test_that_figure_holds_only_until_its_reset_time(on_plan):
    proxy = on_plan.serve()
    on_plan.claude.utilization(five_hour=0.99, resets_in=-1)
    assert [served(turn(proxy)) for _ in range(2)] == [("PNC", "quality_first")] * 2


@pytest.mark.parametrize(("reported", "second"), [(False, "PNO"), (True, "PNC")])
def test_the_token_budgets_stand_in_when_the_provider_reports_nothing(on_plan, reported, second):
    proxy = on_plan.configure(budgets={"window": {"output_tokens": 100_000, "window": "5h"}}).serve()
    on_plan.claude.script(Reply(tokens=Tokens(input=10, output=95_000), ignore_cap=True))
    if reported:
        on_plan.claude.utilization(five_hour=0.1)
    assert [served(turn(proxy))[0] for _ in range(2)] == ["PNC", second]


def test_a_plan_costs_no_dollars_and_no_dollar_budget_stops_it(on_plan):
    on_plan.spend(50)
    reply = turn(on_plan.serve(), CLAUDE_CODE | {"x-route-session": "s", "x-route-budget": "0"})
    assert served(reply) == ("PNC", "quality_first")
    call = on_plan.calls()[-1]
    assert (call.billing, call.cost, call.list_cost > 0) == ("subscription", 0, True)


def test_the_login_is_lent_to_no_other_request(on_plan):
    proxy = on_plan.serve()
    turn(proxy)
    assert (
        served(turn(proxy, {}))[0] == served(turn(proxy, CLAUDE_CODE | {"user-agent": "other"}))[0] == "PNO"
    )
    assert len(on_plan.claude.requests) == 1
