import csv
import io
import os
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from router.budget.windows import to_micros
from router.types import DAY, DOLLAR, MINUTE
from tests.reports.ledgers import SONNET, add, call, now, scattered

PRICES = {"big": {"input": 10, "output": 50, "cache_read": 1, "cache_write": 12, "cache_write_long": 20}}


def test_a_report_tells_each_kind_of_call_apart(world):
    world.configure(prices=PRICES)
    at = now() - MINUTE
    cached = {"cache_read_tokens": 10**6, "cache_create_tokens": 10**6, "cache_create_long_tokens": 500_000}
    add(
        world,
        [
            call(1, at, cost=3 * DOLLAR, input_tokens=10**6, cache_saving=DOLLAR // 2, **cached),
            call(2, at, engine="PNX", cost=DOLLAR, estimated=True, outcome="broken"),
            call(3, at, engine="PNO", billing="free", output_tokens=10**6),
            call(4, at, billing="subscription", list_cost=7 * DOLLAR),
            call(5, at, outcome="error"),
            call(6, at, outcome="cached", billing="free", list_cost=2 * DOLLAR),
            call(7, at - 8 * DAY, cost=99 * DOLLAR),
        ],
    )
    report = world.json("report", "--against", "big")
    wanted = {"calls": 5, "failures": 1, "reused_answers": 1, "cost_usd": 4, "estimated_part_usd": 1}
    wanted |= {"list_cost_usd": 11, "cache_saving_usd": 0.5, "reuse_saving_usd": 2}
    assert wanted.items() <= report["total"].items()
    assert [(g["name"], g["percent"]) for g in report["groups"]] == [("PNC", 75), ("PNX", 25), ("PNO", 0)]
    assert (report["routing"]["list_cost_usd"], report["routing"]["saving_usd"]) == (77, 66)
    assert len(report["trend"]) == 7
    assert sum(day["cost_usd"] for day in report["trend"]) == 4
    text = world.route("report", "--against", "big").stdout
    for words in (
        "~$1.00",
        "Routing saved $66.00",
        "on big",
        "cache saved $0.50",
        "covered $7.00",
        "1 failed",
    ):
        assert words in text


def test_routing_is_measured_at_the_long_prompt_rate_where_that_applies(world):
    for tokens in (100_000, 300_000):
        world.route("record", "PNX", tokens, 1000)
    report = world.json("report", "--against", world.engines["PNX"]["model"])
    assert report["total"]["cost_usd"] > 0
    assert report["routing"]["saving_usd"] == 0


@pytest.mark.parametrize(
    "by", ["engine", "model", "day", "week", "month", "session", "agent", "task", "mode"]
)
def test_every_table_fits_80_columns(world, by):
    big = dict.fromkeys(("input_tokens", "output_tokens", "cache_read_tokens"), 987_654_321_000)
    add(
        world,
        [
            *scattered(80, now()),
            call("x", now(), cost=123_456 * DOLLAR, session="s" * 99, agent="a" * 99, **big),
        ],
    )
    text = world.route("report", 90, "--by", by, env={"COLUMNS": "80"}).stdout
    assert max(map(len, text.splitlines())) <= 80
    assert f"${world.json('report', 90)['total']['cost_usd']:,.2f}" in text.split("Total")[1]


def test_labels_stay_text_in_every_format(world):
    add(world, [call(1, now(), cost=DOLLAR + 1, project="=1+1|[bold]<b>\x1b[2J")])
    assert "=1+1|[bold]<b>?[2J" in world.route("report", "--by", "project").stdout
    assert (
        r"| =1+1\|\[bold\]\<b\>?\[2J |" in world.route("report", "--by", "project", "--format", "md").stdout
    )
    (row,) = csv.DictReader(io.StringIO(world.route("report", "--by", "project", "--format", "CSV").stdout))
    assert (row["project"][:5], row["cost_usd"]) == ("'=1+1", "1.000000001")


def test_since_and_until_take_in_whole_local_days(world, set_zone):
    set_zone("Asia/Kolkata")
    midnight = to_micros(datetime(2025, 2, 28, 18, 30, tzinfo=UTC))
    times = (midnight - 1, midnight, midnight + 2 * DAY - 1, midnight + 2 * DAY)
    add(world, [call(n, at, cost=10**n * DOLLAR) for n, at in enumerate(times)])
    report = world.json("report", "--since", "2025-03-01", "--until", "2 March 2025", "--by", "days")
    assert [(g["name"], g["cost_usd"]) for g in report["groups"]] == [("2025-03-01", 10), ("2025-03-02", 100)]
    assert world.json("report", "--since", "2025-02", "--until", "2025-02")["total"]["cost_usd"] == 1
    assert world.json("report", 1, "--until", "2025-03-02")["total"]["cost_usd"] == 100
    assert world.json("report", "--since", "2999-01-01")["total"]["calls"] == 0


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["0"], "from 1 to"),
        (["--by", "projcet"], "did you mean 'project'"),
        (["--since", "01/02/2025"], "2027-01-05"),
        (["--since", "7"], "5h"),
        (["--since", "2025-03-02", "--until", "2025-02-01"], "swap"),
        (["7", "--since", "today"], "one of them"),
        (["--against", "nonesuch"], "No price"),
    ],
)
def test_a_mistake_is_told_with_its_remedy(world, arguments, remedy):
    assert remedy in world.route("report", *arguments, status=2).stderr


def test_a_session_shows_its_agents_waves_timeline_budget_and_estimate(world):
    world.configure(budgets={"each": {"usd": 10, "per": "session"}})
    start, own = now() - 50 * DAY, {"session": "abc-123", "estimated_cost": DOLLAR}
    add(
        world,
        [
            call(1, start, cost=DOLLAR, agent="scout", wave="1", **own),
            call(2, start + 39 * MINUTE, cost=2 * DOLLAR, agent="builder", wave="2", **own),
            call(3, start, outcome="error", **own),
            call(4, start, cost=DOLLAR, session="abd"),
        ],
    )
    session = world.json("report", "--session", "abc")["session"]
    assert [(wave["name"], wave["cost_usd"]) for wave in session["waves"]] == [("2", 2), ("1", 1), (None, 0)]
    assert (session["estimate_usd"], session["actual_usd"]) == (2, 3)
    assert [(budget["name"], budget["used"]) for budget in session["budgets"]] == [("each", 3)]
    assert session["timeline"][-1]["agent"] == "builder"
    for form in ("table", "markdown"):
        text = world.route("report", "--session", "abc-123", "--format", form).stdout
        for words in ("·" * 39 + "█", "$3.00 of $10.00", "Actual: $3.00 (+50%)"):
            assert words in text
    assert "give more of the id" in world.route("report", "--session", "ab", status=2).stderr


def test_an_empty_ledger_says_what_to_try(world):
    assert "route import" in world.route("report").stdout
    assert "session nobody" in world.route("report", "--session", "nobody").stdout
    assert world.json("report")["routing"]["model"] == SONNET


@pytest.mark.parametrize(("form", "shown"), [("table", "caf?"), ("csv", "caf\xe9")])
def test_a_locale_without_unicode_still_gets_its_report(world, form, shown):
    world.spend(1, project="caf\xe9")
    command = [sys.executable, "-m", "router", "report", "--by", "project", "--format", form]
    assert shown in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}).decode()
