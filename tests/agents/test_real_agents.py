"""The four real agents under `route exec`, with no network but loopback."""

import json
import re
from dataclasses import replace

import pytest

from tests.agents.workplace import CONTENT, HEADLESS, REPORT
from tests.programs import AGENTS, require
from tests.simulated import Reply, Tokens

pytestmark = pytest.mark.timeout(600)
each_agent = pytest.mark.parametrize("agent", AGENTS)

# Settings that lead each agent somewhere else.
OWN_SETTINGS = {
    "claude": (
        ".claude/settings.json",
        {"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9", "ANTHROPIC_AUTH_TOKEN": "own"}},
    ),
    "codex": (".codex/config.toml", 'model_provider = "openai"\n'),
    "gemini": (".gemini/settings.json", {"security": {"auth": {"selectedType": "oauth-personal"}}}),
    "opencode": (
        ".config/opencode/opencode.json",
        {"$schema": "https://opencode.ai/config.json", "model": "openrouter/other"},
    ),
}


@each_agent
def test_it_reads_a_file_on_a_paid_engine_from_a_fresh_home(place, agent):
    done = place.run(agent, "--json")

    assert (done.returncode, REPORT in done.stdout) == (0, True), done.stderr
    summary, calls = json.loads(done.stderr.splitlines()[-1]), place.world.calls()
    paid = [call for call in calls if call.billing == "paid"]
    assert len(paid) == 2, "its two turns are paid for, and its side calls are not"
    assert not place.turns(place.world.ollama)
    assert not place.world.gemini.calls, "that engine trains on prompts"
    assert {(call.session, call.project) for call in calls} == {(summary["session_id"], "heron")}
    assert summary["cost_usd"] == sum(call.cost for call in paid) / 10**9 > 0
    assert not any(call.estimated for call in paid)


@each_agent
def test_it_reads_a_file_on_ollama_at_95_percent_whatever_its_own_settings_say(place, agent):
    place.world.spend(47.50)
    own = place.save(*OWN_SETTINGS[agent])
    before = own.read_text()

    done = place.run(agent)

    assert (done.returncode, REPORT in done.stdout) == (0, True), done.stderr
    assert {call.engine for call in place.world.calls() if call.outcome == "ok"} == {"PNO"}
    assert len(place.turns(place.world.ollama)) == 2
    assert place.world.ollama.truncated == 0
    assert "Mode free_only" in done.stderr
    assert own.read_text() == before


@each_agent
def test_it_finishes_when_the_budget_passes_90_percent_within_a_tool_call(place, agent):
    world = place.world

    def costly(request):
        if request.tool_names:
            world.spend(46)
        return place.model(request)

    world.claude.default = world.second_claude.default = world.openai.default = costly

    # Through a script, where the agent is not the run's own command.
    done = place.finish(place.start("--", "sh", "-c", f'{agent} "$@"', "sh", *HEADLESS[agent]))

    assert (done.returncode, REPORT in done.stdout) == (0, True), done.stderr
    [began] = [turn for provider in place.providers[:3] for turn in place.turns(provider)]
    [ended] = place.turns(world.ollama)
    assert not began.tool_results
    assert CONTENT in ended.tool_results[0]


@each_agent
def test_it_stops_at_once_with_our_message_when_nothing_may_serve(place, agent):
    world = place.world.configure(only=["PNC", "PNX"])
    world.spend(50)
    proxy, refused = world.serve(), []
    proxy.gateway.desk.on_refused.append(refused.append)

    done = place.run(agent, "--json", ROUTER_URL=proxy.url)

    assert done.returncode != 0
    assert "Its owner can raise it with `route budget override AMOUNT`" in done.stdout + done.stderr
    assert not any(provider.calls for provider in place.providers)
    # Its one turn, and at most one side call: a retry would be what keeps it from stopping.
    assert 1 <= len(refused) <= 2


@pytest.mark.parametrize("agent", ["claude", "codex", "opencode"])
def test_a_prompt_that_outgrows_the_model_makes_it_compact(place, agent):
    ollama = place.world.configure(only=["PNO"], engines={"PNO": {"context": 24_000}}).ollama
    summary = "All that was read has been summed up."

    def reading_on(request):
        if summary in request.text:
            return Reply(REPORT)
        asked = json.dumps(request.body["messages"][-1])
        if "heron" in str(request.body) and re.search("summar", asked) and len(ollama.calls) > 3:
            return Reply(summary)
        page = (f"Line {line} of page {len(ollama.calls)} says little of the heron.\n" for line in range(300))
        (place.repository / "notes.txt").write_text("".join(page))
        return place.model(replace(request, tool_results=[]))

    ollama.default = reading_on

    done = place.run(agent)
    if agent == "codex":
        assert "ran out of room" in done.stderr, "it knows the error, but compacts only at a limit of its own"
        limit = "model_auto_compact_token_limit=16000"
        done = place.finish(place.start("--", "codex", "-c", limit, "exec", "resume", "--last", "Go on."))

    assert REPORT in done.stdout, done.stderr[-2000:]
    assert ollama.truncated == 0


def test_a_codex_that_a_script_starts_by_its_path_goes_through_the_proxy_and_can_be_resumed(place):
    world = place.world
    direct = f'base_url = "{world.openai.url}/v1", experimental_bearer_token = "{world.openai.key}"'
    settings = f"""model_provider = "own"
        model_providers.own = {{name = "own", {direct}}}
        developer_instructions = "Mind the egret."
    """
    own = place.save(".codex/config.toml", settings)
    script = ["--", "sh", "-c", '"$0" "$@"', require("codex")]

    first = place.finish(place.start(*script, *HEADLESS["codex"]))
    assert (first.returncode, REPORT in first.stdout) == (0, True), first.stderr
    for command in (script, ["--", "codex"]):
        later = place.finish(place.start(*command, "exec", "resume", "--last", "Again."))
        assert (later.returncode, REPORT in later.stdout) == (0, True), later.stderr

    assert len(world.calls()) == len(world.openai.calls) == 4
    assert "Mind the egret." in world.openai.calls[0].text
    assert own.read_text() == settings


@pytest.mark.parametrize("agent", ["claude", "gemini", "opencode"])
def test_started_by_its_path_it_goes_through_the_proxy_whatever_its_own_settings_say(place, agent):
    place.save(*OWN_SETTINGS[agent])
    done = place.finish(place.start("--", "sh", "-c", '"$0" "$@"', require(agent), *HEADLESS[agent]))
    assert (done.returncode, REPORT in done.stdout) == (0, True), done.stderr
    assert len([call for call in place.world.calls() if call.billing == "paid"]) == 2


def test_a_sub_agent_is_labelled_and_counts_towards_the_run(place):
    errand = {"description": "Look", "prompt": "Read notes.txt", "run_in_background": False}
    place.world.claude.script(
        Reply("", tool_calls=[("Agent", errand | {"subagent_type": "general-purpose"})])
    )

    done = place.run("claude")

    assert (done.returncode, REPORT in done.stdout) == (0, True), done.stderr
    calls = place.world.calls()
    assert [call.agent is not None for call in calls] == [False, True, True, False]
    assert len({call.session for call in calls}) == 1


def test_a_paused_agent_resumes_where_it_stood_once_its_cap_is_raised(place):
    world = place.world
    # The first turn leaves too little of the cap for the second.
    world.claude.script(lambda request: place.model(request, tokens=Tokens(input=220_000, output=100)))
    process = place.start("--budget", "1", "--wait", "8h", "--", "claude", *HEADLESS["claude"])

    lines = iter(process.stderr.readline, "")
    raise_it = next(line for line in lines if "To allow more" in line).partition("route ")[2]
    next(line for line in lines if re.search("could take up to|100% used", line))
    assert len(world.claude.calls) == 1
    world.route(*raise_it.replace("AMOUNT", "5").split())
    done = place.finish(process)

    assert (done.returncode, REPORT in done.stdout) == (0, True), done.stderr
    assert [(call.model, call.mode) for call in world.calls()] == [
        (f"anthropic/{world.claude.calls[0].model}", "quality_first")
    ] * 2


def test_claude_code_on_a_plan_moves_to_a_free_engine_before_its_limit(place, monkeypatch):
    world, login = place.world, "sk-ant-oat01-dummy-login"
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "PNK_API_KEY", "GEMINI_FREE_API_KEY"):
        monkeypatch.delenv(name)
    plan = {"accessToken": login, "expiresAt": 2**42, "scopes": ["user:inference"], "subscriptionType": "max"}
    place.save(".claude/.credentials.json", {"claudeAiOauth": plan})
    world.claude.utilization(five_hour=0.93)

    done = place.run("claude")

    assert (done.returncode, REPORT in done.stdout) == (0, True), done.stderr
    assert "Your Claude subscription pays for PNC" in done.stderr
    [began] = world.claude.calls
    assert began.headers["authorization"] == f"Bearer {login}"
    assert not [name for name in began.headers if name.lower().startswith("x-route")]
    first, second = world.calls()
    assert (first.billing, first.cost, first.list_cost > 0) == ("subscription", 0, True)
    assert (second.engine, second.mode) == ("PNO", "free_only")
    elsewhere = [str(dict(request.headers)).encode() + request.raw for request in world.ollama.requests]
    kept = [file.read_bytes() for file in world.home.iterdir() if file.is_file()]
    assert not any(login.encode() in data for data in [*elsewhere, *kept, done.stderr.encode()])
