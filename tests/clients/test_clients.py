import json

import pytest

from router.clients import human_words, read_caller, refusal
from router.clients.words import LONGEST
from router.dialects import DIALECTS
from router.errors import (
    BadRequest,
    BudgetRefusal,
    Busy,
    EngineFailure,
    NoEngine,
    PromptTooLong,
    ProviderReply,
)
from router.types import DOLLAR, HOUR, Caller, Labels

CLAUDE = {"User-Agent": "claude-cli/2.1.358 (external, cli)", "X-Claude-Code-Session-Id": "s"}
CODEX = {"originator": "codex_exec", "session-id": "s", "thread-id": "s"}
GEMINI = {"User-Agent": "GeminiCLI/0.72.0/auto (linux; x64)"}
OPENCODE = {"User-Agent": "opencode/1.19.5 ai-sdk/provider-utils", "x-session-id": "s"}
LOGIN = "Bearer sk-ant-oat01-abcdef"
TITLE = "Generate a short title for this session."


def request(format="messages", **fields):
    body = {"model": "auto", "messages": [{"role": "user", "content": "Fix the bug"}]} | fields
    return DIALECTS[format].read(json.dumps(body).encode(), {}, model="auto")


def words(*texts):
    content = [{"type": "text", "text": text} for text in texts]
    return human_words(request(messages=[{"role": "user", "content": content}]))


def test_no_headers_ask_for_nothing():
    assert read_caller({"x-route-mode": " "}, request()) == Caller()


def test_every_header_is_read_as_people_type_it():
    typed = {"Project": "caf%C3%A9", "Session": "s", "Wave": "w", "Agent": "a", "Task": "Coding"}
    typed |= {"Mode": "Free-Only", "Budget": "$2.50", "Then": "FREE", "Wait": "8h"}
    typed |= {"Private": "True", "Local": "1", "Confirm": "no"}
    assert read_caller({f"X-Route-{name}": value for name, value in typed.items()}, None) == Caller(
        labels=Labels(session="s", wave="w", project="café", agent="a"),
        task="coding",
        mode="free_only",
        session_budget=5 * DOLLAR // 2,
        then_free=True,
        wait=8 * HOUR,
        private=True,
        local=True,
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("private", "ture"), ("mode", "cheap"), ("task", "cooking"), ("budget", "-1"), ("budget", "nan")),
        *(("wait", "soon"), ("then", "paid"), ("session", "a%0Ab"), ("project", "x" * 201), ("wave", "%FF")),
    ],
)
def test_a_bad_value_is_refused_naming_its_header(name, value):
    with pytest.raises(BadRequest, match=f"x-route-{name}"):
        read_caller({f"x-route-{name}": value}, None)


@pytest.mark.parametrize(
    ("headers", "session", "agent"),
    [
        (CLAUDE | {"x-claude-code-agent-id": "a"}, "s", "a"),
        (CODEX, "s", None),
        (CODEX | {"x-openai-subagent": "collab_spawn", "thread-id": "a"}, "s", "a"),
        (CODEX | {"x-openai-subagent": "compact"}, "s", None),
        (OPENCODE, "s", None),
        (OPENCODE | {"x-session-id": "a", "x-parent-session-id": "s"}, "s", "a"),
        (GEMINI, None, None),
        (CLAUDE | {"x-route-session": "ours"}, "ours", None),
    ],
)
def test_each_agent_s_session_and_sub_agent_are_read(headers, session, agent):
    caller = read_caller(headers, None)
    assert (caller.labels, caller.agent_client) == (Labels(session=session, agent=agent), True)


@pytest.mark.parametrize(
    ("headers", "login"),
    [
        (CLAUDE | {"Authorization": LOGIN, "x-route-key": "k"}, LOGIN),
        (CLAUDE | {"Authorization": LOGIN}, None),
        (CLAUDE | {"Authorization": "Bearer sk-ant-api03-x", "x-route-key": "k"}, None),
        (OPENCODE | {"Authorization": LOGIN, "x-route-key": "k"}, None),
    ],
)
def test_only_claude_code_brings_a_login(headers, login):
    caller = read_caller(headers, request())
    assert caller.login == login
    assert "sk-ant" not in repr(caller)


COMPACTION = [
    {"role": "user", "content": "Fix the bug"},
    {"role": "assistant", "content": "Done"},
    {"role": "user", "content": "Write a detailed summary of the conversation."},
]
GEMINI_TURN = [{"parts": [{"text": "Who speaks next?"}]}]


@pytest.mark.parametrize(
    ("headers", "asked", "is_side_call"),
    [
        (CLAUDE | {"x-claude-code-request-class": "auxiliary"}, request(), True),
        (CLAUDE | {"x-claude-code-request-class": "compaction"}, request(system=TITLE), False),
        (CLAUDE, request(system=TITLE), True),
        (CLAUDE, request(system=TITLE, tools=[{"name": "Read"}]), False),
        (CLAUDE, request(system=TITLE, messages=COMPACTION), False),
        (CLAUDE, request(system="You help with code."), False),
        (OPENCODE, request("chat", messages=[{"role": "system", "content": TITLE}, COMPACTION[0]]), True),
        (OPENCODE, request("chat", messages=[{"role": "user", "content": TITLE}, *COMPACTION[:1]]), False),
        (
            CODEX | {"x-openai-subagent": "compact"},
            request("responses", input="a", instructions=TITLE),
            False,
        ),
        (
            GEMINI,
            request("gemini", contents=GEMINI_TURN, generationConfig={"responseSchema": {"a": 1}}),
            True,
        ),
        (GEMINI, request("gemini", contents=GEMINI_TURN), False),
        *(
            (
                CODEX | {"x-codex-turn-metadata": f'{{"request_kind":"turn","thread_source":"{source}"}}'},
                request("responses", input="a", tools=[{"type": "custom", "name": "exec"}]),
                source == "thread_title",
            )
            for source in ("thread_title", "user")
        ),
        ({}, request(system=TITLE), False),
    ],
)
def test_titles_are_side_calls_and_compaction_is_not(headers, asked, is_side_call):
    assert read_caller(headers, asked).side_call is is_side_call


@pytest.mark.parametrize(
    "texts",
    [
        ["<system-reminder>\nSkills\n</system-reminder>"] * 10 + ["Fix <b>it</b>"],
        ["<session_context>Files</session_context>\nFix <b>it</b><system-reminder>x</system-reminder>"],
        ["# AGENTS.md instructions for /a", "<environment_context>sh</environment_context>", "Fix <b>it</b>"],
    ],
)
def test_the_human_s_words_come_without_boilerplate(texts):
    assert words(*texts) == "Fix <b>it</b>"


def test_a_huge_text_gives_its_two_ends():
    text = words("Summarise: " + "<system-reminder>" * 200_000 + " in French")
    assert (text[:10], text[-9:], len(text)) == ("Summarise:", "in French", LONGEST)


@pytest.mark.parametrize(
    ("headers", "format", "field", "value"),
    [
        (CLAUDE, "messages", "type", "billing_error"),
        (OPENCODE, "chat", "code", "budget_exceeded"),
        (GEMINI, "gemini", "code", 402),
        ({}, "responses", "code", "budget_exceeded"),
    ],
)
def test_a_budget_s_refusal_is_a_402_in_the_client_s_format(headers, format, field, value):
    status, reply, body = refusal(BudgetRefusal("spend is used up"), headers, format)
    error = json.loads(body)["error"]
    assert (status, reply["x-should-retry"]) == (402, "false")
    assert (error[field], error["message"]) == (value, "spend is used up")


def test_codex_is_refused_in_plain_text_but_told_of_overflow_by_its_code():
    status, headers, body = refusal(BudgetRefusal("spend is used up"), CODEX, "responses")
    assert (status, body) == (400, b"spend is used up")
    assert headers["content-type"].startswith("text/plain")
    error = json.loads(refusal(PromptTooLong(9, 5), CODEX, "responses").body)["error"]
    assert error["code"] == "context_length_exceeded"


def test_an_agent_is_stopped_when_no_engine_is_set_up_but_not_while_one_rests():
    assert refusal(NoEngine("set a key"), CLAUDE, "messages").status == 402
    assert refusal(NoEngine("set a key"), {}, "messages").status == 503
    assert refusal(NoEngine("resting", retry_after=5), CLAUDE, "messages").status == 503


def test_a_wait_is_rounded_up_and_may_be_retried():
    status, headers, _ = refusal(Busy("wait", retry_after=1.2), CODEX, "responses")
    assert (status, headers["retry-after"], "x-should-retry" in headers) == (429, "2", False)


def test_a_provider_s_own_error_is_passed_on_untouched():
    original = ProviderReply(529, {"request-id": "r"}, b'{"odd": 1}')
    assert refusal(EngineFailure("busy", "transient", original=original), CLAUDE, "messages") == original
