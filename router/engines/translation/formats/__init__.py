"""The client's half of a translation: its request into Chat, and the Chat answer back."""

from collections.abc import Mapping

from router.engines.translation.formats.base import ClientFormat
from router.engines.translation.formats.chat import Chat
from router.engines.translation.formats.gemini import Gemini
from router.engines.translation.formats.messages import Messages
from router.engines.translation.formats.responses import Responses
from router.types import Format

FORMATS: Mapping[Format, type[ClientFormat]] = {
    "chat": Chat,
    "messages": Messages,
    "responses": Responses,
    "gemini": Gemini,
}
