"""What each agent is started with, and what `route env` prints."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from router.agents import codex
from router.agents.launch import prepared
from router.agents.wiring import Link
from router.clients.run_terms import RunTerms, key_with, terms_in
from router.errors import BadRequest
from router.types import HOUR, Secret
from tests.agents.running import ask
from tests.world import KEY

LINK = Link("http://127.0.0.1:8787", Secret(KEY))


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    (tmp_path / "user" / ".claude").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    return lambda *command, link=LINK, **environ: prepared(list(command), link, environ, tmp_path)


def settings_in(command):
    assert command.count("--settings") == 1
    return json.loads(Path(command[command.index("--settings") + 1]).read_text())


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "opencode"])
def test_no_key_is_put_on_a_command_line(start, agent):
    command, _ = start(agent, "hello")
    assert command[-1] == "hello"
    assert KEY not in " ".join(command)


def test_an_agent_is_known_by_its_path_or_its_package(start):
    assert start("/opt/bin/codex", "exec")[0][1] == "-c"
    assert start("npx", "-y", "@openai/codex@latest", "exec")[0][3] == "-c"
    assert start("./codex.sh", "exec")[0] == ["./codex.sh", "exec"]


def test_codexs_mirrored_home_has_the_users_settings_and_gives_back_what_was_made_in_it(start, tmp_path):
    home = tmp_path / "user" / ".codex"
    home.mkdir()
    own = """\ufeff# mine\r\nmodel_provider = "own"\nsince = 2027-01-05T10:00:00Z\nsizes = [1, 2.5, inf]
        [projects."C:\\\\a b.c"]\nnote = "grüß\\n\\U0001F600"\n[[skills.config]]\nenabled = false\n"""
    (home / "config.toml").write_text(own)
    (home / "broken.config.toml").write_text("[")
    before = (home / "config.toml").read_bytes()

    with codex.mirrored_home(LINK, {}, tmp_path) as mirror:
        seen = tomllib.loads((mirror / "config.toml").read_text())
        assert seen.pop("model_providers")[seen["model_provider"]]["base_url"] == f"{LINK.url}/v1"
        assert seen.pop("features") == {"daemon_auto_start": False}
        assert seen == tomllib.loads(own[1:]) | {"model_provider": "budget-router"}
        assert "mend it" in (mirror / "broken.config.toml").read_text()
        assert "CODEX_HOME" not in start("codex", CODEX_HOME=str(mirror))[1]
        (mirror / "auth.json").write_text("a new login")
        (mirror / "config.toml").write_text("changed = true")

    assert (home / "auth.json").read_text() == "a new login"
    assert (home / "config.toml.from-run").read_text() == "changed = true"
    assert (home / "config.toml").read_bytes() == before


def test_claude_code_gets_a_status_line_that_needs_nothing_on_path(start, world):
    line = settings_in(start("claude")[0])["statusLine"]["command"]
    shown = subprocess.run(
        ["/bin/sh", "-c", line], input="{}", env=os.environ | {"PATH": ""}, capture_output=True, text=True
    )
    assert "quality_first" in shown.stdout


@pytest.mark.parametrize("file", ["user/.claude/settings.json", ".claude/settings.local.json"])
def test_a_status_line_of_the_users_own_is_kept(start, tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text('{"statusLine": {"type": "command", "command": "date"}}', "utf-8-sig")
    assert "statusLine" not in settings_in(start("claude")[0])


def test_the_users_own_settings_option_is_joined_with_ours(start):
    own = {"model": "sonnet", "env": {"A": "1", "ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}}
    settings = settings_in(start("claude", "-p", "hi", "--settings", json.dumps(own))[0])
    assert (settings["model"], settings["env"]["A"]) == ("sonnet", "1")
    assert settings["env"]["ANTHROPIC_BASE_URL"] == LINK.url
    with pytest.raises(BadRequest, match="--settings"):
        start("claude", "--settings=missing.json")


@pytest.mark.parametrize("on_plan", [True, False])
def test_headers_in_the_users_settings_are_kept_without_any_key_of_another_run(start, on_plan):
    own = {"env": {"ANTHROPIC_CUSTOM_HEADERS": "X-Team: herons\nx-route-key: uncapped"}}
    Path("user/.claude/settings.json").write_text(json.dumps(own))
    command, _ = start("claude", link=LINK._replace(takes_login=on_plan), CLAUDE_CODE_OAUTH_TOKEN="dummy")
    headers = settings_in(command)["env"]["ANTHROPIC_CUSTOM_HEADERS"]
    assert headers == "X-Team: herons" + f"\nx-route-key: {KEY}" * on_plan


def test_claude_codes_hint_for_resuming_works_in_a_new_run(start):
    gone = "/tmp/budget-router-run-gone/claude-gone.json"
    assert start("claude", "--settings", gone, "--resume", "1")[0][3:] == ["--resume", "1"]


def test_claude_code_is_told_to_sit_out_a_pause(start):
    _, environ = start("claude", link=LINK._replace(wait=8 * HOUR))
    assert int(environ["API_TIMEOUT_MS"]) > 8 * 3600 * 1000
    assert environ["CLAUDE_ENABLE_STREAM_WATCHDOG"] == "0"


@pytest.mark.parametrize(("takes_login", "signed_in"), [(True, True), (True, False), (False, True)])
def test_claude_code_keeps_its_login_only_where_an_engine_takes_it(start, takes_login, signed_in):
    if signed_in:
        Path("user/.claude.json").write_text('{"oauthAccount": {"accountUuid": "1"}}')
    link = LINK._replace(takes_login=takes_login)
    _, environ = start("claude", link=link, ANTHROPIC_CUSTOM_HEADERS="A: 1\nX-Route-Key: outer")
    on_plan = takes_login and signed_in
    assert environ.get("ANTHROPIC_AUTH_TOKEN") == (None if on_plan else KEY)
    assert environ["ANTHROPIC_CUSTOM_HEADERS"] == "A: 1" + f"\nx-route-key: {KEY}" * on_plan


def test_terms_survive_the_trip_in_a_key_and_damaged_ones_are_refused(proxy):
    terms = RunTerms(session="a b", project="日本/100%", private=True, wait=8 * HOUR)
    key = key_with(key_with(KEY, RunTerms(local=True)), terms)
    assert terms_in(key) == terms
    assert proxy.chat(headers={"authorization": f"Bearer {key[:-9]}"}).status_code == 400
    assert proxy.chat(headers={"authorization": f"Bearer x{key}"}).status_code == 401


def test_env_points_a_shell_at_the_proxy(world, proxy):
    printed = world.route("env", "--url", f"{proxy.url}/v1/", "--project", "it's $HOME").stdout
    subprocess.run(["sh", "-c", f'{printed}\n"$@"', "sh", *ask()], check=True, capture_output=True)
    assert [call.project for call in world.calls()] == ["it's $HOME"]


def test_env_prints_each_agents_settings_file(world):
    def file_of(agent):
        return world.route("env", agent, "--file").stdout

    toml = tomllib.loads(file_of("Codex"))
    assert toml["model_providers"][toml["model_provider"]]["base_url"] == "http://127.0.0.1:8787/v1"
    assert json.loads(file_of("claude"))["env"]["ANTHROPIC_AUTH_TOKEN"] == KEY
    assert json.loads(file_of("opencode"))["model"] == "budget-router/auto"
    assert f"GEMINI_API_KEY={KEY}" in file_of("gemini").splitlines()
    assert world.json("env")["OPENAI_API_KEY"] == KEY
