"""Gemini."""

from types import SimpleNamespace

from litellm.llms.gemini.chat.transformation import GoogleAIStudioGeminiConfig
from litellm.llms.vertex_ai.common_utils import gemini_fetches_url_itself
from litellm.llms.vertex_ai.gemini.transformation import transform_request_body
from litellm.llms.vertex_ai.gemini.vertex_and_google_ai_studio_gemini import ModelResponseIterator

from router.engines.translation.providers.base import Piece, Provider
from router.engines.translation.shapes import Json, signed_id

_CONFIG = GoogleAIStudioGeminiConfig()
_CALL = SimpleNamespace(
    optional_params={}, model_call_details={}, litellm_params={"thought_signature_in_tool_call_id": False}
)
"""All that litellm's parser reads from its logger."""
_PLAIN_CANDIDATE = frozenset(("content", "index", "safetyRatings"))


class Gemini(Provider):
    format = "gemini"
    parts = Provider.parts | {"input_audio"}
    offers_choices = True
    needs_a_turn = True
    limits_searches = False

    def request(self, messages: list[Json], settings: Json) -> Json:
        self._parser = ModelResponseIterator(None, True, _CALL)
        mapped: Json = self.map_settings(_CONFIG, settings) | (
            {"max_output_tokens": self.cap} if self.cap else {}
        )
        thinking = mapped.get("thinkingConfig", {})
        if self.cap and thinking.get("thinkingBudget", 0) >= self.cap:
            thinking["thinkingBudget"] = self.cap * 3 // 4  # Thoughts count towards the cap.
        body: Json = transform_request_body(messages, self.model, mapped, "gemini", self.options, None)
        return body

    def parse(self, event: Json) -> list[Json]:
        usage = event.pop("usageMetadata", {})
        self.reasoning_tokens = usage.get("thoughtsTokenCount") or self.reasoning_tokens
        for candidate in event.get("candidates", ()):
            for part in candidate.get("content", {}).get("parts", ()):
                part.get("functionCall", {}).setdefault("args", {})  # Gemini may leave out empty ones.
        choices = self.choices_of(self._parser.chunk_parser(event))
        for choice in choices:
            choice["delta"].pop("thinking_blocks", None)
            for call in choice["delta"].get("tool_calls", ()):
                if signature := call.get("provider_specific_fields", {}).get("thought_signature"):
                    call["id"] = signed_id(call["id"], signature)
        return choices

    def piece(self, event: Json) -> Piece | None:
        match event.get("candidates"):
            case [{"content": {"parts": [{"text": _} as part]}} as candidate]:
                if candidate.keys() <= _PLAIN_CANDIDATE and part.keys() <= {"text", "thought"}:
                    return Piece(part.get("thought"), part, "text")
        return None

    def fetches(self, url: str, kind: str) -> bool:
        return bool(gemini_fetches_url_itself(url))
