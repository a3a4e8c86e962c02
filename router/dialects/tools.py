"""The tools that a request declares: the client's own, and those that the provider runs and bills."""

from typing import Annotated

from msgspec import Meta, Raw, Struct
from msgspec.json import Decoder

from router.dialects.allowances import SERVER_TOOL_USES
from router.dialects.blocks import CacheMark
from router.dialects.fields import parse
from router.dialects.prompt import Prompt
from router.errors import BadRequest

_RUN_BY_PROVIDER = (
    *("web_search", "web_fetch", "code_execution", "tool_search_tool", "advisor", "mcp", "openrouter:"),
)
_BILLED_APART = ("image_generation", "code_interpreter", "file_search", "openrouter:image_generation")


class Tool(Struct, gc=False):
    type: str | None = None
    model: str | None = None
    max_uses: Annotated[int, Meta(ge=0, le=10_000)] | None = None
    cache_control: CacheMark | None = None
    function: Tool | None = None
    environment: Tool | str | None = None
    tools: list[Tool] | None = None

    @property
    def uses(self) -> int:
        return self.max_uses or SERVER_TOOL_USES


_TOOLS: Decoder[list[Tool] | None] = Decoder(list[Tool] | None)


def read_tools(prompt: Prompt, raw: Raw | None, where: str = "tools") -> list[Tool]:
    """Returns those that the provider runs."""
    tools = (parse(raw, _TOOLS, where) if raw else None) or []
    if tools:
        prompt.needs.add("tools")
    hosted = []
    for tool in tools:
        if tool.tools:
            tools += tool.tools
        if mark := tool.cache_control or (tool.function and tool.function.cache_control):
            prompt.mark_cache(long=mark.long)
        if tool.type is None or tool.type == "function":
            continue
        in_container = isinstance(tool.environment, Tool) and "container" in (tool.environment.type or "")
        if tool.type in _BILLED_APART or in_container:
            raise billed_apart(f"the {tool.type} tool")
        if tool.type.startswith(_RUN_BY_PROVIDER):
            hosted.append(tool)
            prompt.request.server_tools += tool.uses
            if tool.model:
                prompt.request.advisors += ((tool.model, tool.uses),)
    return hosted


def billed_apart(what: str) -> BadRequest:
    return BadRequest(
        f"{what} is billed outside the usage that the reply reports, so no budget could hold it; "
        "leave it out, or call the provider directly"
    )
