"""`route estimate`."""

import json
from pathlib import Path

import pytest

from router.reports.habits import ENOUGH_CALLS
from tests.world import dollars

PLAN = """
input_tokens: 10k
phases:
  - name: design
    agents: {planner: 1}
  - name: build
    waves: 3
    agents:
      - {name: executor, count: 4, calls: 2}
"""


@pytest.fixture
def estimate(world, tmp_path):
    world.configure(only=["PNC", "PNG", "PNO"], engines={"PNC": {"price": {"input": 3, "output": 15}}})

    def run(plan, *options, status=0):
        file = tmp_path / "plan.yaml"
        file.write_text(plan)
        result = world.route("estimate", file, *options, status=status)
        return json.loads(result.stdout) if "--json" in options else result

    return run


def test_a_plan_is_itemised_with_the_balance_afterwards_and_nothing_is_spent(world, estimate):
    world.spend(10)
    result = estimate(PLAN, "--json")
    rows = [
        (i["phase"], i["agent"], i["calls"], i["output_tokens"], i["estimated_cost"]) for i in result["items"]
    ]
    assert rows == [("design", "planner", 1, 13_000, 0.225), ("build", "executor", 24, 360_000, 6.12)]
    spend = result["budgets"][0]
    assert (result["estimated_cost"], spend["remaining"], spend["remaining_after"]) == (6.345, 40, 33.655)
    assert len(world.calls()) == 1
    assert "$33.66" in estimate(PLAN).stdout


def test_the_four_modes_follow_the_real_policy(estimate):
    modes = estimate("agents: [planner, {name: reader, type: research}]", "--json")["modes"]
    assert {mode: sorted(each["calls"]) for mode, each in modes.items() if mode != "balanced"} == {
        "quality_first": ["PNC/claude-sonnet-5-6", "PNG/gemini-3.5-flash-lite"],
        "free_first": ["PNC/claude-haiku-5-5", "PNG/gemini-3.5-flash-lite"],
        "free_only": ["PNG/gemini-3.5-flash-lite", "PNO/llama3.2:3b"],
    }


def test_a_task_costs_what_the_decision_says(world):
    decision, result = (
        world.json("design a payment system"),
        world.json("estimate", "design a payment system"),
    )
    assert (result["items"][0]["engine"], result["estimated_cost"]) == (
        decision["engine"],
        decision["estimated_cost"],
    )
    hundred = world.json("estimate", "design a payment system", "--count", "100")
    assert dollars(hundred["estimated_cost"]) == 100 * dollars(decision["estimated_cost"])


def test_a_plan_that_does_not_fit_ends_with_status_3_and_names_a_mode_that_would(world, estimate):
    world.route("budget", "set", "6")
    error = estimate(PLAN, status=3).stderr
    assert "'spend' has $6.00 left" in error and "would fit in" in error
    assert estimate(PLAN, "--mode", "free_first", "--json")["fits"]


@pytest.mark.parametrize(
    ("budget", "status"),
    [
        ({"usd": 2.04, "per": "wave"}, 0),
        ({"usd": 2.03, "per": "wave"}, 3),
        ({"usd": 6, "per": "agent"}, 3),
        ({"output_tokens": 372_999}, 3),
        ({"usd": 1, "enforcement": "soft"}, 0),
    ],
)
def test_every_hard_budget_must_have_room_bucket_by_bucket(world, estimate, budget, status):
    world.configure(budgets={"own": budget})
    assert estimate(PLAN, "--json", status=status)["fits"] == (status == 0)


def test_ratios_give_way_to_the_users_own_and_then_to_history(world, any_ledger, estimate):
    def outputs():
        items = estimate("[Visual Inspector, executors, stranger]", "--input-tokens", "1000", "--json")[
            "items"
        ]
        return [item["output_tokens"] for item in items]

    assert outputs() == [1250, 1500, 1000]
    world.configure(ratios={"Executor": 2})
    for number in range(ENOUGH_CALLS - 1):
        world.spend(0, agent=f"executor-{number}", input_tokens=100, cache_read_tokens=900, output_tokens=50)
    assert outputs() == [1250, 2000, 1000]
    world.spend(0, agent="executor", input_tokens=100, cache_read_tokens=900, output_tokens=50)
    assert outputs() == [1250, 50, 1000]


@pytest.mark.parametrize(
    "plan",
    [
        "{planner: 1, executor: 4}",
        "[planner, 4 executors]",
        "agents: planner, executor x4",
        "agents: [planner, {executor: 4}]",
        "agents:\n  planner:\n  executor: {count: 4}",
        "Agents: [{Agent: planner}, {Name: builder, Type: executor, Count: 4}]",
        "agents: [{name: a, role: planner}, {type: executor, count: 2, calls: 2}]",
        "plan:\n  phases:\n    design: [planner]\n    build: {executor: 4}",
        "name: x\nphases:\n- design: {agents: [planner]}\n- {phase: build, waves: 2, agents: {executor: 2}}",
        "phases: [{name: one, waves: [{agents: [planner]}, {name: b, count: 4, agents: [executor]}]}]",
        "waves: [[planner], [executor, executor], {executor: 2}]",
        "waves:\n  1: planner\n  2: [executor (4)]",
        "- {phase: design, agents: [planner]}\n- {phase: build, agents: {name: executor, count: 4}}",
        "defaults: {input: '10,000'}\nagents: [{name: planner, tokens: 10k}, {executor: {count: 4}}]",
    ],
)
def test_a_plan_means_the_same_in_each_natural_shape(estimate, plan):
    assert estimate(plan, "--json")["estimated_cost"] == 1.245


@pytest.mark.parametrize(
    ("plan", "complaint"),
    [
        ("", "a plan lists"),
        ("agents: []", "no agents"),
        ("agents:\n  planner: {cuont: 2}", "line 2: agents.planner.cuont: there is no such setting; did you"),
        ("agents: {planner: -1}", "not a number"),
        ("agents: {planner: 2.5}", "not a whole number"),
        ("phases: [{name: build, waves: 3}]", "`agents` beside it"),
        ("phases: [design, build]", "lists no agents"),
        ("phases: {design: 2}", "lists no agents"),
        ("agents: [{name: a, input: 1, tokens: 2}]", "keep one"),
        ("agents: [{name: a, input: 900m}]", "spread them over `calls`"),
        ("agents: [{name: a, model: nonesuch}]", "not known"),
        ("agents: {a: 1b, b: 2b}", "check the counts"),
        ("agents: &loop [*loop]", "nested"),
        (
            "notes: [&a [x,x,x,x,x,x,x,x,x,x], &b [*a,*a,*a,*a,*a,*a,*a,*a,*a,*a]]\nagents: ["
            + "*b," * 999
            + "]",
            "entries",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_plan_is_refused_with_its_cause(estimate, plan, complaint):
    assert complaint in estimate(plan, status=2).stderr


def test_a_missing_or_piped_plan_is_not_taken_for_a_task(world):
    assert "cannot be read" in world.route("estimate", "plan.yml", status=2).stderr
    assert "looks like a plan" in world.route("estimate", "-", input=PLAN, status=2).stderr


def test_the_plan_in_the_docs_is_read(estimate):
    page = (Path(__file__).parents[2] / "docs" / "planning.md").read_text()
    plan = page.split("```yaml\n# plan.yaml\n")[1].split("```")[0]
    assert len(estimate(plan, "--json")["items"]) == 4


@pytest.mark.parametrize(
    "agents", ["2-3 reviewers", "2 to 3 reviewers", "1.5k testers", "two planners", "tester x2-4"]
)
def test_a_count_that_is_not_exact_is_not_taken_for_one_agent(estimate, agents):
    assert "no exact count" in estimate(f"agents: [{agents}]", status=2).stderr
