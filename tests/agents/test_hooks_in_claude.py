"""The real Claude Code, with the hooks installed as a user installs them, and no network but loopback."""

import json
import subprocess

import pytest

from tests.agents.offline import offline_world
from tests.agents.workplace import Workplace
from tests.programs import require
from tests.simulated import Reply, Tokens
from tests.world import dollars, eventually

LOGIN = "sk-ant-oat01-dummy"
DELEGATE = "Hand this over."
ERRAND = "Count the herons."


def delegating(request):
    if not request.tool_names:
        return Reply()
    if DELEGATE not in request.text:
        return Reply("Four herons.")
    if request.tool_results:
        return Reply("That is all.")
    errand = {"description": "Count", "prompt": ERRAND, "subagent_type": "general-purpose"}
    return Reply(
        "I will ask.", thinking="Who?", tool_calls=[("Agent", errand)], tokens=Tokens(10, 200, 30, 40, 50)
    )


class Claude(Workplace):
    def __init__(self, world, folder):
        super().__init__(world, folder)
        for provider in self.providers:
            provider.default = delegating
        world.route("hook", "install", "--settings", self.home / ".claude" / "settings.json")
        # The hooks must not mistake the project's own package for ours.
        (self.repository / "router").mkdir()
        (self.repository / "router" / "__init__.py").write_text("raise SystemExit(2)")

    def direct(self, login=False):
        """The command and environment of a Claude Code that knows nothing of the router."""
        claude = self.world.claude
        environ = {k: v for k, v in self.environ().items() if not k.startswith(("ROUTER", "ANTHROPIC"))}
        environ |= {"CLAUDE_CODE_OAUTH_TOKEN": LOGIN} if login else {"ANTHROPIC_AUTH_TOKEN": claude.key}
        return [*self.world.inside, require("claude")], environ | {"ANTHROPIC_BASE_URL": claude.url}

    def proxied(self):
        return self.route_exec("--", "claude"), self.environ()

    def ask(self, way, *arguments):
        command, environ = way
        options = {"cwd": self.repository, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        done = subprocess.run([*command, "-p", *arguments], env=environ, timeout=120, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        assert not [file for file in self.home.rglob("*.jsonl") if "blocking_error" in file.read_text()]
        return done.stdout

    def errands(self, provider):
        return [call for call in self.turns(provider) if DELEGATE not in call.text]

    def on_screen(self, way):
        command, environ = way
        trusted = {str(self.repository): {"hasTrustDialogAccepted": True}}
        self.save(".claude.json", {"hasCompletedOnboarding": True, "theme": "dark", "projects": trusted})
        return Screen(self, command, environ)


class Screen:
    def __init__(self, claude, command, environ):
        self._tmux = [require("tmux"), "-u", "-f", "/dev/null", "-S", "tmux"]
        self._options = {"cwd": claude.home, "env": environ, "capture_output": True, "text": True}
        size = ["-x", "150", "-y", "50"]
        self._run(
            "new-session", "-d", *size, "-c", claude.repository, *command, "--permission-mode", "default"
        )
        claude.world.cleanups.callback(self._run, "kill-server")

    def _run(self, *arguments):
        return subprocess.run([*self._tmux, *arguments], **self._options).stdout

    def shows(self, *texts):
        def check():
            screen = self._run("capture-pane", "-p")
            assert all(text in " ".join(screen.split()) for text in texts), screen

        eventually(check, 90)

    def type(self, text):
        self._run("send-keys", "-l", text)
        self.shows(f"\u276f {text}")
        self._run("send-keys", "Enter")


@pytest.fixture
def claude(tmp_path, monkeypatch):
    with offline_world(tmp_path / "home", monkeypatch) as world:
        yield Claude(world, tmp_path)


def tokens_booked(calls):
    return sorted(
        (c.input_tokens, c.output_tokens, c.cache_read_tokens, c.cache_create_tokens) for c in calls
    )


def tokens_billed(provider):
    return sorted((t.input, t.output, t.cache_read, t.written) for _, t in provider.billed)


def tokens_summed(calls):
    return list(map(sum, zip(*calls, strict=True)))


def test_usage_is_booked_once_through_sub_agents_compaction_forks_and_the_proxy(claude):
    world = claude.world
    claude.ask(claude.direct(), DELEGATE)
    calls = world.calls()
    assert tokens_booked(calls) == tokens_billed(world.claude)
    assert {(call.outcome, call.project) for call in calls} == {("recorded", "heron")}
    assert len([call for call in calls if call.agent]) == len(claude.errands(world.claude)) == 1
    (transcript,) = claude.home.glob(".claude/projects/*/*.jsonl")
    *_, own_total = (
        line for line in map(json.loads, transcript.read_bytes().splitlines()) if "totalCostUSD" in line
    )
    assert sum(call.cost for call in calls) == dollars(own_total["totalCostUSD"])

    claude.ask(claude.direct(), "--continue", "/compact")
    assert world.calls()[-1].input_tokens > 0, "compaction is in no reply, but only in the session's totals"
    assert tokens_summed(tokens_booked(world.calls())) == tokens_summed(tokens_billed(world.claude))

    claude.ask(claude.proxied(), "--continue", "More.")
    claude.ask(claude.proxied(), "--continue", "/compact")
    claude.ask(claude.direct(), "--continue", "--fork-session", "And more.")
    claude.ask(claude.direct(login=True), "Something else.")
    assert world.json("import", claude.home / ".claude" / "projects")["imported"] == 0
    *_, through_proxy, _forked, on_plan = calls = world.calls()
    assert tokens_summed(tokens_booked(calls)) == tokens_summed(tokens_billed(world.claude))
    assert through_proxy.outcome == "ok"
    assert (on_plan.billing, on_plan.cost) == ("subscription", 0)
    assert on_plan.list_cost > 0


def test_a_sub_agent_is_blocked_by_what_the_same_turn_has_spent(claude):
    claude.world.spend(49.999)
    claude.ask(claude.direct(), DELEGATE)
    assert not claude.errands(claude.world.claude)
    (result,) = claude.world.claude.calls[-1].tool_results
    assert "Budget 'spend' is 100% used" in result
    assert "finish it in this conversation" in result


def test_the_screen_shows_the_status_line_the_budget_and_the_question(claude):
    claude.world.spend(46)
    screen = claude.on_screen(claude.direct())
    screen.shows("free_only · spend 92% ($46.00 of $50.00)")
    screen.type("/budget")
    screen.shows("Mode: free_only", "Budget 'spend' is 92% used")
    assert not claude.turns(claude.world.claude)
    screen.type(DELEGATE)
    screen.shows("a sub-agent would draw on it", "Yes")
    assert not claude.errands(claude.world.claude)


def test_behind_the_proxy_a_free_sub_agent_runs_and_its_engine_is_shown(claude):
    claude.world.spend(50)
    screen = claude.on_screen(claude.proxied())
    screen.shows("free_only · spend 100%")
    screen.type("/budget")
    screen.shows("Budget 'spend' is 100% used")
    screen.type(DELEGATE)
    screen.shows("That is all.", "free_only · PNO llama3.2:3b · spend 100% ($50.00 of $50.00)")

    def errand_ran():
        assert claude.errands(claude.world.ollama)

    eventually(errand_ran)


def test_the_status_line_follows_the_spending_of_a_turn(claude):
    claude.world.claude.default = lambda request: Reply(
        tokens=Tokens(output=100_000 * bool(request.tool_names)), ignore_cap=True
    )
    screen = claude.on_screen(claude.direct())
    screen.shows("quality_first · spend 0%")
    screen.type("Hello")
    screen.shows("PNC claude-opus-5-6 · spend 4% ($2.00 of $50.00)")


def test_a_subscription_is_guarded_by_the_limits_that_its_provider_reports(claude):
    claude.world.spend(50)
    claude.world.claude.utilization(five_hour=0.93)
    screen = claude.on_screen(claude.direct(login=True))
    screen.shows("quality_first")
    screen.type("Hello")
    screen.shows("5h limit 93%")
    screen.type(DELEGATE)
    screen.shows("The subscription's 5h limit is 93% used")
