"""The fallback, against a real Ollama."""

import pytest

QUESTION = "Say hello."
MODEL = "claude-sonnet-5-6"
REQUESTS = {
    "/v1/chat/completions": {
        "model": MODEL,
        "max_tokens": 8,
        "messages": [{"role": "user", "content": QUESTION}],
    },
    "/v1/messages": {"model": MODEL, "max_tokens": 8, "messages": [{"role": "user", "content": QUESTION}]},
    "/v1/responses": {"model": MODEL, "max_output_tokens": 16, "input": QUESTION},
    f"/v1beta/models/{MODEL}:generateContent": {
        "contents": [{"role": "user", "parts": [{"text": QUESTION}]}],
        "generationConfig": {"maxOutputTokens": 8},
    },
}


@pytest.fixture
def proxy(world, real_ollama):
    world.configure(only=["PNC", "PNO"], engines={"PNO": {"api_base": real_ollama.url}}).spend(47.5)
    return world.serve()


@pytest.mark.timeout(400)
def test_at_95_percent_a_request_for_claude_is_answered_by_ollama_in_each_format(world, proxy, real_ollama):
    for path, body in REQUESTS.items():
        streamed = (
            (path.replace(":generate", ":streamGenerate") + "?alt=sse", body)
            if "beta" in path
            else (path, body | {"stream": True})
        )
        for address, sent in ((path, body), streamed):
            reply = proxy.http.post(address, json=sent, timeout=300)
            assert (reply.status_code, reply.headers["x-route-engine"]) == (200, "PNO"), reply.text
            assert real_ollama.model in reply.text
    _, *calls = world.calls()
    assert [(call.cost, call.estimated, call.outcome) for call in calls] == [(0, False, "ok")] * 8
    assert len({call.input_tokens for call in calls}) == 1
    assert all(call.input_tokens > 3 and 0 < call.output_tokens <= 16 for call in calls)
    assert not world.claude.requests


def test_a_prompt_denser_than_expected_is_refused_and_never_cut(world, proxy):
    reply = proxy.chat("1 2 3 4 5 6 7 8 9 " * 1000, model="PNO", max_tokens=1)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "context_length_exceeded")
