import json
import os
import subprocess
import sys
import time

import pytest

from router.agents.hooks.commands import hook_command
from tests.agents.transcribing import SESSION, append, reply, signed_in, sub_agent_file
from tests.programs import free_port
from tests.world import KEY, dollars


class Session:
    def __init__(self, world, transcript, monkeypatch):
        self.world, self.transcript, self._monkeypatch = world, transcript, monkeypatch

    def event(self, **fields):
        return json.dumps({"session_id": SESSION, "transcript_path": str(self.transcript), **fields})

    def hook(self, name, status=0, **fields):
        return self.world.route("hook", name, input=self.event(**fields), status=status)

    def write(self, *lines):
        append(self.transcript, *lines)

    def guard(self):
        answer = json.loads(self.hook("guard", tool_name="Agent", model="claude-opus-5-6").stdout)
        return answer.get("hookSpecificOutput", {}).get("permissionDecision")

    def line(self, **fields):
        return json.loads(
            self.world.route("hook", "statusline", "--json", input=self.event(**fields)).stdout
        )["line"]

    def through(self, url, *, login=False):
        self._monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        self._monkeypatch.delenv("ANTHROPIC_API_KEY")
        name, value = ("CUSTOM_HEADERS", f"x-route-key: {KEY}") if login else ("AUTH_TOKEN", KEY)
        self._monkeypatch.setenv(f"ANTHROPIC_{name}", value)

    def cost(self):
        return sum(call.cost for call in self.world.calls())


@pytest.fixture
def session(world, tmp_path, monkeypatch):
    return Session(world, tmp_path / f"{SESSION}.jsonl", monkeypatch)


def five_hours(percent):
    return {"five_hour": {"used_percentage": percent, "resets_at": 4_000_000_000}}


@pytest.mark.parametrize(("spent", "decision"), [(44.99, None), (45, "ask"), (49.99, "ask"), (50, "deny")])
def test_the_guard_asks_from_90_percent_and_blocks_at_100(session, spent, decision):
    session.world.spend(spent)
    assert session.guard() == decision


def test_only_the_user_is_told_how_to_raise_the_budget(session):
    session.world.spend(50)
    answer = json.loads(session.hook("guard", tool_name="Task").stdout)
    assert "route budget" in answer["systemMessage"]
    assert "route" not in answer["hookSpecificOutput"]["permissionDecisionReason"]
    assert json.loads(session.hook("guard", tool_name="Read").stdout) == {}


@pytest.mark.parametrize(("steer", "decision"), [(True, "ask"), (False, None)])
def test_a_soft_budget_never_blocks(session, steer, decision):
    session.world.configure(budgets={"spend": {"usd": 1, "enforcement": "soft", "steer": steer}}).spend(2)
    assert session.guard() == decision


def test_a_subscription_answers_to_its_own_limits_and_not_to_dollars(session):
    session.world.spend(50)
    session.write(signed_in("login"), reply("a"))
    assert session.guard() is None
    assert session.line(rate_limits=five_hours(100)) == "free_only · PNC claude-sonnet-5-6 · 5h limit 100%"
    session.line(rate_limits=five_hours(20))
    assert session.guard() == "deny"


@pytest.mark.parametrize(("engines", "decision"), [(["PNC", "PNO"], None), (["PNC", "PNG"], "deny")])
def test_behind_the_proxy_only_a_free_engine_that_takes_agents_lifts_the_block(session, engines, decision):
    session.world.configure(only=engines).spend(50)
    session.through(session.world.serve().url)
    assert session.guard() == decision


@pytest.mark.parametrize(
    ("login", "line"), [(False, "free_only · spend 92% ("), (True, "quality_first · window")]
)
def test_a_proxy_elsewhere_is_asked_for_its_budgets(session, login, line, tmp_path, monkeypatch):
    session.world.spend(46)
    session.through(session.world.serve().url, login=login)
    monkeypatch.setenv("ROUTER_HOME", str(tmp_path / "another machine"))
    assert session.line().startswith(line)


def test_replies_are_booked_once_as_they_grow(session, any_ledger):
    session.write(signed_in("key"), reply("a", 2, finished=False), b'{"type":"assistant","message":')
    session.hook("record")
    session.write(b'{"model":"<synthetic>"}}\n', reply("a"), reply("b"))
    append(sub_agent_file(session.transcript), reply("c"))
    for _ in range(2):
        session.hook("record")
        assert [(call.cost, call.estimated) for call in session.world.calls()] == [
            (dollars(0.001), False)
        ] * 3
        for bookmark in session.world.home.glob("bookmarks/*"):
            bookmark.write_text("damaged")
    assert session.world.json("status")["cost_7day"]["total"] == 0.003


def test_a_rewritten_transcript_is_read_again(session):
    session.write(signed_in("key"), reply("a"), reply("b"))
    session.hook("record")
    session.transcript.unlink()
    session.write(signed_in("key"), reply("c"), reply("a"), reply("d"))
    session.hook("record")
    assert session.cost() == dollars(0.004)


def test_what_the_proxy_booked_is_left_alone(session):
    session.world.spend(1, reply_id="msg_a")
    session.write(signed_in("token"), reply("a"))
    session.hook("record")
    assert session.cost() == dollars(1)


def test_turns_through_a_proxy_elsewhere_are_never_booked_here(session, monkeypatch):
    session.through(f"http://127.0.0.1:{free_port()}")
    session.write(signed_in("token"), reply("a"))
    session.hook("record")
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    session.write(reply("b"))
    session.hook("record")
    assert [call.reply_id for call in session.world.calls()] == ["msg_b"]


def test_booking_raises_the_alerts_that_are_due(session, caplog):
    session.write(signed_in("key"), reply("a", 2_600_000))
    session.hook("record")
    assert "Budget 'spend' is 52% used" in caplog.text


def test_a_reply_with_no_price_waits_for_one_and_holds_nothing_up(session):
    session.write(signed_in("key"), reply("a", model="claude-unheard-of"), reply("b"))
    assert "prices.claude-unheard-of" in session.hook("record", status=1).stderr
    assert session.cost() == dollars(0.001)
    session.world.configure(prices={"claude-unheard-of": {"input": 1, "output": 20}})
    session.hook("record")
    assert session.cost() == dollars(0.003)


@pytest.mark.parametrize("fault", ["input", "settings", "ledger", "option"])
def test_a_failing_hook_says_why_and_never_blocks(session, fault):
    session.write(signed_in("key"), reply("a"))
    if name := {"settings": "engines.yaml", "ledger": "ledger.sqlite3"}.get(fault):
        (session.world.home / name).write_text("engines: [" * 20)
    options, text = ["--oops"] * (fault == "option"), "[" if fault == "input" else session.event()
    for hook, status in {"guard": 1, "record": 1, "statusline": 0, "budget": 0}.items():
        output = session.world.route("hook", hook, *options, input=text, status=status).output
        assert "budget-router: " in output
        assert len(output.splitlines()) == 1


def test_a_proxy_that_is_down_is_named(session):
    session.through(f"http://127.0.0.1:{free_port()}")
    assert "does not answer" in session.hook("guard", status=1).stderr


@pytest.mark.parametrize("name", ["guard", "record", "statusline", "budget"])
def test_a_hook_imports_nothing_heavy(session, name):
    session.write(signed_in("key"), reply(time.time()))
    options = {"input": session.event(), "capture_output": True, "text": True, "check": True}
    environ = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "PATH": "/nowhere"}
    for command in (["/bin/sh", "-c", hook_command(name)], [sys.executable, "-m", "router", "hook", name]):
        lines = subprocess.run(command, env=environ, **options).stderr.splitlines()
        imported = {line.rpartition("|")[2].strip() for line in lines}
        assert "router.agents.hooks.events" in imported
        assert not imported & {"router.gateway", "aiohttp", "rich", "apprise", "numpy", "litellm"}
