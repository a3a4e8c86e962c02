"""`route "task"`, with --run and --explain."""

import json
import os
import pty
import subprocess
import sys

import pytest

from tests.simulated import Failure, Reply
from tests.world import KEY

ROUTE = [sys.executable, "-m", "router"]
DESIGN = ("complex architecture design", "--type", "architecture")


@pytest.fixture(params=["here", "through a proxy"])
def anywhere(request, world, monkeypatch):
    """Through a proxy, the command has no engine's key, as inside a run."""
    if request.param != "here":
        monkeypatch.setenv("ROUTER_URL", world.serve().url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    return world


def test_run_streams_the_answer_alone_to_standard_output_and_books_it(anywhere):
    anywhere.claude.default = Reply("Use a \x1b[1mqueue \u2603")
    result = anywhere.route(*DESIGN, "--run", "--project", "caf\u00e9")
    assert result.stdout == "Use a \x1b[1mqueue \u2603\n"
    assert "PNC" in result.stderr
    facts = anywhere.json(*DESIGN, "--run")
    first, second = anywhere.calls()
    assert (first.project, facts["call"], facts["engine"]) == ("caf\u00e9", second.id, "PNC")
    assert facts["cost_usd"] > 0 and facts["text"].startswith("Use a")


@pytest.mark.parametrize("engine", ["PNC", "PNG", "PNX", "PNO"])
def test_each_engines_answer_is_printed_without_its_thinking(world, engine):
    for provider in (world.claude, world.gemini, world.openai, world.ollama):
        provider.default = Reply("It is Paris.", thinking="Let me see.")
    assert world.route(*DESIGN, "--run", "--model", engine).stdout == "It is Paris.\n"
    assert world.json(*DESIGN, "--run", "--model", engine)["text"] == "It is Paris."


def test_a_run_fails_over_to_an_engine_of_another_format(world):
    world.configure(only=["PNC", "PNX"])
    world.claude.default, world.openai.default = Failure(401), Reply("Still here.")
    assert world.route(*DESIGN, "--run").stdout == "Still here.\n"


def test_a_stream_that_breaks_is_an_error(anywhere):
    anywhere.claude.default = Reply("one two three", break_after=2)
    result = anywhere.route(*DESIGN, "--run", status=1)
    assert result.stdout.startswith("one") and "Error:" in result.stderr


def test_from_90_percent_a_paid_run_is_refused_without_a_terminal(anywhere):
    anywhere.spend(46)
    refusal = anywhere.route(*DESIGN, "--run", "--model", "PNC", status=3, input="y\n")
    assert "--confirm" in refusal.stderr and "x-route" not in refusal.stderr
    assert not anywhere.claude.calls
    anywhere.route(*DESIGN, "--run", "--model", "PNC", "--confirm")
    assert len(anywhere.claude.calls) == 1


@pytest.mark.parametrize(("typed", "status", "calls"), [(b"y\n", 0, 1), (b"\n", 3, 0)])
def test_from_90_percent_a_terminal_is_asked_first(world, typed, status, calls):
    world.spend(46)
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, typed)
        command = [*ROUTE, *DESIGN, "--run", "--model", "PNX"]
        done = subprocess.run(command, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE, check=False)
        assert b"Send it to PNX" in os.read(keyboard, 10_000)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert (done.returncode, len(world.openai.calls)) == (status, calls)
    assert b"Send it" not in done.stdout


def test_explain_gives_every_candidate_a_verdict(anywhere):
    candidates = anywhere.json(*DESIGN, "--explain", "--private")["candidates"]
    verdicts = {candidate["engine"]: candidate["verdict"] for candidate in reversed(candidates)}
    assert verdicts["PNC"].startswith("Chosen") and "private" in verdicts["PNG"]
    assert "Fallback 1" in anywhere.route(*DESIGN, "--explain").stdout
    assert not anywhere.calls()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_dash_reads_the_task_from_standard_input(world, encoding):
    world.route("-", "--run", "--model", "PNX", input="Caf\u00e9\nau lait".encode(encoding))
    assert world.openai.calls[0].text == "Caf\u00e9\nau lait"


def test_bad_usage_is_explained(world):
    assert "in quotes" in world.route("-", input=" \n", status=2).stderr
    assert "UTF-8" in world.route("-", input=b"caf\xe9 au lait", status=2).stderr
    assert "one of" in world.route(*DESIGN, "--run", "--defer", status=2).stderr


def test_a_closed_pipe_ends_the_run_quietly_and_the_call_is_booked(world):
    world.openai.default = Reply("one two three", stall_after=2)
    reader, writer = os.pipe()
    os.close(reader)
    command = [*ROUTE, *DESIGN, "--run", "--model", "PNX"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert len(done.stderr.splitlines()) == 1, done.stderr
    assert [call.outcome for call in world.calls()] == ["cancelled"]


def test_a_decision_loads_nothing_heavy(world):
    command = [sys.executable, "-X", "importtime", "-m", "router", *DESIGN[:1], "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert json.loads(done.stdout)["engine"]
    assert not loaded & {"aiohttp", "litellm", "rich", "apprise", "router.gateway"}
