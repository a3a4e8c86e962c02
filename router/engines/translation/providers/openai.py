"""OpenAI, and the servers that copy its Chat format."""

from functools import lru_cache
from typing import Any

from litellm.completion_extras.litellm_responses_transformation.transformation import (
    LiteLLMResponsesTransformationHandler,
)
from litellm.llms.openai.chat.gpt_transformation import OpenAIChatCompletionStreamingHandler, OpenAIGPTConfig
from litellm.types.llms.openai import ResponsesAPIOptionalRequestParams, ResponsesAPIResponse
from litellm.types.utils import LlmProviders, ModelResponse
from litellm.utils import ProviderConfigManager

from router.engines.fitting import chat_cap_field
from router.engines.translation.providers.base import Piece, Provider
from router.engines.translation.shapes import Json

_CHAT = OpenAIGPTConfig()
_CHUNKS = OpenAIChatCompletionStreamingHandler(None, True)
_BRIDGE = LiteLLMResponsesTransformationHandler()
_TEXTS = ("content", "reasoning_content", "reasoning")
_CHAT_ONLY = (
    *("audio", "logit_bias", "metadata", "modalities", "prediction", "prompt_cache_options"),
    *("prompt_cache_retention", "safety_identifier", "store"),
)
_RESPONSES_FIELDS = frozenset(("model", "input", *ResponsesAPIOptionalRequestParams.__annotations__))
_RESPONSES_PIECES = frozenset(
    f"response.{kind}.delta" for kind in ("output_text", "reasoning_summary_text", "function_call_arguments")
)
_UNUSED = frozenset(f"response.{kind}" for kind in ("created", "in_progress", "queued"))


class OpenAIChat(Provider):
    format = "chat"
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
        if engine.provider == "openai":
            for message in messages:
                message.pop("reasoning_content", None)
        body: Json = _CHAT.transform_request(self.model, messages, mapped, self.options, {})
        return body

    def mapped(self, settings: Json) -> Json:
        request, engine = self.attempt.request, self.attempt.offer.engine
        self.options |= {"custom_llm_provider": engine.provider, "api_base": engine.api_base or "openai"}
        mapped = self.map_settings(_config(engine.provider, self.model), settings)
        mapped |= mapped.pop("extra_body", {})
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
                        return Piece((choice.get("index"), name), delta, name)
                    case ["tool_calls"] if len(delta["tool_calls"]) == 1:
                        call = delta["tool_calls"][0]
                        if (
                            not call.get("id")
                            and (function := call.get("function"))
                            and not function.get("name")
                        ):
                            return Piece((choice.get("index"), call.get("index")), function, "arguments")
        return None

    def fetches(self, url: str, kind: str) -> bool:
        return kind == "image_url"

    def _note(self, reply: Json) -> None:
        usage = reply.pop("usage", None) or {}
        details = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
        self.reasoning_tokens = details.get("reasoning_tokens") or self.reasoning_tokens


class OpenAIResponses(OpenAIChat):
    format = "responses"
    parts = Provider.parts
    reads_own_reasoning = False
    offers_choices = False

    def request(self, messages: list[Json], settings: Json) -> Json:
        mapped = self.mapped(settings)
        if "web_search_options" in settings:
            mapped["web_search_options"] = settings["web_search_options"]
            mapped["max_tool_calls"] = self.attempt.request.server_tools
        for tool in mapped.get("tools", ()):
            tool.get("function", {}).setdefault("strict", False)  # Here, unlike Chat, silence means strict.
        self._mapped = mapped = mapped | {"max_tokens": self.cap}
        self._parser = _BRIDGE.get_model_response_iterator(None, True)
        call = _BRIDGE.transform_request(self.model, messages, mapped, self.options, {}, None)
        return {name: value for name, value in call.items() if name in _RESPONSES_FIELDS} | {"store": False}

    def whole(self, reply: Json) -> list[Json]:
        self._note(reply)
        response = ResponsesAPIResponse(**reply | {"tools": []})
        answer = _BRIDGE.transform_response(
            reply.get("model"), response, ModelResponse(), None, {}, [], self._mapped, self.options, None
        )
        return self.choices_of(answer)

    def parse(self, event: Json) -> list[Json]:
        if response := event.get("response"):
            self._note(response)
            self.model = response.get("model") or self.model
        return [] if event["type"] in _UNUSED else self.choices_of(self._parser.chunk_parser(event))

    def piece(self, event: Json) -> Piece | None:
        if event["type"] not in _RESPONSES_PIECES:
            return None
        return Piece((event["type"], event.get("output_index")), event, "delta")

    def fetches(self, url: str, kind: str) -> bool:
        return True


@lru_cache(256)
def _config(provider: str, model: str) -> Any:
    """litellm's knowledge of which settings this provider's model takes."""
    known = provider in list(LlmProviders)
    config = known and ProviderConfigManager.get_provider_chat_config(model, LlmProviders(provider))
    return config if isinstance(config, OpenAIGPTConfig) or provider == "openai" else _CHAT
