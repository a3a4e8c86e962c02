"""The proxy's door: the key, bad bodies, and the paths that spend nothing."""

import gzip
import stat
import threading

import httpx
import pytest

from tests.simulated import Reply
from tests.world import KEY

PATHS = (
    "/v1/chat/completions",
    "/v1/messages",
    "/v1/responses",
    "/v1beta/models/auto:generateContent",
    "/v1/embeddings",
    "/v1/route",
)
HELLO = {"model": "PNX", "messages": [{"role": "user", "content": "Hi"}]}


def test_every_path_but_health_needs_the_key(proxy):
    with httpx.Client(base_url=proxy.url, headers={"authorization": "Bearer wrong"}) as stranger:
        assert stranger.get("/health").status_code == 200
        assert {stranger.post(path, json=HELLO).status_code for path in (*PATHS, "/v1/jobs")} == {401}
        assert {
            stranger.get(path).status_code for path in ("/", "/metrics", "/v1/budget", "/v1/models", "/x")
        } == {401}


@pytest.mark.parametrize("header", ["x-api-key", "x-goog-api-key", "x-route-key"])
def test_the_key_may_come_in_any_of_its_headers_and_never_goes_upstream(world, proxy, header):
    assert (
        httpx.post(f"{proxy.url}/v1/chat/completions", json=HELLO, headers={header: KEY}).status_code == 200
    )
    assert KEY not in str(world.openai.calls[0].headers)


def test_the_first_start_makes_a_key_for_its_owner_alone_and_says_how_things_stand(world, monkeypatch):
    monkeypatch.delenv("ROUTER_API_KEY")
    monkeypatch.delenv("PNK_API_KEY")
    proxy = world.configure(budgets={"spend": None}).spawn()
    file = world.home / "api-key"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert proxy.http.get(
        "/v1/budget", headers={"authorization": f"Bearer {file.read_text().strip()}"}
    ).is_success
    proxy.process.terminate()
    greeting = proxy.process.stdout.read()
    assert all(words in greeting for words in ("set PNK_API_KEY", "nothing caps", "OPENAI_BASE_URL"))
    assert file.read_text().strip() not in greeting


@pytest.mark.parametrize("path", PATHS)
def test_a_bad_body_gets_a_400_that_costs_nothing(world, proxy, path):
    bodies = [
        b"",
        b"{",
        b"[]",
        b"null",
        b"\xff\xfe",
        b"{}",
        b'{"model": 3, "messages": 4, "task": 5}',
        b"[" * 10**5,
    ]
    replies = [proxy.http.post(path, content=body) for body in bodies]
    assert [reply.status_code for reply in replies] == [400] * len(bodies)
    assert all(reply.json()["error"]["message"] for reply in replies)
    assert not world.calls()


def test_errors_come_in_the_clients_own_format(proxy):
    assert proxy.messages(model="nonsense").json()["type"] == "error"
    assert proxy.chat(model="nonsense").json()["error"]["type"] == "invalid_request_error"
    gemini = proxy.http.post(
        "/v1beta/models/nonsense:generateContent", json={"contents": [{"parts": [{"text": "Hi"}]}]}
    )
    assert gemini.json()["error"]["status"] == "INVALID_ARGUMENT"


def test_a_body_past_the_limit_gets_413_however_it_is_sent(proxy):
    megabyte = b" " * 2**20
    chunked = proxy.http.post("/v1/messages", content=(megabyte for _ in range(65)))
    packed = proxy.http.post(
        "/v1/messages", content=gzip.compress(megabyte * 200, 1), headers={"content-encoding": "gzip"}
    )
    assert [(reply.status_code, "64 MB" in reply.text) for reply in (chunked, packed)] == [(413, True)] * 2


def test_a_bad_header_is_refused_by_name(proxy):
    reply = proxy.chat(headers={"x-route-budget": "plenty"})
    assert (reply.status_code, "x-route-budget" in reply.text) == (400, True)


def test_any_other_path_lists_the_served_ones(proxy):
    reply = proxy.http.post("/v1/completions", json={})
    assert (reply.status_code, "/v1/chat/completions" in reply.text) == (404, True)
    assert proxy.http.get("/v1/responses", headers={"upgrade": "websocket"}).status_code == 426


def test_a_decision_spends_nothing(world, proxy):
    decision = proxy.http.post("/v1/route", json={"task": "complex architecture design"}).json()
    designed = {"engine", "model", "mode", "task_type", "difficulty", "expected_output_tokens", "reason"}
    assert designed | {"estimated_cost", "warning", "fallbacks", "ready"} <= decision.keys()
    assert (decision["engine"], decision["ready"], decision["estimated_cost"] > 0) == ("PNC", True, True)
    assert (world.calls(), world.claude.requests) == ([], [])


def test_both_sdks_list_the_models(proxy):
    assert {"auto", "PNC", "gpt-6.2-sol"} <= {model.id for model in proxy.openai().models.list()}
    assert proxy.anthropic().models.list().data[0].id == "auto"


def test_tokens_are_counted_by_the_engine_that_would_serve_or_else_estimated(world, proxy):
    count = proxy.anthropic().messages.count_tokens
    question = {"model": "claude-sonnet-5-6", "messages": [{"role": "user", "content": "word " * 400}]}
    assert count(**question).input_tokens == 503
    world.spend(50)
    assert 450 < count(**question).input_tokens < 600
    assert [request.path for request in world.claude.requests + world.second_claude.requests] == [
        "/v1/messages/count_tokens"
    ]
    assert len(world.calls()) == 1


def test_embeddings_are_served_by_exactly_the_model_named_or_refused(world, proxy):
    reply = proxy.openai().embeddings.create(model="text-embedding-3-small", input=["one", "two"])
    [call] = world.calls()
    assert (len(reply.data), call.model, call.cost) == (
        2,
        "openai/text-embedding-3-small",
        call.input_tokens * 20,
    )
    world.spend(50)
    refusals = [
        proxy.http.post("/v1/embeddings", json={"model": m, "input": "x"})
        for m in ("text-embedding-3-small", "auto")
    ]
    assert [reply.status_code for reply in refusals] == [402, 400]


def test_chunks_go_out_as_they_come_in(world, proxy):
    world.openai.default = Reply(chunks=["first", "never"], stall_after=1)
    with proxy.http.stream("POST", "/v1/chat/completions", json=HELLO | {"stream": True}) as reply:
        assert any("first" in line for line in reply.iter_lines())


def test_a_slow_engines_stream_is_kept_alive_and_still_reads_as_one_answer(world, proxy, monkeypatch):
    monkeypatch.setattr("router.server.replies.KEEP_ALIVE_SECONDS", 0.05)
    gate = threading.Event()
    world.ollama.default = Reply("At last", gate=gate)
    question = {"model": "PNO", "max_tokens": 50, "messages": [{"role": "user", "content": "Hi"}]}
    with proxy.anthropic().messages.stream(**question) as stream:
        gate.set()
        assert stream.get_final_text() == "At last"


def test_a_body_that_cannot_be_decompressed_gets_a_400_and_no_traceback(proxy, caplog):
    reply = proxy.http.post("/v1/chat/completions", content=b"{}" * 50, headers={"content-encoding": "gzip"})
    assert (reply.status_code, "Content-Encoding" in reply.text) == (400, True)
    assert proxy.chat().status_code == 200
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize("header", ["x-route-privat", "X_Route_Private", "x-route-budgets"])
def test_a_misspelt_header_is_refused_and_not_ignored(world, proxy, header):
    reply = proxy.chat(headers={header: "1"})
    assert (reply.status_code, "did you mean x-route-" in reply.text, world.calls()) == (400, True, [])


@pytest.mark.parametrize(("depth", "status"), [(190, 200), (300, 400)])
def test_settings_too_deep_to_repeat_in_the_reply_are_refused_before_they_cost(world, proxy, depth, status):
    schema = {"type": "string"}
    for _ in range(depth):
        schema = {"type": "array", "items": schema}
    tool = {"type": "function", "name": "read", "parameters": {"type": "object", "properties": {"a": schema}}}
    reply = proxy.http.post("/v1/responses", json={"model": "PNC", "input": "Hi", "tools": [tool]})
    assert reply.status_code == status, reply.text
    assert len(world.claude.billed) == (status == 200)
