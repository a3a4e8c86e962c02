"""OpenAI's Chat endpoint, and the servers that copy it."""

from functools import lru_cache
from typing import Any, ClassVar

from litellm.litellm_core_utils.prompt_templates.mid_conversation_system import (
    place_mid_conversation_system,
    split_leading_system_run,
)
from litellm.llms.openai.chat.gpt_transformation import OpenAIChatCompletionStreamingHandler, OpenAIGPTConfig
from litellm.types.utils import LlmProviders
from litellm.utils import ProviderConfigManager

from router.engines.fitting import chat_cap_field
from router.engines.translation.providers.base import Piece, Provider
from router.engines.translation.shapes import Json, has_attachments
from router.types import Format

_CHAT = OpenAIGPTConfig()
_CHUNKS = OpenAIChatCompletionStreamingHandler(None, True)
ESSENTIAL = ("tools", "response_format", "n")
"""Without these settings, the answer is not what was asked for."""
_KNOWN_SERVERS = ("openai", "openrouter", "deepseek", "hosted_vllm", "lm_studio")
_TEXTS = ("content", "reasoning_content", "reasoning")
_CHAT_ONLY = (
    *("audio", "logit_bias", "metadata", "modalities", "prediction", "prompt_cache_options"),
    *("prompt_cache_retention", "safety_identifier", "store"),
)


class OpenAIChat(Provider):
    format: ClassVar[Format] = "chat"
    parts = Provider.parts | {"input_audio"}
    reads_own_reasoning = True
    offers_choices = True

    def request(self, messages: list[Json], settings: Json) -> Json:
        request, engine = self.attempt.request, self.attempt.offer.engine
        mapped = self.mapped(settings)
        if request.format == "chat":
            mapped |= {name: request.fields[name] for name in _CHAT_ONLY if name in request.fields}
        if self.cap:
            mapped[chat_cap_field(self.attempt.offer)] = self.cap
        if request.stream:
            mapped["stream_options"] = {"include_usage": True}
        config = _CHAT
        if self.attempt.offer.traits.get("litellm_provider") == "openai":
            for message in messages:
                message.pop("reasoning_content", None)
        elif engine.provider == "openrouter":
            config = _config(engine.provider, self.model)
        else:
            messages = _for_chat_templates(messages)
            # DeepSeek's own transformer supplies what its thinking mode needs, but drops attachments.
            if engine.provider == "deepseek" and not has_attachments(messages):
                config = _config(engine.provider, self.model)
        body: Json = config.transform_request(self.model, messages, mapped, self.options, {})
        return body

    def mapped(self, settings: Json) -> Json:
        request, engine = self.attempt.request, self.attempt.offer.engine
        self.options |= {"custom_llm_provider": engine.provider, "api_base": engine.api_base or "openai"}
        mapped = self.map_settings(_config(engine.provider, self.model), settings)
        mapped |= mapped.pop("extra_body", {})
        # litellm drops these for a model that it does not know. Better that the server itself says no.
        mapped = {name: settings[name] for name in ESSENTIAL if name in settings} | mapped
        # Tiers are OpenAI's words: another provider's `auto` or `standard` means something else.
        if request.service_tier and request.format in ("chat", "responses"):
            mapped["service_tier"] = request.service_tier
        return mapped

    def whole(self, reply: Json) -> list[Json]:
        self._note(reply)
        self.model = reply.get("model") or self.model
        choices: list[Json] = reply["choices"]
        for choice in choices:
            message = choice["message"]
            message["reasoning_content"] = message.get("reasoning_content") or message.get("reasoning")
        return choices

    def parse(self, event: Json) -> list[Json]:
        self._note(event)
        return self.choices_of(_CHUNKS.chunk_parser(event)) if event.get("choices") else []

    def piece(self, event: Json) -> Piece | None:
        match event.get("choices"):
            case [{"delta": dict(delta)} as choice] if not (
                choice.get("finish_reason") or choice.get("logprobs")
            ):
                match [name for name, value in delta.items() if value and name != "role"]:
                    case [name] if name in _TEXTS:
                        return Piece(name, delta, name)
                    case ["tool_calls"] if len(delta["tool_calls"]) == 1:
                        call = delta["tool_calls"][0]
                        if (
                            not call.get("id")
                            and (function := call.get("function"))
                            and not function.get("name")
                        ):
                            return Piece(call.get("index"), function, "arguments")
        return None

    def fetches(self, url: str, kind: str) -> bool:
        return kind == "image_url"

    def _note(self, reply: Json) -> None:
        usage = reply.pop("usage", None) or {}
        details = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
        self.reasoning_tokens = details.get("reasoning_tokens") or self.reasoning_tokens


def _for_chat_templates(messages: list[Json]) -> list[Json]:
    """Open models' templates often take one system message, at the start, and text only as a string."""
    instructions, turns = split_leading_system_run(messages)
    turns = place_mid_conversation_system(turns, supports_mid_conversation_system=False)
    for message in (*instructions, *turns):
        parts = message["content"]
        if isinstance(parts, list) and all(part.keys() == {"type", "text"} for part in parts):
            message["content"] = "\n\n".join(part["text"] for part in parts)
    texts = [message["content"] for message in instructions]
    if len(texts) > 1 and all(isinstance(text, str) for text in texts):
        instructions = [{"role": "system", "content": "\n\n".join(texts)}]
    return [*instructions, *turns]


@lru_cache(256)
def _config(provider: str, model: str) -> Any:
    """litellm's knowledge of which settings this provider's model takes."""
    if provider not in _KNOWN_SERVERS:
        return _CHAT
    return ProviderConfigManager.get_provider_chat_config(model, LlmProviders(provider))
