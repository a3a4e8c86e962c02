"""Where an engine is reached, and with which key. `api_base` means what it means to litellm."""

from typing import Literal
from urllib.parse import quote, urlsplit

from router.errors import EngineFailure
from router.types import Engine, Format, Offer, Secret

Action = Literal["answer", "stream", "count", "embed"]

ANTHROPIC_VERSION = "2023-06-01"
_USUAL_BASES = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "gemini": "https://generativelanguage.googleapis.com/v1beta",
    "openrouter": "https://openrouter.ai/api/v1",
    "deepseek": "https://api.deepseek.com",
    "ollama_chat": "http://127.0.0.1:11434",
}
_ENDPOINTS = ("/chat/completions", "/messages", "/responses", "/embeddings", "/api/chat")
_GEMINI_METHODS: dict[Action, str] = {
    "answer": "generateContent",
    "stream": "streamGenerateContent?alt=sse",
    "count": "countTokens",
    "embed": "batchEmbedContents",
}


def url(offer: Offer, format: Format, action: Action = "answer") -> str:
    provider, base = offer.engine.provider, _base(offer.engine)
    if format == "gemini":
        model = quote(offer.bare_model.removeprefix("models/"), safe="")
        return f"{base}/models/{model}:{_GEMINI_METHODS[action]}"
    if format == "ollama":
        return f"{base}/api/{'embed' if action == 'embed' else 'chat'}"
    if format == "messages":
        if provider == "deepseek" and not offer.engine.api_base:
            base += "/anthropic"
        return f"{base.removesuffix('/v1')}/v1/messages{'/count_tokens' if action == 'count' else ''}"
    if provider == "gemini":
        base = f"{base.removesuffix('/openai')}/openai"
    elif provider == "anthropic":
        base = f"{base.removesuffix('/v1')}/v1"
    return f"{base}/{'chat/completions' if format == 'chat' else format}"


def auth_headers(engine: Engine, format: Format, login: Secret | None = None) -> dict[str, str]:
    """The engine's own key, or the client's login if the engine stands for its subscription. Never both."""
    if engine.billing == "subscription":
        if login is None:
            raise EngineFailure(
                f"{engine.name} serves only Claude Code, signed in to a subscription", "unfit", status=400
            )
        return {"authorization": str.__str__(login)}
    if not engine.api_key:
        return {}
    if format == "gemini":
        return {"x-goog-api-key": str.__str__(engine.api_key)}
    if format == "messages" and engine.provider in ("anthropic", "deepseek"):
        return {"x-api-key": str.__str__(engine.api_key)}
    return {"authorization": f"Bearer {engine.api_key}"}


def _base(engine: Engine) -> str:
    base = engine.api_base or _USUAL_BASES.get(engine.provider)
    if base is None:
        raise EngineFailure(f"{engine.name} has no address; set engines.{engine.name}.api_base", "down")
    base = base.rstrip("/")
    # People paste an endpoint's whole address, or only the host that their server printed.
    for endpoint in _ENDPOINTS:
        base = base.removesuffix(endpoint)
    if engine.provider in ("hosted_vllm", "lm_studio") and not urlsplit(base).path:
        base += "/v1"
    return base
