import json
import logging
import subprocess
import sys
import threading
import wave
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from router.alerts import Courier, channels, courier
from router.config.settings import AlertSettings
from router.types import Event
from tests.programs import free_port, require

SECRET = "T0sesame"


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook/{SECRET}"
        self.bodies, self.statuses = [], []
        self.arrived, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.arrived.set()
        self.server.may_answer.wait()
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.may_answer.set()
        server.shutdown()


@pytest.fixture(autouse=True)
def quick_and_direct(monkeypatch):
    monkeypatch.setattr(courier, "RETRY_DELAY", 0)
    monkeypatch.setenv("no_proxy", "*")


def alert(text="spend is at 80%", event="cost_alert", level="warn", **fields):
    return Event(event=event, level=level, text=text, timestamp="2027-01-05T12:00:00+00:00", **fields)


def courier_for(**chosen):
    nothing = {"webhook": None, "webhook_events": (), "apprise": (), "command": ()}
    return Courier(AlertSettings(thresholds={}, warning=75, **nothing | chosen))


def deliver(*events, **chosen):
    sender = courier_for(**chosen)
    for event in events:
        sender.send(event)
    sender.close()


def python(code, *arguments):
    return (sys.executable, "-I", "-c", f"import sys; {code}", *map(str, arguments))


def test_the_terminal_always_gets_it_as_plain_text(caplog):
    deliver(alert("100% \x1b[2Jof %s", level="critical"), webhook_events=("info",))
    assert caplog.record_tuples == [("router.alerts", logging.ERROR, "100%  [2Jof %s")]


def test_the_webhook_gets_every_field(receiver):
    figures = {"budget": "spend", "budget_usd": 50.0, "spent_usd": 40.0, "percent": 80.0, "tokens_used": 9}
    deliver(alert(**figures, scope="project", project='caf\u00e9 "x"'), webhook=receiver.url)
    assert receiver.bodies == [
        figures
        | {"event": "cost_alert", "level": "warn", "text": "spend is at 80%", "scope": "project"}
        | {"project": 'caf\u00e9 "x"', "session_id": None, "timestamp": "2027-01-05T12:00:00+00:00"}
    ]


@pytest.mark.parametrize(
    ("only", "passed"),
    [((), "abcd"), (("critical",), "b"), (("cost_alert",), "ab"), (("critical", "mode_change"), "bc")],
)
def test_the_webhook_takes_the_listed_levels_and_events_in_order(receiver, only, passed):
    events = alert("a"), alert("b", level="critical"), alert("c", "mode_change"), alert("d", "engine_down")
    deliver(*events, webhook=receiver.url, webhook_events=only)
    assert "".join(body["text"] for body in receiver.bodies) == passed


def test_a_failed_delivery_is_tried_once_more(receiver, caplog):
    receiver.statuses = [503]
    deliver(alert(), webhook=receiver.url)
    assert len(receiver.bodies) == 2
    assert caplog.messages == ["spend is at 80%"]


@pytest.mark.parametrize("status", [302, 404, 500])
def test_a_second_failure_is_logged_without_the_url_and_the_next_alert_goes(receiver, caplog, status):
    receiver.statuses = [status, status]
    deliver(alert("a"), alert("b"), webhook=receiver.url)
    assert [body["text"] for body in receiver.bodies] == ["a", "a", "b"]
    assert f"did not reach the webhook: it answered HTTP {status}" in caplog.text
    assert SECRET not in caplog.text


def test_a_stuck_webhook_holds_up_neither_the_sender_nor_another_channel(receiver, caplog, monkeypatch):
    monkeypatch.setattr(channels, "TIMEOUT", 120)
    receiver.may_answer.clear()
    with Receiver() as other:
        sender = courier_for(webhook=receiver.url, apprise=(other.url.replace("http", "json"),))
        sender.send(alert())
        other.timeout = 60
        other.handle_request()
        assert other.arrived.wait(60)
        assert receiver.arrived.wait(60)
        monkeypatch.setattr(courier, "CLOSING_WAIT", 0)
        sender.close()
        assert "Gave up waiting for the webhook" in caplog.text
        receiver.may_answer.set()
        monkeypatch.setattr(courier, "CLOSING_WAIT", 60)
        sender.close()


def test_a_channel_that_falls_far_behind_drops_alerts_and_says_so(receiver, caplog, monkeypatch):
    monkeypatch.setattr(courier, "MOST_WAITING", 2)
    receiver.may_answer.clear()
    sender = courier_for(webhook=receiver.url)
    for text in "abc":
        sender.send(alert(text))
    receiver.may_answer.set()
    sender.close()
    assert [body["text"] for body in receiver.bodies] == ["a", "b"]
    assert "too far behind" in caplog.text


def test_apprise_retries_only_the_service_that_failed(receiver):
    receiver.statuses = [500]
    url = receiver.url.replace("http", "json")
    deliver(alert("<b>over</b>", level="critical"), apprise=(url, f"{url}2"))
    assert [(body["message"], body["type"]) for body in receiver.bodies] == [("<b>over</b>", "failure")] * 3


def test_the_command_gets_the_text_as_data(tmp_path, capfd):
    heard, text = tmp_path / "heard", f"--help $(touch {tmp_path}/ran); caf\u00e9"
    deliver(
        alert(text),
        command=python("print('noise'); open(sys.argv[1], 'wb').write(sys.stdin.buffer.read())", heard),
    )
    assert heard.read_text(encoding="utf-8") == f"{text}\n"
    assert list(tmp_path.iterdir()) == [heard]
    assert not capfd.readouterr().out


def test_espeak_speaks_it(tmp_path):
    sound = tmp_path / "alert.wav"
    deliver(alert("--version The budget is at 80%."), command=(str(require("espeak-ng")), "-w", str(sound)))
    with wave.open(str(sound)) as speech:
        assert speech.getnframes() > speech.getframerate()


def test_a_command_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(channels, "COMMAND_TIMEOUT", 0.05)
    assert "was stopped" in courier_for(command=python("import time; time.sleep(60)")).test()["command"]


def test_a_test_alert_passes_the_filter_and_reports_each_channel(receiver):
    sender = courier_for(webhook=receiver.url, webhook_events=("critical",), command=python("sys.exit(3)"))
    outcome = sender.test()
    assert "status 3" in outcome.pop("command")
    assert outcome == {"terminal": None, "webhook": None}
    assert "test alert" in receiver.bodies[0]["text"]


@pytest.mark.parametrize(
    ("chosen", "cause"),
    [
        ({"webhook": "http://me:{secret}@127.0.0.1:{port}/{secret}"}, "no connection"),
        ({"webhook": "http://127.0.0.1:port/{secret}"}, "not valid"),
        ({"apprise": "json://127.0.0.1:{port}/{secret}"}, "did not take it"),
        ({"apprise": "nosuch://{secret}"}, "cannot use this URL"),
        ({"apprise": "{secret}"}, "cannot use this URL"),
        ({"command": "no-such-program"}, "cannot be run"),
    ],
)
def test_a_mistaken_setting_is_explained_without_its_secret(chosen, cause, caplog):
    caplog.set_level(logging.INFO)
    ((name, pattern),) = chosen.items()
    value = pattern.format(secret=SECRET, port=free_port())
    outcome = courier_for(**{name: value if name == "webhook" else (value,)}).test()
    assert cause in list(outcome.values())[1]
    assert SECRET not in f"{outcome}{caplog.text}"


def test_importing_loads_no_http_client():
    code = "import sys, router.alerts; assert not {'apprise', 'requests', 'aiohttp'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
