import json
import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from router.server.call_log import MOST_WAITING, call_log
from router.types import Call
from tests.simulated import Failure, Reply
from tests.world import KEY

CALL = Call(id="call_1", at=0, engine="PNO", model="ollama_chat/small", billing="free", outcome="ok")


def test_serve_prints_a_line_for_each_call_with_no_prompt_or_secret(world):
    world.configure(only=["PNX"])
    world.openai.script(Reply("private answer"), Reply(), Failure.leaking(world.openai.key, 401))
    proxy = world.spawn()
    for stream in (False, True, False):
        proxy.chat("private question", headers={"x-route-project": 'a "b" é'.encode()}, stream=stream)
    proxy.process.terminate()
    output = proxy.process.stdout.read()
    lines = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    exported = [json.loads(line) for line in world.route("export").stdout.splitlines()]
    assert lines == [{"event": "call", **row} for row in exported]
    assert [line["outcome"] for line in lines[:3]] == ["ok", "ok", "error"]
    assert not any(secret in output for secret in ("private", KEY, world.openai.key))


def test_a_pipe_that_nobody_reads_holds_nothing_up_and_lost_lines_are_counted():
    reading, writing = os.pipe()
    sent = 3 * MOST_WAITING
    with ThreadPoolExecutor(1) as pool, os.fdopen(reading) as pipe:
        with os.fdopen(writing, "w"), call_log(writing) as log:
            for _ in range(sent):
                log(CALL)
            text = pool.submit(pipe.read)
        lines = [json.loads(line) for line in text.result().splitlines()]
    dropped = sum(line.get("count", 0) for line in lines)
    assert dropped > 0
    assert dropped + sum(line["event"] == "call" for line in lines) == sent


def test_warnings_do_not_wait_for_a_full_pipe_either(monkeypatch):
    reading, writing = os.pipe()
    monkeypatch.setattr(sys.modules[call_log.__module__], "STDERR", writing)
    with ThreadPoolExecutor(1) as pool, os.fdopen(reading) as pipe:
        with os.fdopen(writing, "w"), call_log(writing):
            for _ in range(1000):
                logging.getLogger("router.alerts").warning("x" * 1000)
            text = pool.submit(pipe.read)
        assert text.result().splitlines() == ["x" * 1000] * 1000


def test_the_proxy_serves_on_when_its_reader_has_gone(world):
    proxy = world.spawn()
    proxy.process.stdout.close()
    assert [proxy.chat(model="PNX").status_code for _ in range(5)] == [200] * 5
    proxy.process.terminate()
    assert proxy.process.wait(30) == 0
    assert "Traceback" not in proxy.log.read_text()
