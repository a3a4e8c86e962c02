"""OpenAI's Chat Completions, which is also litellm's own format."""

import time

from router.engines.attempt import Attempt
from router.engines.translation.formats.base import ClientFormat
from router.engines.translation.shapes import Json, Slot, Uncarried


class Chat(ClientFormat):
    id_prefix = "chatcmpl-"
    last_frame = b"data: [DONE]\n\n"

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self._created = int(time.time())

    def to_chat(self) -> Json:
        if self.body.get("functions"):
            raise Uncarried("the retired `functions` field, which `tools` replaces")
        return self.body

    def whole(self, choices: list[Json], usage: Json) -> Json:
        for choice in choices:
            choice["message"] = {"role": "assistant", "content": None, **choice["message"]}
            for call in choice["message"].get("tool_calls", ()):
                call.pop("index", None)
        return self._envelope(choices, "chat.completion") | {"usage": usage}

    def begin(self, usage: Json) -> list[Json]:
        return [self._chunk({"delta": {"role": "assistant", "content": ""}})]

    def add(self, choice: Json) -> list[Json]:
        return [self._chunk(choice)]

    def end(self, reason: str, usage: Json) -> list[Json]:
        events = [self._chunk({"delta": {}, "finish_reason": reason})]
        if self.body.get("stream_options", {}).get("include_usage"):
            events.append(self._envelope([]) | {"usage": usage})
        return events

    def slot(self, event: Json) -> Slot | None:
        match event["choices"][0]["delta"]:
            case {"tool_calls": [{"function": function}]}:
                return None if "name" in function else (function, "arguments")
            case delta if len(delta) == 1:
                return delta, next(iter(delta))
        return None

    def _chunk(self, choice: Json) -> Json:
        return self._envelope([{"index": 0, "finish_reason": None, **choice}])

    def _envelope(self, choices: list[Json], kind: str = "chat.completion.chunk") -> Json:
        return {
            "id": self.id,
            "object": kind,
            "created": self._created,
            "model": self.model,
            "choices": choices,
        }
