"""The wire formats: what a request asks for, what a reply cost, and how an error is spelled."""

from collections.abc import Mapping

from router.dialects.chat import Chat
from router.dialects.dialect import Dialect
from router.dialects.embeddings import Embeddings
from router.dialects.gemini import Gemini
from router.dialects.messages import Messages
from router.dialects.meter import Meter
from router.dialects.ollama import Ollama
from router.dialects.responses import Responses
from router.types import Format

__all__ = ["DIALECTS", "Dialect", "Meter"]

DIALECTS: Mapping[Format, Dialect] = {
    "chat": Chat(),
    "messages": Messages(),
    "responses": Responses(),
    "gemini": Gemini(),
    "embeddings": Embeddings(),
    "ollama": Ollama(),
}
