"""Images and documents given by link, for an engine that needs their bytes."""

import litellm
from litellm.litellm_core_utils.prompt_templates.image_handling import async_inline_remote_media

from router.engines.translation.providers.base import Provider
from router.engines.translation.shapes import Json, Uncarried, has_attachments


async def inline(messages: list[Json], provider: Provider) -> list[Json]:
    """litellm's transformers would download them on the event loop. It fetches public addresses only."""
    if not has_attachments(messages):
        return messages
    try:
        inlined = await async_inline_remote_media(
            messages, should_inline=lambda media: not provider.fetches(media.url, media.part_type)
        )
    except litellm.ImageFetchError:
        raise Uncarried("a link that cannot be fetched from a public address; send the file inline") from None
    return list(inlined)
