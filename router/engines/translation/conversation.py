"""Fitting a Chat request to the engine that gets it. Settings may be dropped; content never is."""

from collections.abc import Iterator

from litellm.llms.anthropic.messages.adapters.transformation import LiteLLMAnthropicMessagesAdapter

from router.dialects.allowances import SERVER_TOOL_USES
from router.engines.attempt import Attempt
from router.engines.history import tool_id
from router.engines.translation.cache_marks import fit_cache_marks
from router.engines.translation.providers.base import Provider
from router.engines.translation.shapes import Json, Uncarried, is_claude, split_id, text_part

# Only these go on: litellm takes addresses, keys and dearer modes from the same dictionary.
_SETTINGS = (
    *("temperature", "top_p", "stop", "seed", "presence_penalty", "frequency_penalty", "logprobs"),
    *("top_logprobs", "response_format", "verbosity", "prompt_cache_key"),
)
_TOOL_SETTINGS = ("tool_choice", "parallel_tool_calls")
_MESSAGE_FIELDS = ("role", "content", "name", "tool_calls", "tool_call_id", "cache_control")
_NEAREST_EFFORT = {"minimal": "low", "xhigh": "high", "max": "high"}
_PART_NAMES = {"file": "a document", "input_audio": "audio", "image_url": "an image"}


def fit(chat: Json, provider: Provider) -> tuple[list[Json], Json]:
    """The messages and the settings."""
    attempt = provider.attempt
    if attempt.request.kept_history:
        raise Uncarried("history that is kept by a provider; send the whole conversation instead")
    messages = list(_messages(chat["messages"], attempt, provider))
    if provider.needs_a_turn and all(message["role"] == "system" for message in messages):
        raise Uncarried("instructions alone, with no message from the user")
    _fit_call_ids(messages, provider)
    settings = {name: chat[name] for name in _SETTINGS if chat.get(name) is not None}
    settings |= _tools(chat, attempt, provider)
    if attempt.request.choices > 1:
        if attempt.request.stream or not provider.offers_choices:
            raise Uncarried(
                f"a request for several answers in one {'stream' if attempt.request.stream else 'call'}"
            )
        settings["n"] = attempt.request.choices
    if "audio" in chat.get("modalities", ()) and provider.format != "chat":
        raise Uncarried("a request for audio in the answer")
    if effort := _effort(chat, attempt):
        settings["reasoning_effort"] = effort
    if attempt.request.stream:
        settings["stream"] = True
    fit_cache_marks(messages, settings.get("tools", []), attempt)
    return messages, settings


def _messages(given: list[Json], attempt: Attempt, provider: Provider) -> Iterator[Json]:
    claude = is_claude(attempt.offer)
    for original in given:
        message = {name: original[name] for name in _MESSAGE_FIELDS if original.get(name) is not None}
        role = message["role"] = "system" if message["role"] == "developer" else message["role"]
        if role not in ("system", "user", "assistant", "tool") or original.get("function_call"):
            raise Uncarried(f"a message in the role `{role}`, or the retired `function_call`")
        if original.get("audio"):
            raise Uncarried("an earlier spoken answer")
        content = message.get("content") or original.get("refusal") or ""
        if not isinstance(content, str):
            kinds = provider.parts if role in ("user", "tool") else frozenset(("text",))
            content = [_part(part, kinds, provider) for part in content if part.get("text") != ""] or ""
        message["content"] = content
        if original.get("is_error") and provider.format == "messages":
            message["is_error"] = True
        if role == "assistant":
            if calls := message.pop("tool_calls", None):
                message |= {"tool_calls": list(map(_call, calls)), "content": content or None}
            elif not content:
                continue  # It held nothing but reasoning.
            if blocks := _own_thoughts(original, provider):
                message["thinking_blocks"] = blocks
            elif provider.reads_own_reasoning and not claude and original.get("reasoning_content"):
                message["reasoning_content"] = original["reasoning_content"]
        yield message


def _part(part: Json, kinds: frozenset[str], provider: Provider) -> Json:
    match part:
        case {"type": "text", "text": str()}:
            return part
        case {"type": "refusal", "refusal": str(text)}:
            return text_part(text)
        case {"type": "image_url", "image_url": str(url)}:
            return _part(part | {"image_url": {"url": url}}, kinds, provider)
        case {"type": "image_url", "image_url": {"url": str(url)}} if url.startswith("data:application/pdf"):
            part = {"type": "file", "file": {"file_data": url}}
    kind = part["type"]
    if kind not in kinds or kind == "text":
        raise Uncarried(f"{_PART_NAMES.get(kind, f'a `{kind}` part')} at this place in the conversation")
    media = part[kind]
    link = media["url"] if kind == "image_url" else media.get("file_id") or "data:"
    kept_by_openai = kind == "file" and provider.format in ("chat", "responses") and ":" not in link
    if not (link.startswith(("data:", "http://", "https://")) or kept_by_openai):
        raise Uncarried("a file that is kept by a provider; send its content instead")
    if kind == "file" and "file_data" in media:
        media.setdefault("filename", "document.pdf")
    if kind != "input_audio" and provider.format in ("chat", "responses"):
        media.pop("format", None)  # litellm's own field, which OpenAI refuses.
    return part


def _call(call: Json) -> Json:
    if not (function := call.get("function")):
        raise Uncarried(f"a call to a `{call.get('type')}` tool")
    asked = {"name": function["name"], "arguments": function.get("arguments") or "{}"}
    mark = {"cache_control": call["cache_control"]} if call.get("cache_control") else {}
    return {"id": call["id"], "type": "function", "function": asked, **mark}


def _own_thoughts(message: Json, provider: Provider) -> list[Json]:
    return [
        {name: value for name, value in block.items() if name != "index"}
        for block in message.get("thinking_blocks") or ()
        if provider.issued(block.get("signature") or block.get("data") or "")
    ]


def _fit_call_ids(messages: list[Json], provider: Provider) -> None:
    """The same on every turn, since Claude's signatures and every prompt cache cover them."""
    fitted: dict[str, str] = {}
    taken: set[str] = set()
    for message in messages:
        for call in message.get("tool_calls", ()):
            bare, signature = split_id(call["id"])
            # Some servers number their calls afresh in each answer.
            unique = tool_id(bare if tool_id(bare) not in taken else f"{bare}_{len(taken)}")
            taken.add(unique)
            fitted[call["id"]] = unique
            call["id"] = unique
            if signature and (
                provider.format == "gemini" or provider.attempt.offer.engine.provider == "vertex_ai"
            ):
                call["provider_specific_fields"] = {"thought_signature": signature}
        if message["role"] == "tool":
            if message["tool_call_id"] not in fitted:
                raise Uncarried("a tool's result that answers no call")
            message["tool_call_id"] = fitted[message["tool_call_id"]]


def _tools(chat: Json, attempt: Attempt, provider: Provider) -> Json:
    settings: Json = {}
    tools = []
    for tool in chat.get("tools") or ():
        if tool.get("type") == "function":
            tools.append({name: tool[name] for name in ("type", "function", "cache_control") if name in tool})
            tool["function"].setdefault("parameters", {"type": "object", "properties": {}})
        elif attempt.request.format == provider.format:
            tools.append(tool)
        elif not str(tool.get("type")).startswith("tool_search"):  # Every tool is sent, so none is sought.
            raise Uncarried(f"the `{tool.get('type')}` tool")
    if tools:
        settings = {"tools": tools} | {n: chat[n] for n in _TOOL_SETTINGS if chat.get(n) is not None}
    if (search := chat.get("web_search_options")) is not None:
        if _may_search(attempt, provider):
            settings["web_search_options"] = {name: value for name, value in search.items() if value}
        elif not tools:  # An agent offers search among its tools, and can work without.
            raise Uncarried("a web search")
    return settings


def _may_search(attempt: Attempt, provider: Provider) -> bool:
    """Where searches cannot be limited, the hold must cover the usual allowance for them."""
    offer = attempt.offer
    least = 1 if provider.limits_searches or offer.engine.billing == "free" else SERVER_TOOL_USES
    return attempt.request.server_tools >= least and bool(offer.traits.get("supports_web_search"))


def _effort(chat: Json, attempt: Attempt) -> str | None:
    offer = attempt.offer
    effort = chat.get("reasoning_effort") or (
        LiteLLMAnthropicMessagesAdapter.translate_anthropic_thinking_to_reasoning_effort(
            chat.get("thinking"), model=offer.bare_model
        )
    )
    if not isinstance(effort, str) or "thinking" not in offer.abilities:
        return None
    return (
        effort
        if offer.traits.get(f"supports_{effort}_reasoning_effort")
        else _NEAREST_EFFORT.get(effort, effort)
    )
