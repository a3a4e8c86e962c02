"""What is held for input that only the provider can measure. Its real count is what is booked."""

from typing import Literal, NamedTuple

from router.types import Ability

Medium = Literal["image", "whole image", "document", "audio", "video"]

SERVER_TOOL_USES = 5
"""For each tool that the provider runs, when the request sets no limit of its own."""


class Allowance(NamedTuple):
    """In tokens."""

    most: int
    likely: int


IMAGE = Allowance(12_000, 1_600)
"""Providers scale an image down, so its size in bytes does not matter."""
WHOLE_IMAGE = Allowance(36_000, 2_500)
"""With `detail: original`, OpenAI takes up to 30,000 patches, at 1.2 tokens each."""
REMOTE_FILE = Allowance(300_000, 10_000)
"""A document, recording or video given by URL or file id."""
LARGEST_FILE = Allowance(1_000_000, 100_000)

NEEDS: dict[Medium, tuple[Ability, ...]] = {
    "image": ("images",),
    "whole image": ("images",),
    "document": ("documents",),
    "audio": ("audio",),
    "video": ("images", "audio"),
}


def allowance(medium: Medium, inline_bytes: int) -> Allowance:
    """`inline_bytes` counts base64, and is 0 for a file that the provider fetches."""
    if medium == "image":
        return IMAGE
    if medium == "whole image":
        return WHOLE_IMAGE
    if not inline_bytes:
        return REMOTE_FILE
    # A second of speech is 32 tokens, and at least 1 KB.
    # A PDF's text is compressed, and each of its pages counts as an image too.
    most, likely = (
        (1_000 + inline_bytes // 20, 100 + inline_bytes // 600)
        if medium == "audio"
        else (20_000 + inline_bytes, 1_600 + inline_bytes // 100)
    )
    return Allowance(min(most, LARGEST_FILE.most), min(likely, LARGEST_FILE.likely))


def medium_of(mime_type: str) -> Medium:
    media: dict[str, Medium] = {"image": "image", "audio": "audio", "video": "video"}
    return media.get(mime_type.partition("/")[0].lower(), "document")
