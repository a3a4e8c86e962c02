"""Transcripts in the shape that Claude Code writes, with made-up content."""

import json
import time

from router.budget.windows import iso

SESSION = "session-1"


def signed_in(credential, provider="anthropic"):
    """`key`, `token` or `login`."""
    return {
        "type": "api-request-route",
        "provider": provider,
        "credential": credential,
        "sessionId": SESSION,
    }


def said(text):
    return {"type": "user", "message": {"role": "user", "content": text}, "sessionId": SESSION}


def reply(name, output=100, *, model="claude-sonnet-5-6", usage=None, finished=True, text="Done.", **fields):
    """By default it costs $0.001."""
    message = {
        "id": f"msg_{name}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn" if finished else None,
        "usage": {"input_tokens": 0, "output_tokens": output, "iterations": [], **(usage or {})},
    }
    now = iso(time.time_ns() // 1000)
    line = {"parentUuid": None, "message": message, "type": "assistant", "timestamp": now}
    return line | {"sessionId": SESSION, **fields}


def totals(output, *, model="claude-sonnet-5-6", start=1, inputs=0):
    """What Claude Code writes on leaving a session. `start` is in milliseconds."""
    counts = {"inputTokens": inputs, "outputTokens": output}
    counts |= {"cacheReadInputTokens": 0, "cacheCreationInputTokens": 0}
    times = {"startTime": start, "totalDuration": 60_000 + output}
    return {"type": "cost-state", "sessionId": SESSION, **times, "modelUsage": {model: counts}}


def append(file, *lines):
    """Bytes go in as they are."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as opened:
        for line in lines:
            is_raw = isinstance(line, bytes)
            opened.write(line if is_raw else json.dumps(line, separators=(",", ":")).encode() + b"\n")
    return file


def sub_agent_file(transcript, name="a1"):
    return transcript.with_suffix("") / "subagents" / f"agent-{name}.jsonl"
