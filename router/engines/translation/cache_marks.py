"""Claude caches a prompt only up to a mark. Other providers need none, and one makes Gemini bill a cache."""

from collections.abc import Iterator

from router.engines.attempt import Attempt
from router.engines.translation.shapes import Json, is_claude, text_part


def fit_cache_marks(messages: list[Json], tools: list[Json], attempt: Attempt) -> None:
    request, claude = attempt.request, is_claude(attempt.offer)
    marked = False
    for holder in _holders(messages, tools):
        holder.pop("prompt_cache_breakpoint", None)
        mark = holder.pop("cache_control", None)
        if mark and claude:
            marked = True
            # The hold covers the dearer, long-lived kind only where the request is known to ask for it.
            holder["cache_control"] = mark if request.cache_writes == "long" else {"type": "ephemeral"}
    # Someone who writes Claude's own format without marks wants none, and none are held for.
    unwanted = request.format == "messages" and request.cache_writes == "none"
    if claude and request.follows_up and not marked and not unwanted:
        for index in _places(messages):
            _mark(messages[index])


def _holders(messages: list[Json], tools: list[Json]) -> Iterator[Json]:
    for tool in tools:
        yield tool
        yield tool.get("function", {})
    for message in messages:
        yield message
        yield from message.get("tool_calls", ())
        if isinstance(message["content"], list):
            yield from message["content"]


def _places(messages: list[Json]) -> set[int]:
    """The ends of the instructions, of the last turn's prompt, and of this one's.

    Claude looks only 20 blocks back from a mark for an earlier entry, and one turn can add more than that.
    """
    roles = [message["role"] for message in messages]
    opening = next((index for index, role in enumerate(roles) if role != "system"), 0)
    ends = [
        index
        for index, role in enumerate(roles)
        if role != "assistant" and roles[index + 1 : index + 2] in ([], ["assistant"])
    ]
    return {opening - 1, *ends[-2:]} - {-1}


def _mark(message: Json) -> None:
    if message["role"] == "tool":
        message["cache_control"] = {"type": "ephemeral"}
    elif content := message["content"]:
        message["content"] = [text_part(content)] if isinstance(content, str) else content
        message["content"][-1]["cache_control"] = {"type": "ephemeral"}
