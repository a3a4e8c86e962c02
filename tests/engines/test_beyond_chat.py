import pytest

from tests.simulated import Reply

TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]


@pytest.mark.parametrize(
    ("model", "fields", "path"),
    [
        ("gpt-6.2-sol", {}, "responses"),
        ("gpt-6-luna", {"reasoning_effort": "low"}, "responses"),
        ("gpt-6-luna", {"reasoning_effort": "none"}, "chat/completions"),
        ("gpt-5.4", {}, "chat/completions"),
        ("gpt-5.4", {"reasoning_effort": "high"}, "responses"),
    ],
)
def test_tools_for_a_reasoning_model_go_to_the_endpoint_that_takes_them(world, proxy, model, fields, path):
    world.openai.script(Reply("", tool_calls=[("read", {"path": "a"})]))
    reply = proxy.chat(model=f"PNX/{model}", tools=TOOLS, **fields)
    assert reply.json()["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "read"
    assert [request.path for request in world.openai.requests] == [f"/v1/{path}"]
