"""Claude."""

from types import SimpleNamespace

from litellm.llms.anthropic.chat.handler import ModelResponseIterator
from litellm.llms.anthropic.chat.transformation import (
    ANTHROPIC_TOOL_NAME_REVERSE_MAP_KEY,
    RESPONSE_FORMAT_UNFORCED_TOOL_DESCRIPTION,
    AnthropicConfig,
    JsonModeRequest,
)
from litellm.types.utils import ModelResponse

from router.engines.translation.providers.base import Piece, Provider
from router.engines.translation.shapes import Json

_CONFIG = AnthropicConfig()
_LEAST_THINKING = 1024
_PIECES = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class Anthropic(Provider):
    format = "messages"
    needs_a_turn = True

    def request(self, messages: list[Json], settings: Json) -> Json:
        attempt = self.attempt
        cap = self.cap or attempt.offer.max_output
        mapped: Json = self.map_settings(_CONFIG, settings) | {"max_tokens": cap}
        if settings.get("response_format", {}).get("type") == "json_object":
            self._ask_for_any_json(mapped)
        # A model with no structured output of its own is given a tool to answer through.
        answers_by_tool = mapped.pop("json_mode", False) and "output_format" not in mapped
        schema = JsonModeRequest.model_validate(mapped).tool_schema() if answers_by_tool else None
        _fit_thinking(mapped, messages, cap)
        for tool in mapped.get("tools", ()):
            if tool.get("type", "").startswith("web_search"):
                tool["max_uses"] = attempt.request.server_tools
        self.options = {}  # The settings are fitted already, and `drop_params` would only recount the marks.
        body: Json = _CONFIG.transform_request(self.model, messages, mapped, self.options, self.headers)
        self._reading = {
            "json_mode": answers_by_tool,
            "response_format_schema": schema,
            "tool_name_reverse_map": self.options.get(ANTHROPIC_TOOL_NAME_REVERSE_MAP_KEY),
        }
        self._parser = ModelResponseIterator(None, True, **self._reading) if attempt.request.stream else None
        return body

    def whole(self, reply: Json) -> list[Json]:
        self._note(reply.pop("usage", None))
        # Servers that copy the format leave these out.
        reply |= {
            "model": reply.get("model") or self.model,
            "stop_reason": reply.get("stop_reason") or "end_turn",
        }
        no_response = SimpleNamespace(headers={}, status_code=200)
        return self.choices_of(
            _CONFIG.transform_parsed_response(reply, no_response, ModelResponse(), **self._reading)
        )

    def parse(self, event: Json) -> list[Json]:
        assert self._parser
        if event["type"] in ("ping", "message_stop"):
            return []
        self._note(event.get("message", event).pop("usage", None))
        return self.choices_of(self._parser.chunk_parser(event))

    def piece(self, event: Json) -> Piece | None:
        if event["type"] != "content_block_delta" or self._reading["json_mode"]:
            return None
        field = _PIECES.get(event["delta"]["type"])
        return Piece(event["index"], event["delta"], field) if field else None

    def fetches(self, url: str, kind: str) -> bool:
        return url.startswith("https://")

    def _ask_for_any_json(self, mapped: Json) -> None:
        """Claude has no JSON mode without a schema, and litellm would drop the request."""
        tool = _CONFIG._create_json_tool_call_for_response_format(
            description=RESPONSE_FORMAT_UNFORCED_TOOL_DESCRIPTION
        )
        if "tools" not in mapped and self.attempt.offer.traits.get("supports_forced_tool_use") is not False:
            mapped["tool_choice"] = {"type": "tool", "name": tool["name"]}
            mapped.pop("thinking", None)
        mapped.update(tools=[*mapped.get("tools", ()), tool], json_mode=True)

    def _note(self, usage: Json | None) -> None:
        details = (usage or {}).get("output_tokens_details") or {}
        self.reasoning_tokens = details.get("thinking_tokens") or self.reasoning_tokens


def _fit_thinking(mapped: Json, messages: list[Json], cap: int) -> None:
    thinking = mapped.pop("thinking", None)
    if thinking and thinking["type"] == "enabled":
        forced = mapped.get("tool_choice", {}).get("type") in ("any", "tool")
        fits = cap > _LEAST_THINKING and not forced and _turn_began_with_thinking(messages)
        budget = max(_LEAST_THINKING, min(thinking["budget_tokens"], cap * 3 // 4))
        thinking = thinking | {"budget_tokens": budget} if fits else None
    if thinking:
        mapped["thinking"] = thinking
    if thinking and thinking["type"] != "disabled":
        mapped.pop("temperature", None)
        mapped.pop("top_p", None)
    elif "temperature" in mapped:
        # Claude's scale ends at 1 where the others' ends at 2, and it takes one of the two settings.
        mapped["temperature"] = min(mapped["temperature"], 1)
        mapped.pop("top_p", None)


def _turn_began_with_thinking(messages: list[Json]) -> bool:
    """A fixed thinking budget cannot be switched on in the middle of a tool loop."""
    began = True
    for message in reversed(messages):
        if message["role"] == "assistant":
            if not message.get("tool_calls"):
                break
            began = "thinking_blocks" in message
    return began
