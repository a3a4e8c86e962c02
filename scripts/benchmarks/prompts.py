"""Request bodies in the four formats. None comes twice, and the text is Python's own manual and source."""

import argparse
import inspect
import random
from itertools import count
from pydoc_data.topics import topics

import msgspec
from msgspec import Raw

FORMATS = ("chat", "messages", "responses", "gemini")
PROSE = "\n".join(topics.values())
CODE = inspect.getsource(argparse) + inspect.getsource(inspect)
TOOLS = 20
OUTPUT_CAP = 1024
_encode = msgspec.json.encode
_seeds = count()


def path_of(format, model, stream):
    if format == "gemini":
        return f"/v1beta/models/{model}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"
    return {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}[format]


def questions(format, model, stream):
    """Short questions without end."""
    dice = random.Random(next(_seeds))
    while True:
        text = f"Explain this ({dice.getrandbits(32)}): {_excerpt(dice, PROSE, 120)}"
        yield _body(format, model, stream, [_said(format, text)])


def turns(format, model, stream, messages=100):
    """An agent's requests without end, which average `messages` messages; 100 make about 275 KB.

    Each conversation is first seen at 90% of that length, and gains a tool call and its result with each
    request up to 110%. So at most ten requests in eleven go on from an earlier one.
    """
    dice, pairs = random.Random(next(_seeds)), messages // 2
    while True:
        system = f"You are a coding agent ({dice.getrandbits(32)}).\n{_excerpt(dice, PROSE, 8000)}"
        tools = Raw(_encode([_tool(format, number, _excerpt(dice, PROSE, 900)) for number in range(TOOLS)]))
        history = [
            Raw(_encode(_said(format, f"Fix the code so that this holds: {_excerpt(dice, PROSE, 400)}")))
        ]
        first = pairs - min(5, pairs // 10)
        for step in range(1, 2 * pairs - first + 1):
            history += [Raw(_encode(message)) for message in _step(format, dice)]
            if step >= first:
                yield _body(format, model, stream, history, system, tools)


def _excerpt(dice, text, length):
    start = dice.randrange(len(text) - length)
    return text[start : start + length]


def _said(format, text):
    return (
        {"role": "user", "parts": [{"text": text}]}
        if format == "gemini"
        else {"role": "user", "content": text}
    )


def _tool(format, number, description):
    properties = {
        "path": {"type": "string", "description": "The file, from the root of the project."},
        "line": {"type": "integer", "description": "The first line to show."},
    }
    schema = {"type": "object", "properties": properties, "required": ["path"]}
    named = {"name": f"tool_{number}", "description": description}
    return {
        "chat": {"type": "function", "function": named | {"parameters": schema}},
        "messages": named | {"input_schema": schema},
        "responses": named | {"type": "function", "parameters": schema},
        "gemini": named | {"parametersJsonSchema": schema},
    }[format]


def _step(format, dice):
    """The model calls a tool, and gets its result."""
    id, name = f"call_{dice.getrandbits(64):x}", f"tool_{dice.randrange(TOOLS)}"
    arguments = {"path": f"src/module_{dice.randrange(1000)}.py", "line": dice.randrange(1000)}
    text, result = f"Next: {_excerpt(dice, PROSE, 300)}.", _excerpt(dice, CODE, dice.randrange(2000, 6200))
    called = {"name": name, "arguments": _encode(arguments).decode()}
    match format:
        case "chat":
            calls = [{"id": id, "type": "function", "function": called}]
            yield {"role": "assistant", "content": text, "tool_calls": calls}
            yield {"role": "tool", "tool_call_id": id, "content": result}
        case "messages":
            use = {"type": "tool_use", "id": id, "name": name, "input": arguments}
            yield {"role": "assistant", "content": [{"type": "text", "text": text}, use]}
            yield {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]}
        case "responses":
            yield {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
            yield {"type": "function_call", "call_id": id, **called}
            yield {"type": "function_call_output", "call_id": id, "output": result}
        case "gemini":
            yield {
                "role": "model",
                "parts": [{"text": text}, {"functionCall": {"name": name, "args": arguments}}],
            }
            yield {
                "role": "user",
                "parts": [{"functionResponse": {"name": name, "response": {"output": result}}}],
            }


def _body(format, model, stream, history, system=None, tools=None):
    body = {"model": model, "stream": stream, "tools": tools}
    match format:
        case "chat":
            opening = [{"role": "system", "content": system}] if system else []
            usage = {"include_usage": True} if stream else None
            body |= {"messages": opening + history, "max_tokens": OUTPUT_CAP, "stream_options": usage}
        case "messages":
            body |= {"messages": history, "max_tokens": OUTPUT_CAP, "system": system}
        case "responses":
            body |= {
                "input": history,
                "max_output_tokens": OUTPUT_CAP,
                "instructions": system,
                "store": False,
            }
        case "gemini":
            body = {"contents": history, "generationConfig": {"maxOutputTokens": OUTPUT_CAP}}
            if system:
                body["systemInstruction"] = {"parts": [{"text": system}]}
                body["tools"] = [{"functionDeclarations": tools}]
    return _encode({name: value for name, value in body.items() if value is not None})
