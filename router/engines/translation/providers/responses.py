"""OpenAI's Responses endpoint."""

from litellm.completion_extras.litellm_responses_transformation.transformation import (
    LiteLLMResponsesTransformationHandler,
)
from litellm.types.llms.openai import ResponsesAPIOptionalRequestParams, ResponsesAPIResponse
from litellm.types.utils import ModelResponse

from router.engines.translation.providers.base import OPENAI_SEAL, Piece, Provider
from router.engines.translation.providers.chat import OpenAIChat
from router.engines.translation.shapes import Json, Uncarried

_BRIDGE = LiteLLMResponsesTransformationHandler()
_LEAST_CAP = 16
_FIELDS = frozenset(("model", "input", *ResponsesAPIOptionalRequestParams.__annotations__))
_PIECES = frozenset(
    f"response.{kind}.delta" for kind in ("output_text", "reasoning_summary_text", "function_call_arguments")
)
_UNUSED = frozenset(f"response.{kind}" for kind in ("created", "in_progress", "queued"))


class OpenAIResponses(OpenAIChat):
    format = "responses"
    parts = Provider.parts
    reads_own_reasoning = False
    offers_choices = False
    _thoughts = 0

    def request(self, messages: list[Json], settings: Json) -> Json:
        if self.cap is not None and self.cap < _LEAST_CAP:
            # litellm would raise the cap, past what is held.
            raise Uncarried(f"an output cap below {_LEAST_CAP} tokens")
        mapped = self.mapped(settings)
        if "web_search_options" in settings:
            mapped["web_search_options"] = settings["web_search_options"]
            mapped["max_tool_calls"] = self.attempt.request.server_tools
        for tool in mapped.get("tools", ()):
            tool.get("function", {}).setdefault("strict", False)  # Here, unlike Chat, silence means strict.
        self._mapped = mapped = mapped | {"max_tokens": self.cap}
        if self.attempt.offer.traits.get("supports_reasoning"):
            mapped["include"] = ["reasoning.encrypted_content"]
        for message in messages:
            if blocks := message.pop("thinking_blocks", None):
                message["reasoning_items"] = list(map(_as_item, blocks))
        self._parser = _BRIDGE.get_model_response_iterator(None, True)
        call = _BRIDGE.transform_request(self.model, messages, mapped, self.options, {}, None)
        return {name: value for name, value in call.items() if name in _FIELDS} | {"store": False}

    def whole(self, reply: Json) -> list[Json]:
        self._note(reply)
        response = ResponsesAPIResponse(**reply | {"tools": []})
        answer = _BRIDGE.transform_response(
            reply.get("model"), response, ModelResponse(), None, {}, [], self._mapped, self.options, None
        )
        choices = self.choices_of(answer)
        choices[0]["message"]["thinking_blocks"] = [
            _as_block(item, "".join(part["text"] for part in item["summary"]))
            for item in reply["output"]
            if _is_sealed(item)
        ]
        return choices

    def parse(self, event: Json) -> list[Json]:
        if response := event.get("response"):
            self._note(response)
            self.model = response.get("model") or self.model
        if event["type"] == "response.output_item.done" and _is_sealed(event["item"]):
            self._thoughts += 1
            return [
                {"delta": {"thinking_blocks": [_as_block(event["item"], "") | {"index": self._thoughts - 1}]}}
            ]
        return [] if event["type"] in _UNUSED else self.choices_of(self._parser.chunk_parser(event))

    def piece(self, event: Json) -> Piece | None:
        if event["type"] not in _PIECES:
            return None
        return Piece((event["type"], event.get("output_index")), event, "delta")

    def fetches(self, url: str, kind: str) -> bool:
        return True

    def issued(self, seal: str) -> bool:
        return seal.startswith(OPENAI_SEAL)


def _is_sealed(item: Json) -> bool:
    return item["type"] == "reasoning" and bool(item.get("encrypted_content"))


def _as_block(item: Json, summary: str) -> Json:
    """A signed thought is what the client formats can hand back."""
    signature = f"{OPENAI_SEAL}{item['id']}:{item['encrypted_content']}"
    return {"type": "thinking", "thinking": summary, "signature": signature}


def _as_item(block: Json) -> Json:
    item_id, _, sealed = block["signature"].removeprefix(OPENAI_SEAL).partition(":")
    return {"type": "reasoning", "id": item_id, "summary": [], "encrypted_content": sealed}
