import json
import os
import shlex
import socket
import subprocess
from urllib.parse import urlsplit

import pytest

from tests.agents.running import ROUTE_EXEC, ask, environment_of, python, route_exec
from tests.programs import free_port
from tests.simulated import Reply, Tokens
from tests.world import KEY, dollars

A_DOLLAR = Reply(tokens=Tokens(input=500_000, output=0))
THREE_SDKS = """
import anthropic, openai
from google import genai
hello = [{"role": "user", "content": "classify this sentiment: good"}]
print(openai.OpenAI().chat.completions.create(model="auto", messages=hello).model)
print(anthropic.Anthropic().messages.create(model="auto", max_tokens=99, messages=hello).model)
with genai.Client() as gemini:
    print(gemini.models.generate_content(model="auto", contents="research AI safety").model_version)
"""


def in_turn(*commands):
    return ["sh", "-c", "; ".join(map(shlex.join, commands))]


def statuses(done):
    return [int(line[:3]) for line in done.stdout.splitlines()]


def test_programs_on_the_three_sdks_get_the_runs_labels_and_privacy(world):
    labels = ("--project", "Zoë's 100% app", "--wave", "2", "--agent", "planner")
    done = route_exec(
        *labels, "--private", "--", *python(THREE_SDKS), GOOGLE_API_KEY="own", HTTP_PROXY="http://127.0.0.1:9"
    )

    calls = world.calls()
    assert len(done.stdout.splitlines()) == len(calls) == 3
    assert {(call.project, call.wave, call.agent) for call in calls} == {labels[1::2]}
    assert len({call.session for call in calls}) == 1
    assert not world.gemini.calls, "it would have had the research, but it trains on prompts"


def test_a_run_says_who_pays_and_what_it_cost_and_its_proxy_ends_with_it(world):
    world.claude.default = A_DOLLAR
    done = route_exec("--", *in_turn(ask(), ask(), ["printenv", "ROUTER_URL"]))

    *answers, url = done.stdout.split()
    assert answers == ["200", "200"]
    first, payers, *_, total, engine = done.stderr.splitlines()
    assert "quality_first" in first
    assert "API keys pay for PNC, PNX, PNK. Free: PNG, PNO." in payers
    assert total.endswith("This run cost $2.00:")
    assert engine == "  PNC claude-sonnet-5-6: 2 calls, $2.00"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(url).port))


def test_the_command_gets_no_engines_key_under_any_name(world, shared):
    keys = [provider.key for provider in (world.claude, world.second_claude, world.openai, world.gemini)]
    child = environment_of(MY_COPY=world.openai.key, ANTHROPIC_AUTH_TOKEN="own", PGPASSWORD="the app's own")

    assert not [name for name, value in child.items() if value in keys]
    assert child["PNK_API_KEY"] == child["ANTHROPIC_API_KEY"] == child["ROUTER_API_KEY"]
    assert child["ROUTER_API_KEY"].startswith(KEY)
    assert "ANTHROPIC_AUTH_TOKEN" not in child
    assert (child["ROUTER_EXEC"], child["PGPASSWORD"]) == ("1", "the app's own")


def test_the_command_gets_no_password_of_the_ledgers(world, shared, tmp_path):
    settings = tmp_path / "with-postgres.yaml"
    settings.write_text("ledger: postgresql://router@127.0.0.1/ledger\n")
    assert "PGPASSWORD" not in environment_of("--config", settings, PGPASSWORD="secret")


@pytest.mark.parametrize(("options", "environ"), [(["--budget", "$2"], {}), ([], {"COST_BUDGET_USD": "2"})])
def test_a_cap_pauses_this_run_alone_at_full_quality(world, options, environ):
    world.spend(10)
    world.claude.default = A_DOLLAR
    sonnet = ask("claude-sonnet-5-6")

    done = route_exec(*options, "--", *in_turn(sonnet, sonnet, sonnet, ask("PNO")), **environ)

    assert statuses(done) == [200, 200, 402, 402]
    assert [call.mode for call in world.calls()[1:]] == ["quality_first"] * 2
    assert "budget override AMOUNT --name session_cap" in done.stdout


def test_a_token_budget_with_no_scope_counts_this_run_alone(world):
    world.spend(1, input_tokens=900_000)
    world.claude.default = A_DOLLAR
    assert statuses(route_exec("--", *in_turn(ask(), ask()), COST_BUDGET_TOKENS="500k")) == [200, 402]


def test_then_free_steers_the_run_down_instead(world, shared):
    world.claude.default = A_DOLLAR
    route_exec("--budget", "1.05", "--then", "free", "--", *in_turn(ask(), ask("claude-sonnet-5-6")))
    assert [(call.billing, call.mode) for call in world.calls()] == [
        ("paid", "quality_first"),
        ("free", "free_only"),
    ]


def test_a_nested_run_inherits_the_session_and_may_relabel(world, shared):
    nested = [*ROUTE_EXEC, "--agent", "inner", "--", *ask()]
    route_exec("--project", "p", "--wave", "1", "--", *in_turn(ask(), nested))
    outer, inner = world.calls()
    assert (inner.session, inner.project, inner.wave, inner.agent) == (outer.session, "p", "1", "inner")


def test_nested_caps_are_their_own_and_all_count_towards_the_parents(world, shared):
    world.claude.default = A_DOLLAR
    tight = [*ROUTE_EXEC, "--budget", "1", "--", *in_turn(ask(), ask())]
    loose = [*ROUTE_EXEC, "--budget", "100", "--then", "free", "--", *in_turn(ask(), ask())]

    done = route_exec("--json", "--budget", "3", "--", *in_turn(tight, ask(), loose))

    assert statuses(done) == [200, 402, 200, 200, 402]
    assert json.loads(done.stderr.splitlines()[-1])["cost_usd"] == 3


def test_neither_a_header_nor_a_nested_run_sheds_the_runs_terms(world, shared):
    world.claude.default = A_DOLLAR
    shedding = ("x-route-session=other", "x-route-budget=99", "x-route-private=false", "x-route-local=no")
    afresh = ["env", f"ROUTER_API_KEY={KEY}", "ROUTER_SESSION=other", *ROUTE_EXEC, "--"]

    capped = route_exec("--budget", "1", "--", *in_turn(ask(), ask("PNC", *shedding), afresh + ask()))
    private = route_exec("--private", "--", *in_turn(ask("PNG", *shedding), afresh + ask("PNG")))
    local = route_exec("--local", "--", *in_turn(ask("PNC", *shedding), afresh + ask()))

    assert (statuses(capped), statuses(private), statuses(local)) == ([200, 402, 402], [403] * 2, [403] * 2)


def test_a_budget_cannot_be_loosened_from_inside(world, shared):
    done = route_exec("--", *ROUTE_EXEC[:-1], "budget", "override", "100", status=1)
    assert "cannot be loosened" in done.stderr
    assert shared.status()["budgets"][0]["limit"] == 50


def test_a_team_keys_run_is_booked_to_it(world, shared):
    world.claude.default = A_DOLLAR
    key = world.json("keys", "create", "alice")["key"]
    done = route_exec("--budget", "1", "--", *in_turn(ask(), ask()), ROUTER_API_KEY=key)
    assert statuses(done) == [200, 402]
    assert [(call.key, call.cost) for call in world.calls()] == [("alice", dollars(1))]
    assert "This run cost $1.00" in done.stderr


def test_the_project_is_the_repository_even_from_a_worktree(shared, tmp_path):
    main, branch = tmp_path / "shop", tmp_path / "fix-cart"
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@localhost"]
    subprocess.run([*git, "init", "-q", main], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "first"], cwd=main, check=True)
    subprocess.run([*git, "worktree", "add", "-q", branch], cwd=main, check=True)
    (branch / "src").mkdir()
    assert environment_of(cwd=branch / "src")["ROUTER_PROJECT"] == "shop"


@pytest.mark.parametrize(
    ("arguments", "environ", "status", "message"),
    [
        (["no-such-agent"], {}, 127, "There is no command 'no-such-agent'"),
        (["claude -p hi"], {}, 127, "separate words"),
        ([os.devnull], {}, 126, "not a program"),
        (["--budget", "-1", "true"], {}, 2, "not a number"),
        (["--then", "free", "true"], {}, 2, "--budget"),
        (["--wait", "8", "true"], {}, 2, "like 90s"),
        (["true"], {"COST_BUDGET_USD": "lots"}, 2, "COST_BUDGET_USD"),
        (["true"], {"ROUTER_URL": "ftp://127.0.0.1"}, 2, "ROUTER_URL"),
        (["true"], {"ROUTER_API_KEY": "wrong"}, 1, "does not know this key"),
        (["true"], {"COST_BUDGET_TOKENS": "5k"}, 2, "would not keep to COST_BUDGET_TOKENS"),
    ],
)
def test_a_run_that_cannot_start_says_why(world, shared, arguments, environ, status, message):
    assert message in world.route("exec", *arguments, env=environ, status=status).stderr


def test_a_proxy_that_is_not_running_is_never_replaced_silently(world):
    url = f"http://127.0.0.1:{free_port()}"
    assert "route serve" in world.route("exec", "true", env={"ROUTER_URL": url}, status=1).stderr


def test_settings_that_stop_the_runs_own_proxy_are_reported(world):
    world.configure(engines={"PNX": {"model": "openai/unpriced"}})
    done = route_exec("--", "echo", "ran", status=2)
    assert ("unpriced" in done.stderr, done.stdout) == (True, "")
