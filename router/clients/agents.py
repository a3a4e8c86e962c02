"""The coding agents, as their requests show them. Header names here are in lower case."""

import re
from collections.abc import Mapping
from typing import Literal

from router.types import Request, Secret

Agent = Literal["claude", "codex", "gemini", "opencode"]

_SUBSCRIPTION_LOGIN = re.compile(r"(?i:bearer) sk-ant-oat[!-~]+")
_LONGEST_ERRAND_INSTRUCTIONS = 8000
_ASKS_FOR_TITLE = re.compile(
    rb"title generator|isNewTopic|\b(?:generat|writ|creat|extract|com(?:e|ing) up with)[^.]{0,80}\btitle\b",
    re.IGNORECASE,
)
_CODEX_TITLE = re.compile(r'"thread_source": ?"thread_title"')
_SYSTEM_ROLE = re.compile(rb'"role": ?"(?:system|developer)"')
_ASKS_FOR_SUMMARY = re.compile(r"\bsummary\b|\bsummari[sz]|state_snapshot", re.IGNORECASE)


def lowered(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items()}


def agent_of(headers: Mapping[str, str]) -> Agent | None:
    program = headers.get("user-agent", "").lower()
    if "x-claude-code-session-id" in headers or program.startswith(("claude-cli/", "claude-code/")):
        return "claude"
    if "opencode" in program:
        return "opencode"
    if "originator" in headers or program.startswith("codex"):
        return "codex"
    return "gemini" if program.startswith("geminicli") else None


def session_of(headers: Mapping[str, str]) -> str | None:
    """A sub-agent's is its parent's."""
    return (
        headers.get("x-claude-code-session-id")
        or headers.get("session-id")
        or headers.get("x-parent-session-id")
        or headers.get("x-session-id")
    )


def sub_agent_of(headers: Mapping[str, str]) -> str | None:
    if kind := headers.get("x-openai-subagent"):
        thread = headers.get("thread-id")
        # Codex marks compaction as a sub-agent too, within its own thread.
        return (thread if thread != headers.get("session-id") else None) if thread else kind
    if headers.get("x-parent-session-id"):
        return headers.get("x-session-id")
    return headers.get("x-claude-code-agent-id")


def login_of(agent: Agent | None, headers: Mapping[str, str]) -> Secret | None:
    """A subscription is for Claude Code's own requests alone."""
    authorization = headers.get("authorization", "")
    if agent == "claude" and "x-route-key" in headers and _SUBSCRIPTION_LOGIN.fullmatch(authorization):
        return Secret(authorization)
    return None


def is_side_call(agent: Agent, headers: Mapping[str, str], request: Request) -> bool:
    """In doubt it is not one: real work on a cheap engine does more harm than a title on a dear one."""
    if request_class := headers.get("x-claude-code-request-class"):
        return request_class == "auxiliary" and not request.server_tools
    if _CODEX_TITLE.search(headers.get("x-codex-turn-metadata", "")):
        # It asks for a title with all of its instructions and tools.
        return True
    if "tools" in request.needs or headers.get("x-openai-subagent") == "compact":
        return False
    if agent == "gemini" and "json" in request.needs:
        # Its checks of who speaks next, of loops and of a task's difficulty. Compaction answers in text.
        return True
    if request.follows_up and any(_ASKS_FOR_SUMMARY.search(text, 0, 2000) for text in request.user_texts):
        return False
    fields = request.fields
    instructions = fields.get("system") or fields.get("instructions") or fields.get("systemInstruction")
    if not instructions and request.turns and _SYSTEM_ROLE.search(request.turns[0]):
        instructions = request.turns[0]
    return (
        instructions is not None
        and len(instructions) <= _LONGEST_ERRAND_INSTRUCTIONS
        and _ASKS_FOR_TITLE.search(bytes(instructions)) is not None
    )
