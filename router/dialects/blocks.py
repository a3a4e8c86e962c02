"""The turns and content blocks of Chat, Messages and Responses, which differ in little but their names."""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder
from xxhash import xxh3_64_intdigest as digest

from router.dialects.allowances import Medium
from router.dialects.fields import parse, starts_with
from router.dialects.prompt import Prompt, Voice
from router.errors import BadRequest

_ABSENT = Raw()
_SHORT_LIVED = (None, "5m", "30m")
_LONGEST_ADDRESS = 8192
_MEDIA: dict[str | None, Medium] = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), "image"),
    "image_generation_call": "image",
    **dict.fromkeys(("document", "file", "input_file"), "document"),
    **dict.fromkeys(("input_audio", "audio", "audio_url"), "audio"),
    **dict.fromkeys(("video", "video_url", "input_video"), "video"),
}


class CacheMark(Struct, gc=False):
    ttl: str | None = None

    @property
    def long(self) -> bool:
        return self.ttl not in _SHORT_LIVED


class Source(Struct, gc=False):
    """Where an attachment's bytes are."""

    type: str | None = None
    data: Raw = _ABSENT
    file_data: Raw = _ABSENT
    url: Raw = _ABSENT
    detail: Any = None
    content: Content = None


class Block(Struct, gc=False):
    """A turn, or a piece of one. Only what bears on routing and cost is decoded."""

    type: str | None = None
    role: str | None = None
    id: Any = None
    text: Any = None
    content: Content = None
    output: Content = None
    tool_calls: list[Block] | None = None
    tools: Raw = _ABSENT
    cache_control: CacheMark | None = None
    prompt_cache_breakpoint: CacheMark | None = None
    source: Source | str | None = None
    image_url: Source | str | None = None
    video_url: Source | str | None = None
    audio_url: Source | str | None = None
    input_audio: Source | None = None
    audio: Source | None = None
    file: Source | None = None
    file_data: Raw = _ABSENT
    result: Raw = _ABSENT
    detail: Any = None


Content = str | Block | list[Block | str] | None
CONTENT: Decoder[Content] = Decoder(Content)
MARK: Decoder[CacheMark | None] = Decoder(CacheMark | None)
_TURN = Decoder(Block)

_CALLS = ("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output", "reasoning")
_OUTLINES: dict[tuple[str | None, str | None], Block] = {
    **{(kind, role): Block(kind, role) for kind in (None, "message") for role in ("assistant", "tool")},
    **{(kind, None): Block(kind) for kind in _CALLS},
}
_plain_turns: dict[int, Block] = {}
"""By digest, the turns that are no more than their outline. An agent sends them again with every request."""
_MOST_REMEMBERED = 20_000


def read_turns(prompt: Prompt, *, roles_required: bool = True) -> list[Block]:
    turns: list[Block] = []
    for raw in prompt.split_history('{"role": "user", "content": "Hello"}'):
        identity = digest(raw)
        turn = _plain_turns.get(identity)
        if turn is None:
            turn = _read_turn(prompt, raw, identity, f"{prompt.history}[{len(turns)}]")
        if not turn.role and (roles_required or not (turn.type or turn.id)):
            raise BadRequest(f'{prompt.history}[{len(turns)}] has no role; add one, such as "user"')
        prompt.add(raw, identity)
        turns.append(turn)
    prompt.follow(turns, _voice, _texts)
    return turns


def _read_turn(prompt: Prompt, raw: Raw, identity: int, where: str) -> Block:
    turn, notes = parse(raw, _TURN, where), prompt.notes
    inspect(prompt, turn)
    if prompt.notes == notes and not (turn.tools or _texts(turn)):
        role = "tool" if turn.role == "user" and _voice(turn) == "tool" else turn.role
        if outline := _OUTLINES.get((turn.type, role)):
            if len(_plain_turns) >= _MOST_REMEMBERED:
                _plain_turns.clear()
            _plain_turns[identity] = outline
    return turn


def inspect(prompt: Prompt, content: Content) -> None:
    """Note the attachments and cache marks, however deep in tool results they lie."""
    pending: list[Content] = [content]
    for block in pending:
        if isinstance(block, Block):
            if mark := block.cache_control or block.prompt_cache_breakpoint:
                prompt.mark_cache(long=mark.long)
            if block.type in _MEDIA or block.audio:
                pending.append(_attach(prompt, block))
            if block.content and type(block.content) is not str:
                pending.append(block.content)
            if block.output:
                pending.append(block.output)
            if block.tool_calls:
                pending += block.tool_calls
        elif isinstance(block, list):
            pending += block


def _attach(prompt: Prompt, block: Block) -> Content:
    """Returns the blocks within a document that is made of them."""
    source = block.source or block.image_url or block.file or block.input_audio
    source = source or block.audio or block.video_url or block.audio_url
    if not isinstance(source, Source):
        inline = len(source) if source and source.startswith("data:") else 0
        inline = inline or _inline_size(block.file_data) or _inline_size(block.result)
    elif source.type in ("text", "content"):
        return source.content
    else:
        inline = _inline_size(source.data) or _inline_size(source.file_data)
        inline = inline or (len(source.url) if starts_with(source.url, b'"data:') else 0)
    medium = _MEDIA.get(block.type, "audio")
    detail = source.detail if isinstance(source, Source) else block.detail
    prompt.attach("whole image" if medium == "image" and detail == "original" else medium, inline)
    return None


def _inline_size(data: Raw) -> int:
    is_address = len(data) < _LONGEST_ADDRESS and b"://" in bytes(data)
    return 0 if is_address or len(data) <= len("null") else len(data)


def _voice(turn: Block) -> Voice:
    if turn.role == "user":
        blocks = turn.content if isinstance(turn.content, list) else ()
        return "tool" if any(isinstance(b, Block) and b.type == "tool_result" for b in blocks) else "human"
    if turn.role in ("tool", "function") or (turn.type or "").endswith("_output"):
        return "tool"
    if turn.role in ("system", "developer") or turn.type == "additional_tools":
        return "system"
    return "model"


def _texts(turn: Block) -> list[str]:
    if turn.role != "user" or not turn.content:
        return []
    blocks = turn.content if isinstance(turn.content, list) else [turn.content]
    texts = (block if isinstance(block, str) else block.text for block in blocks)
    return [text for text in texts if text and isinstance(text, str)]
