"""The engine's half of a translation: Chat into its request, and its reply back into Chat."""

from litellm.responses.bridge_check import responses_api_bridge_check

from router.engines.attempt import Attempt
from router.engines.translation.providers.anthropic import Anthropic
from router.engines.translation.providers.base import Provider
from router.engines.translation.providers.chat import OpenAIChat
from router.engines.translation.providers.gemini import Gemini
from router.engines.translation.providers.ollama import Ollama
from router.engines.translation.providers.responses import OpenAIResponses
from router.engines.translation.shapes import Json

_PROVIDERS = {one.format: one for one in (Anthropic, Gemini, Ollama, OpenAIChat, OpenAIResponses)}


def provider_for(attempt: Attempt, chat: Json) -> type[Provider] | None:
    """None for an engine that speaks no format known here."""
    formats = [name for name in attempt.offer.engine.formats if name in _PROVIDERS]
    if formats[:1] == ["chat"] and "responses" in formats and _needs_responses(attempt, chat):
        return OpenAIResponses
    return _PROVIDERS[formats[0]] if formats else None


def _needs_responses(attempt: Attempt, chat: Json) -> bool:
    """OpenAI's Chat endpoint lacks some models, and refuses tools to its newer ones while they reason."""
    offer = attempt.offer
    if attempt.request.format == "responses" or offer.traits.get("mode") == "responses":
        return True
    if "web_search_options" in chat:
        return "search" not in offer.bare_model
    if "tools" not in chat:
        return False
    facts, _ = responses_api_bridge_check(
        offer.bare_model,
        offer.engine.provider,
        tools=chat["tools"],
        reasoning_effort=chat.get("reasoning_effort"),
        api_base="https://api.openai.com/v1",  # Whatever stands in front of it, the rules are OpenAI's.
    )
    return bool(facts.get("mode") == "responses")
