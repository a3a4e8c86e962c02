"""Whole programs that use the Python API: what they import, how they end, and the manual's examples."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from tests.simulated import Reply, Tokens

MANUAL = Path(__file__).parents[2] / "docs" / "python.md"


def run(program):
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", dedent(program)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr and "Warning" not in result.stderr, result.stderr
    return result.stdout


@pytest.fixture
def alerts(world, tmp_path):
    """The file that a slow alert command writes. Any paid call raises an alert."""
    file = tmp_path / "alerts"
    command = ["sh", "-c", f"sleep 0.2; cat >> {shlex.quote(str(file))}"]
    world.configure(alerts={"command": command, "thresholds": {"info": "0.000001%"}})
    return file


def test_nothing_heavy_is_imported_before_it_is_needed(world):
    loaded = run("""
        import json, sys
        heavy = "msgspec", "numpy", "aiohttp", "litellm"
        def show(): print(json.dumps([name for name in heavy if name in sys.modules]))
        import router; show()
        r = router.Router(); r.check_budget(); r.record("PNC", 1, 1); show()
        r.route("review this"); r.usage(); show()
        [r.complete("Hi", model=name, max_tokens=99) for name in ("PNX", "PNC", "PNG")]; show()
    """)
    assert [json.loads(line)[-1:] for line in loaded.splitlines()] == [
        [],
        ["msgspec"],
        ["numpy"],
        ["aiohttp"],
    ]


@pytest.mark.parametrize(
    "ending",
    [
        "router.record('PNC', 1000, 1000)",
        "Router().record('PNC', 1000, 1000)",
        "stream = router.complete('Count', model='PNX', stream=True)",
        "threading.Timer(0.2, lambda: kept.append(router.complete('Hi', model='PNX', stream=True))).start()",
        "multiprocessing.get_context('fork').Process(target=router.record, args=('PNC', 1000, 1000)).start()",
    ],
)
def test_calls_are_booked_and_alerts_delivered_before_the_program_ends(world, alerts, ending):
    world.openai.script(Reply("one two three", stall_after=2))
    run(f"import multiprocessing, threading; from router import *; router, kept = Router(), []; {ending}")
    (call,) = world.calls()
    assert call.outcome in ("recorded", "cancelled")
    assert "Budget 'spend'" in alerts.read_text()


def test_ctrl_c_stops_a_stream_and_books_it(world):
    world.openai.script(Reply("one two three", stall_after=2))
    said = run("""
        import os, signal, threading
        from router import Router
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stream = Router().complete("Count", model="PNX", stream=True)
        try:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            list(stream)
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert (said, [call.outcome for call in world.calls()]) == ("interrupted\n", ["cancelled"])


def test_forked_workers_use_their_parents_router_unless_it_is_in_a_call(world):
    world.openai.script(*[Reply(tokens=Tokens(10, 10))] * 6, Reply("one two three", stall_after=2))
    said = run("""
        import multiprocessing, warnings
        from router import Router, RouterError
        warnings.simplefilter("ignore", DeprecationWarning)
        router = Router()
        def ask(_):
            try:
                return router.complete("Hi", model="PNX").engine
            except RouterError as error:
                return str(error)
        def in_workers(count):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return pool.map(ask, range(count))
        print(ask(0), *in_workers(4), ask(0))
        with router.complete("Count", model="PNX", stream=True):
            print(*in_workers(1))
    """)
    assert said.startswith("PNX " * 5 + "PNX\nThis process was forked while a call was under way")
    assert [call.outcome for call in world.calls()] == ["ok"] * 6 + ["cancelled"]


@pytest.mark.parametrize("example", re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL))
def test_the_manuals_examples_run(world, capsys, example):
    names = {"__name__": "__main__"}
    exec(example, names)
    if "router" in names:
        names["router"].close()
    assert capsys.readouterr().out.strip()
