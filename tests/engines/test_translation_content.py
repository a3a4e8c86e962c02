"""What a client puts in a prompt reaches the engine, or the client is told that it cannot."""

import json
import socket

import litellm
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from router.errors import EngineFailure
from tests.engines.translation_rig import ENGINES, FORMATS, PIXEL, question
from tests.engines.translation_sdks import CITY, SDKS
from tests.simulated import Reply

each_engine = pytest.mark.parametrize("engine", ENGINES)
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
PDF = "JVBERi0xLjQKJSVFT0YK"
TOOL = {"type": "object", "properties": {}}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def user(*content):
    return {"role": "user", "content": list(content)}


# Each holds the words W1 to W9 and one image, in the odd places that its format allows.
CROWDED = {
    "chat": {
        "messages": [
            {"role": "system", "content": [text("W1"), text("W2")]},
            {"role": "developer", "content": "W3"},
            user(text("W4"), text("")),
            {"role": "assistant", "content": None, "refusal": "W5"},
            {"role": "system", "content": "W6"},
            {"role": "user", "content": "W7"},
            {
                "role": "assistant",
                "tool_calls": [
                    {
                        "id": "a.b",
                        "type": "function",
                        "function": {"name": "look", "arguments": '{"at":"W8"}'},
                    }
                ],
            },
            {
                "role": "tool",
                "tool_call_id": "a.b",
                "content": [text("W9"), {"type": "image_url", "image_url": f"data:image/png;base64,{PIXEL}"}],
            },
        ],
        "tools": [{"type": "function", "function": {"name": "look"}}],
    },
    "messages": {
        "system": [text("x-anthropic-billing-header: cc_version=2.1.358; cc_entrypoint=cli;"), text("W1")],
        "messages": [
            user(
                {
                    "type": "document",
                    "title": "W2",
                    "source": {"type": "text", "media_type": "text/plain", "data": "W3"},
                },
                {"type": "search_result", "source": "s", "title": "t", "content": [text("W4")]},
            ),
            {"role": "system", "content": "W5"},
            {
                "role": "assistant",
                "content": [
                    {
                        "type": "server_tool_use",
                        "id": "srvtoolu_1",
                        "name": "web_search",
                        "input": {"query": "W6"},
                    },
                    {
                        "type": "web_search_tool_result",
                        "tool_use_id": "srvtoolu_1",
                        "content": [{"title": "W7"}],
                    },
                    {"type": "tool_use", "id": "toolu_1", "name": "look", "input": {}},
                ],
            },
            user(
                {"type": "tool_result", "tool_use_id": "toolu_1", "content": [text("W8"), IMAGE]}, text("W9")
            ),
        ],
        "tools": [{"name": "look", "input_schema": TOOL, "defer_loading": True}],
        "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
    },
    "responses": {
        "instructions": "W1",
        "input": [
            {"role": "developer", "content": [text("W2", "input_text"), text("W3", "input_text")]},
            {"role": "user", "content": "W4"},
            {
                "role": "assistant",
                "content": [text("W5", "output_text"), {"type": "refusal", "refusal": "W6"}],
            },
            {"role": "user", "content": "W7"},
            {"type": "custom_tool_call", "call_id": "c1", "name": "look", "input": "W8"},
            {
                "type": "custom_tool_call_output",
                "call_id": "c1",
                "output": [
                    text("W9", "input_text"),
                    {"type": "input_image", "image_url": f"data:image/png;base64,{PIXEL}"},
                ],
            },
        ],
        "tools": [{"type": "custom", "name": "look"}],
    },
    "gemini": {
        "system_instruction": {"parts": [{"text": "W1"}, {"text": "W2"}]},
        "contents": [
            {"parts": {"text": "W3"}},
            {
                "role": "model",
                "parts": [
                    {"text": "W4"},
                    {"executableCode": {"language": "PYTHON", "code": "W5"}},
                    {"function_call": {"name": "look", "args": {"at": "W6"}}},
                ],
            },
            {
                "role": "function",
                "parts": [
                    {"text": "W7"},
                    {
                        "function_response": {
                            "name": "look",
                            "response": {"a": "W8", "b": "W9"},
                            "parts": [{"inline_data": {"mime_type": "image/png", "data": PIXEL}}],
                        }
                    },
                ],
            },
        ],
        "tools": [{"function_declarations": [{"name": "look"}]}],
    },
}


@each_engine
async def test_every_part_of_a_prompt_arrives_and_nothing_blocks(rig, engine, monkeypatch):
    blocking = []
    provider = rig.use(engine, relay=False)
    monkeypatch.setattr(socket, "create_connection", lambda *given, **options: blocking.append(given))
    for format in FORMATS:
        await rig.send(format, CROWDED[format])
        sent = provider.calls[-1].raw.decode()
        assert [word for word in (*(f"W{n}" for n in range(1, 10)), PIXEL) if word not in sent] == [], format
        assert provider.calls[-1].tool_names == ["look"]
    assert (blocking, provider.requests) == ([], provider.calls)


@pytest.mark.parametrize("engine", ["claude", "openai", "gemini"])
async def test_a_pdf_arrives_as_a_document(rig, engine):
    provider, data = rig.use(engine, relay=False), f"data:application/pdf;base64,{PDF}"
    document = {
        "type": "document",
        "source": {"type": "base64", "media_type": "application/pdf", "data": PDF},
    }
    for format, body in {
        "chat": {"messages": [user({"type": "file", "file": {"filename": "a.pdf", "file_data": data}})]},
        "messages": {"messages": [user(document)]},
        "responses": {"input": [user({"type": "input_file", "filename": "a.pdf", "file_data": data})]},
        "gemini": {"contents": [{"parts": [{"inlineData": {"mimeType": "application/pdf", "data": PDF}}]}]},
    }.items():
        await rig.send(format, body)
        sent = provider.calls[-1].raw.decode()
        assert PDF in sent and "image" not in sent, format


AUDIO = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
KEPT_IMAGE = {"type": "image", "source": {"type": "file", "file_id": "file_1"}}
SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 2}


@pytest.mark.parametrize(
    ("engine", "format", "body", "named"),
    [
        ("claude", "chat", {"messages": [user(AUDIO)]}, "audio"),
        ("claude", "chat", question("chat") | {"n": 2}, "several answers"),
        ("claude", "chat", {"messages": [user({"type": "hologram"})]}, "`hologram`"),
        ("claude", "chat", question("chat") | {"functions": [{"name": "f"}]}, "`functions`"),
        ("claude", "chat", {"messages": [{"role": "system", "content": "Hi"}]}, "instructions alone"),
        ("gemini", "responses", {"input": [{"role": "developer", "content": "Hi"}]}, "instructions alone"),
        ("claude", "chat", {"messages": [user({"type": "file", "file": {"file_id": "file-1"}})]}, "kept by"),
        ("claude", "chat", {"messages": [{"role": "tool", "tool_call_id": "a", "content": "x"}]}, "no call"),
        ("claude", "chat", {"messages": [{"role": "tool", "content": "x"}]}, "no field 'tool_call_id'"),
        ("ollama", "chat", {"messages": [user({"type": "file", "file": {"file_data": PDF}})]}, "a document"),
        ("gemini", "messages", {"messages": [user(KEPT_IMAGE)]}, "kept at Anthropic"),
        ("gemini", "messages", {"messages": [user({"type": "container_upload"})]}, "`container_upload`"),
        ("ollama", "messages", question("messages") | {"tools": [SEARCH]}, "web search"),
        (
            "openai",
            "messages",
            question("messages") | {"tools": [{"type": "bash_20250124", "name": "bash"}]},
            "bash",
        ),
        ("claude", "responses", {"input": [{"type": "item_reference", "id": "msg_1"}]}, "`item_reference`"),
        (
            "claude",
            "responses",
            {"input": [{"type": "compaction", "encrypted_content": "gAAAA"}]},
            "compacted",
        ),
        ("claude", "responses", {"input": [user({"type": "input_image", "file_id": "file-1"})]}, "kept by"),
        ("claude", "responses", {"input": "Go on.", "previous_response_id": "resp_1"}, "whole conversation"),
        ("claude", "gemini", question("gemini") | {"tools": [{"urlContext": {}}]}, "`urlContext`"),
        ("claude", "gemini", {"contents": [{"parts": [{"fileData": {"fileUri": "gs://b/a"}}]}]}, "kept by"),
    ],
)
async def test_what_cannot_be_carried_is_named_and_costs_nothing(rig, engine, format, body, named):
    provider = rig.use(engine)
    with pytest.raises(EngineFailure, match=named) as raised:
        await rig.send(format, body)
    assert (raised.value.kind, raised.value.status) == ("unfit", 400)
    assert not provider.requests and not rig.reading.billable


async def test_a_linked_image_is_fetched_for_an_engine_that_needs_it_unless_it_is_private(rig, monkeypatch):
    fetched = []

    async def picture(http):
        fetched.append(http.path)
        return web.Response(body=b"\x89PNG", content_type="image/png")

    app, provider = web.Application(), rig.use("ollama")
    app.router.add_get("/a.png", picture)
    async with TestServer(app) as server:
        body = {
            "messages": [user({"type": "image_url", "image_url": {"url": str(server.make_url("/a.png"))}})]
        }
        with pytest.raises(EngineFailure, match="send the file inline"):
            await rig.send("chat", body)
        assert not fetched
        monkeypatch.setattr(litellm, "user_url_allowed_hosts", [f"127.0.0.1:{server.port}"])
        await rig.send("chat", body)
    assert provider.calls[0].body["messages"][0]["images"] == ["iVBORw=="]


CODEX_TOOLS = {
    "type": "additional_tools",
    "role": "developer",
    "tools": [
        {
            "type": "namespace",
            "name": "functions",
            "description": "House rules.",
            "tools": [
                {
                    "type": "custom",
                    "name": "exec",
                    "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"},
                },
                {"type": "function", "name": "wait", "parameters": TOOL},
            ],
        }
    ],
}


@each_engine
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_codex_s_nested_and_free_form_tools_work(rig, engine, stream):
    provider, script = rig.use(engine, relay=False), 'print("a long line, with é")\n'
    provider.script(
        lambda call: Reply(tool_calls=list(zip(call.tool_names, [{"content": script}, {}], strict=True)))
    )
    history = [CODEX_TOOLS, {"role": "user", "content": "Go."}]
    body = {"input": history, "tools": [{"type": "web_search", "external_web_access": False}]}
    reply = await rig.send("responses", body, stream=stream)
    items = (
        [e["item"] for e in reply if e["type"] == "response.output_item.done"] if stream else reply["output"]
    )
    assert [(i["type"], i["namespace"], i["name"], i.get("input", i.get("arguments"))) for i in items] == [
        ("custom_tool_call", "functions", "exec", script),
        ("function_call", "functions", "wait", "{}"),
    ]
    history += items + [
        {"type": f"{i['type']}_output", "call_id": i["call_id"], "output": i["name"]} for i in items
    ]
    await rig.send("responses", body, stream=stream)
    last = provider.calls[-1]
    assert last.tool_results == ["exec", "wait"]
    assert [last.raw.count(words) for words in (b"House rules.", b"start: X", b"web_search")] == [1, 1, 0]
    assert all(last.raw.count(json.dumps(name).encode()) >= 2 for name in last.tool_names)


async def test_gemini_gets_no_schema_keywords_that_it_refuses(rig):
    schema = {
        "type": "object",
        "$defs": {
            "place": {"type": "object", "properties": {"x": {"const": "a"}}, "additionalProperties": False}
        },
        "properties": {
            "at": {"$ref": "#/$defs/place"},
            "any": {"type": "array"},
            "n": {"type": ["number", "null"], "exclusiveMinimum": 0, "multipleOf": 2},
            "one": {"oneOf": [{"type": "string"}, {"type": "integer"}]},
            "map": {"type": "object", "propertyNames": {"type": "string"}},
        },
    }
    provider = rig.use("gemini")
    await rig.send("messages", question("messages") | {"tools": [{"name": "look", "input_schema": schema}]})
    assert provider.calls[0].tool_names == ["look"]


async def test_a_large_request_is_translated_whole(rig):
    provider, words = rig.use("claude"), "many words " * 60_000
    await rig.send("chat", question("chat", words))
    assert provider.calls[0].text == words


async def test_a_self_hosted_server_gets_one_system_message_and_plain_strings(rig):
    provider = rig.use("compatible", "hosted_vllm/some-model")
    await rig.send("responses", CROWDED["responses"] | {"input": CROWDED["responses"]["input"][:4]})
    messages = provider.calls[-1].body["messages"]
    assert [message["role"] for message in messages] == ["system", "user", "assistant", "user"]
    assert (messages[0]["content"], messages[2]["content"]) == ("W1\n\nW2\n\nW3", "W5\n\nW6")


@pytest.mark.parametrize(
    ("engine", "model"),
    [
        *((engine, None) for engine in ENGINES),
        ("claude", "anthropic/claude-3-haiku"),
        ("gemini", "gemini/unlisted"),
        *(("compatible", f"{server}/unlisted") for server in ("openai", "openrouter", "lm_studio", "groq")),
    ],
)
@pytest.mark.parametrize("kind", ["json_object", "json_schema"])
async def test_tools_and_a_request_for_json_are_never_dropped(rig, engine, model, kind):
    provider = rig.use(engine, model, relay=False)
    output = {"type": kind} | ({"json_schema": {"name": "c", "schema": CITY}} if "schema" in kind else {})
    await rig.send("chat", question("chat") | {"response_format": output})
    await rig.send("chat", question("chat") | {"tools": [{"type": "function", "function": {"name": "look"}}]})
    assert provider.calls[0].schema is not None or provider.calls[0].tool_names == ["json_tool_call"]
    assert provider.calls[1].tool_names == ["look"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_an_older_claude_gives_structured_output_through_a_tool(rig, format, stream):
    claude = rig.use("claude", "anthropic/claude-3-haiku", relay=False)
    claude.script(Reply(tool_calls=[("json_tool_call", {"city": "Rome"})]))
    async with SDKS[format](rig.url, stream=stream, schema=True) as sdk:
        said = await sdk.ask("Name a city.")
    assert (json.loads(said.text), said.calls) == ({"city": "Rome"}, [])


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    "reply", [Reply('{"city":"Rome"}'), Reply(tool_calls=[("json_tool_call", {"city": "Rome"})])]
)
async def test_claude_gives_json_without_a_schema_as_text(rig, stream, reply):
    rig.use("claude").script(reply)
    body = question("chat") | {"response_format": {"type": "json_object"}}
    answer = await rig.send("chat", body, stream=stream)
    said = [event["choices"][0]["delta"] for event in answer] if stream else [answer["choices"][0]["message"]]
    assert json.loads("".join(piece.get("content", "") for piece in said)) == {"city": "Rome"}
