"""The request settings that Chat and Responses share."""

from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from router.dialects.allowances import SERVER_TOOL_USES
from router.dialects.blocks import MARK
from router.dialects.fields import FLAG, NAME, is_set, model_of, optional
from router.dialects.prompt import Prompt
from router.errors import BadRequest

SETTINGS = frozenset(
    (
        *("model", "stream", "stream_options", "temperature", "top_p", "top_logprobs", "service_tier"),
        *("store", "metadata", "user", "safety_identifier", "parallel_tool_calls", "prompt_cache_key"),
        *("prompt_cache_options", "prompt_cache_retention"),
    )
)
"""Fields that are never counted as input."""


class OutputFormat(Struct, gc=False):
    type: Any = None

    @property
    def is_json(self) -> bool:
        return self.type in ("json_schema", "json_object")


OUTPUT_FORMAT: Decoder[OutputFormat | None] = Decoder(OutputFormat | None)


def read_settings(prompt: Prompt) -> None:
    request, fields = prompt.request, prompt.request.fields
    request.model = model_of(fields)
    request.stream = bool(optional(fields, "stream", FLAG))
    request.service_tier = optional(fields, "service_tier", NAME)
    for name in ("prompt_cache_options", "cache_control"):
        if mark := optional(fields, name, MARK):
            prompt.mark_cache(long=mark.long)
    if optional(fields, "prompt_cache_retention", NAME) == "24h":
        prompt.mark_cache(long=True)
    if is_set(fields, "models"):
        raise BadRequest("models lets the provider pick a model at another price; name one in model instead")
    if is_set(fields, "plugins"):
        request.server_tools += SERVER_TOOL_USES
