"""Ollama's own chat endpoint, the only one that can be told not to cut a prompt."""

from litellm.llms.ollama.chat.transformation import OllamaChatCompletionResponseIterator, OllamaChatConfig

from router.engines.translation.providers.base import Piece, Provider
from router.engines.translation.shapes import Json

_CONFIG = OllamaChatConfig()


class Ollama(Provider):
    format = "ollama"
    parts = frozenset(("text", "image_url"))
    reads_own_reasoning = True

    def request(self, messages: list[Json], settings: Json) -> Json:
        self._parser = OllamaChatCompletionResponseIterator(None, True)
        for message in messages:
            parts = message.get("content")
            texts = [part for part in parts if part["type"] == "text"] if isinstance(parts, list) else []
            for part in texts[:-1]:
                part["text"] += "\n\n"  # litellm runs them together.
        if isinstance(settings.get("stop"), str):
            settings["stop"] = [settings["stop"]]
        _narrow_tools(settings)
        mapped = self.map_settings(_CONFIG, settings) | ({"num_predict": self.cap} if self.cap else {})
        body: Json = _CONFIG.transform_request(self.model, messages, mapped, self.options, {})
        names = {}
        for message in body["messages"]:
            # Its templates show a result by the tool's name, not by the call's id.
            names.update({call.get("id"): call["function"]["name"] for call in message.get("tool_calls", ())})
            if message["role"] == "tool":
                message["tool_name"] = names.get(message.get("tool_call_id"), "")
        return body

    def parse(self, event: Json) -> list[Json]:
        # Ollama has already set thinking apart, and litellm would delete a `<think>` from the answer itself.
        text = event.setdefault("message", {}).pop("content", "")
        event.pop("prompt_eval_count", None)
        choices = self.choices_of(self._parser.chunk_parser(event))
        choices[0]["delta"]["content"] = text
        return choices

    def piece(self, event: Json) -> Piece | None:
        message = event.get("message")
        if event.get("done") or not message or "tool_calls" in message:
            return None
        if message.get("thinking"):
            return None if message.get("content") else Piece("thinking", message, "thinking")
        return Piece("content", message, "content")


def _narrow_tools(settings: Json) -> None:
    """Ollama has no `tool_choice`, so a model sees only the tools that it may call."""
    match settings.pop("tool_choice", None):
        case "none":
            settings.pop("tools", None)
        case {"function": {"name": name}}:
            settings["tools"] = [tool for tool in settings["tools"] if tool["function"]["name"] == name]
