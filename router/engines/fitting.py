"""The few fields that a relayed request has changed: its model, its cap, and settings that the model refuses.

A client that names the very model that answers has chosen its settings for it, so only the cap and the
sampling settings are fitted then. Nothing is assumed about a model that the table does not describe.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec.json import Decoder

from router.dialects.chat import CAPS
from router.dialects.fields import OBJECT, Fields, is_set, raw
from router.dialects.gemini import camel_case
from router.dialects.meter import ABSENT, lenient
from router.engines.attempt import Attempt
from router.types import Format, Offer, Request

Traits = Mapping[str, Any]

_LEAST_THINKING = 1024
_SETTINGS = Decoder(dict[str, Any])
_WORDS = Decoder(list[str])
_WORD = Decoder(str)
_OPENAI_MODEL = re.compile(r"(?:ft:)?(?:gpt-(?!oss)|chatgpt|o\d)")
_GPT_VERSION = re.compile(r"gpt-(\d+)(?:\.(\d+))?")


def fit(attempt: Attempt, fields: Fields) -> None:
    """Changes `fields` in place."""
    request, offer = attempt.request, attempt.offer
    fields["model"] = raw(offer.bare_model)
    if offer.traits.get("supports_sampling_params") is False:
        _drop(fields, ("temperature", "top_p", "top_k"))
    if fitter := _FITTERS.get(request.format):
        substituted = request.model not in (offer.bare_model, offer.model) and "mode" in offer.traits
        fitter(attempt, fields, attempt.sent_cap, offer.traits if substituted else {})


def is_openai(offer: Offer) -> bool:
    """An `openai/` engine with an address of its own may be any server that copies the format."""
    engine = offer.engine
    return engine.provider == "openai" and (
        not engine.api_base or bool(_OPENAI_MODEL.match(offer.bare_model))
    )


def is_beyond_chat(request: Request, offer: Offer) -> bool:
    """OpenAI's Chat endpoint lacks some models, and from GPT-5.4 on refuses tools to one that reasons."""
    if request.format != "chat" or "responses" not in offer.engine.formats:
        return False
    traits = offer.traits
    if traits.get("mode") == "responses":
        return True
    if "tools" not in request.needs or not (named := _GPT_VERSION.match(offer.bare_model)):
        return False
    version = int(named[1]), int(named[2] or 0)
    if not is_set(request.fields, "reasoning_effort"):
        return version >= (5, 6) and traits.get("default_reasoning_effort") != "none"
    turned_off = bytes(request.fields["reasoning_effort"]) == b'"none"'
    return version >= (5, 4) and not (turned_off and traits.get("supports_none_reasoning_effort"))


def chat_cap_field(offer: Offer) -> str:
    """OpenAI's newer models refuse the old name. Other servers may ignore the new one, and run uncapped."""
    return "max_completion_tokens" if is_openai(offer) else "max_tokens"


def _messages(attempt: Attempt, fields: Fields, cap: int | None, traits: Traits) -> None:
    cap = attempt.offer.max_output if cap is None else cap
    if attempt.request.output_cap == 0 and "claude" in attempt.offer.model:
        cap = 0  # It only warms the cache.
    fields["max_tokens"] = raw(cap)
    if attempt.offer.engine.billing == "paid":
        # It names other models, with prices and caps that the hold does not cover.
        fields.pop("fallbacks", None)
    if thinking := _settings(fields, "thinking"):
        fitted = _thinking(thinking, cap, traits)
        if fitted != thinking:
            _store(fields, "thinking", fitted)
        if not fitted and (management := _settings(fields, "context_management")):
            # Clearing old thinking is refused when thinking is off.
            edits = [e for e in management.get("edits") or () if "thinking" not in (e.get("type") or "")]
            _store(fields, "context_management", management | {"edits": edits} if edits else {})
    if not traits:
        return
    if "effort" in (output := _settings(fields, "output_config")):
        effort = _effort(output["effort"], traits) if traits.get("supports_output_config") else None
        _store(fields, "output_config", output | {"effort": effort})
    if attempt.request.speed == "fast" and "fast" not in traits.get("provider_specific_entry", ()):
        del fields["speed"]
    if traits.get("supports_forced_tool_use") is False:
        choice = _settings(fields, "tool_choice")
        if choice.get("type") in ("any", "tool"):
            _store(fields, "tool_choice", choice | {"type": "auto", "name": None})


def _thinking(thinking: dict[str, Any], cap: int, traits: Traits) -> dict[str, Any]:
    """Empty to leave it out."""
    kind, adaptive = thinking.get("type"), traits.get("supports_adaptive_thinking")
    if traits:
        refused = {
            "adaptive": not adaptive,
            "disabled": traits.get("thinking_always_on"),
            "between_tools": not traits.get("supports_between_tools_thinking"),
        }
        if not traits.get("supports_reasoning") or refused.get(kind or ""):
            return {}
        if kind == "enabled" and adaptive and not traits.get("supports_legacy_thinking"):
            return thinking | {"type": "adaptive", "budget_tokens": None}
    if (thinking.get("budget_tokens") or 0) < cap:
        return thinking
    return thinking | {"budget_tokens": max(_LEAST_THINKING, cap * 3 // 4)} if cap > _LEAST_THINKING else {}


def _chat(attempt: Attempt, fields: Fields, cap: int | None, traits: Traits) -> None:
    _drop(fields, CAPS)
    if cap is not None:
        fields[chat_cap_field(attempt.offer)] = raw(cap)
    if attempt.request.stream:
        fields["stream_options"] = raw(_settings(fields, "stream_options") | {"include_usage": True})
    if traits.get("litellm_provider") == "openai":
        effort = _effort(lenient(fields.pop("reasoning_effort", ABSENT), _WORD), traits)
        if effort:
            fields["reasoning_effort"] = raw(effort)
        _fit_sampling(fields, effort, traits)
        if not traits.get("supports_reasoning"):
            fields.pop("verbosity", None)


def _responses(attempt: Attempt, fields: Fields, cap: int | None, traits: Traits) -> None:
    if cap is not None:
        fields["max_output_tokens"] = raw(cap)
    if traits.get("litellm_provider") != "openai":
        return
    reasoning = _settings(fields, "reasoning")
    effort = _effort(reasoning.get("effort"), traits)
    _fit_sampling(fields, effort, traits)
    if traits.get("supports_reasoning"):
        if effort != reasoning.get("effort"):
            _store(fields, "reasoning", reasoning | {"effort": effort})
        return
    fields.pop("reasoning", None)
    if include := lenient(fields.get("include", ABSENT), _WORDS):
        fields["include"] = raw([name for name in include if not name.startswith("reasoning.")])
    if (text := lenient(fields.get("text", ABSENT), OBJECT)) and text.pop("verbosity", None):
        fields["text"] = raw(text)


def _gemini(attempt: Attempt, fields: Fields, cap: int | None, traits: Traits) -> None:
    del fields["model"]
    config = lenient(fields.get("generationConfig", ABSENT), OBJECT) or {}
    if cap is not None:
        config["maxOutputTokens"] = raw(cap)
    if attempt.offer.traits.get("supports_sampling_params") is False:
        _drop(config, ("temperature", "topP", "topK"))
    if attempt.offer.traits.get("gemini_supports_penalty_parameters") is False:
        _drop(config, ("presencePenalty", "frequencyPenalty"))
    if thinking := camel_case(_settings(config, "thinkingConfig")):
        budget = thinking.get("thinkingBudget")
        if cap is not None and isinstance(budget, int) and budget >= cap:
            thinking["thinkingBudget"] = cap * 3 // 4
        if traits and not traits.get("gemini_uses_thinking_level"):
            thinking["thinkingLevel"] = None
        elif traits and budget == 0:
            # A model that thinks in levels cannot stop altogether.
            level = "minimal" if traits.get("supports_minimal_reasoning_effort") else "low"
            thinking |= {"thinkingBudget": None, "thinkingLevel": level}
        _store(config, "thinkingConfig", thinking if not traits or traits.get("supports_reasoning") else {})
    if config or is_set(fields, "generationConfig"):
        fields["generationConfig"] = raw(config)


def _effort(effort: object, traits: Traits) -> object:
    """The nearest that the model takes."""
    if not traits.get("supports_reasoning"):
        return None
    supported = traits.get(f"supports_{effort}_reasoning_effort")
    if effort in ("none", "minimal") and not supported:
        return "low"
    return "high" if effort in ("xhigh", "max") and not supported else effort


def _fit_sampling(fields: Fields, effort: object, traits: Traits) -> None:
    """OpenAI's models refuse these while they reason."""
    if traits.get("supports_reasoning") and (effort or traits.get("default_reasoning_effort")) != "none":
        _drop(fields, ("temperature", "top_p", "presence_penalty", "frequency_penalty"))


def _settings(fields: Fields, name: str) -> dict[str, Any]:
    return (lenient(fields[name], _SETTINGS) or {}) if name in fields else {}


def _store(fields: Fields, name: str, settings: Mapping[str, object]) -> None:
    if kept := {key: value for key, value in settings.items() if value is not None}:
        fields[name] = raw(kept)
    else:
        fields.pop(name, None)


def _drop(fields: Fields, names: Iterable[str]) -> None:
    for name in names:
        fields.pop(name, None)


_FITTERS: Mapping[Format, Callable[[Attempt, Fields, int | None, Traits], None]] = {
    "messages": _messages,
    "chat": _chat,
    "responses": _responses,
    "gemini": _gemini,
}
