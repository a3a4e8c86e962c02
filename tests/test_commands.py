"""The command line as a whole, and setting up."""

import json
import subprocess
import sys

import pytest

from router.cli import COMMANDS
from router.types import MODES
from tests.simulated import Ollama


@pytest.mark.parametrize("typed", [["statsu"], ["Status"], ["budgte", "set", "5"], ["start", "server"]])
def test_a_mistyped_command_is_not_taken_for_a_task(world, typed):
    assert "There is no command" in world.route(*typed, status=2).stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(world, name):
    assert world.route(name, "--help").stdout.startswith("Usage:")


def test_the_shared_options_may_come_before_or_after_the_command(world, tmp_path):
    file = tmp_path / "other.yaml"
    file.write_text("budgets: {spend: {usd: 7}}")
    before = json.loads(world.route("--config", file, "--json", "status").stdout)
    assert before["budgets"][0]["limit"] == world.json("status", "--config", file)["budgets"][0]["limit"] == 7


@pytest.mark.parametrize("arguments", [["status"], ["review this diff"], ["record", "PNC", "1", "1"]])
def test_the_quick_commands_load_nothing_slow(world, arguments):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "router", *arguments], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert not loaded & {"litellm", "aiohttp", "apprise", "router.gateway"}


@pytest.mark.parametrize("counts", [["-1", "5"], ["1.5", "5"], ["many", "5"], ["1e15", "5"], ["5"]])
def test_a_bad_count_is_refused_and_books_nothing(world, counts):
    world.route("record", "PNC", *counts, status=2)
    assert not world.calls()


def test_init_writes_settings_that_load_and_never_overwrites_them(world):
    file = world.configure(only=["PNC"]).home / "engines.yaml"
    before = file.read_text()
    assert world.json("init")["written"] == [str(world.home / "capability_matrix.json")]
    assert file.read_text() == before
    assert world.json("a task", "--type", "coding")["engine"] == "PNC"


def test_doctor_says_what_to_pull_and_init_pulls_it(world):
    with Ollama(models=()) as empty:
        world.configure(only=["PNO"], engines={"PNO": {"api_base": empty.url}})
        assert "ollama pull llama3.2:3b" in world.route("doctor", status=1).stdout
        assert world.json("init")["pulled"] == []
        assert world.json("init", "--pull")["pulled"] == ["llama3.2:3b"]
        assert world.json("doctor")["ok"]


def test_another_pulled_model_stands_in_and_the_decision_says_which(world):
    with Ollama(models=["qwen3:4b"]) as other:
        decision = world.configure(engines={"PNO": {"api_base": other.url}}).json("a task", "--type", "chat")
    assert (decision["model"], "qwen3:4b stands in" in decision["reason"]) == ("ollama_chat/qwen3:4b", True)


def test_doctor_finds_a_refused_key_and_a_silent_host_and_spends_nothing(world, monkeypatch):
    assert world.json("doctor")["ok"]
    monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong")
    world.second_claude.stop()
    report = world.route("doctor", status=1).stdout
    assert "refuses the key (status 401); check OPENAI_API_KEY" in report
    assert "check engines.PNK.api_base" in report
    assert "sk-wrong" not in report
    assert not world.claude.calls + world.gemini.calls + world.ollama.calls


def test_the_demo_goes_through_the_four_modes_and_says_that_it_is_simulated():
    run = subprocess.run(
        [sys.executable, "-m", "scripts.demonstration"], capture_output=True, text=True, check=True
    )
    assert "SIMULATED" in run.stdout
    assert [line for line in run.stdout.splitlines() if line in MODES] == list(MODES)
    assert "402" in run.stdout


def test_a_refusal_is_json_when_that_was_asked_for_and_names_an_option_not_a_header(world):
    world.spend(47)
    result = world.route("review this", "--model", "PNC", "--json", status=3)
    error = json.loads(result.stdout)["error"]
    assert (error["code"], "Add --confirm" in error["message"]) == ("budget_exceeded", True)
