"""OpenAI's embeddings."""

from msgspec import Raw, Struct
from msgspec.json import Decoder

from router.dialects.dialect import Dialect
from router.dialects.fields import Guarded, model_of, optional
from router.dialects.meter import ABSENT, Meter, lenient
from router.dialects.openai_usage import count_usage
from router.dialects.prompt import Prompt
from router.errors import BadRequest
from router.types import Request

_SETTINGS = ("model", "dimensions", "encoding_format", "user")
_GUARDED = Guarded("model", "input")


class _Vectors(Struct, gc=False):
    usage: Raw = ABSENT
    error: object = None


_INPUT: Decoder[object] = Decoder(str | list[str | int | list[int]] | None)
_VECTORS = Decoder(_Vectors)


class EmbeddingsMeter(Meter):
    def whole(self, body: bytes) -> None:
        if reply := lenient(body, _VECTORS):
            self.finished, self.error = True, body if reply.error else None
            count_usage(self, reply.usage, final=True, generates=False)


class Embeddings(Dialect):
    format = "embeddings"
    meter_type = EmbeddingsMeter
    history = "input"

    def describe(self, request: Request) -> None:
        _GUARDED.check(request.fields)
        request.model, request.stream, request.output_cap = model_of(request.fields), False, 0
        if not optional(request.fields, "input", _INPUT):
            raise BadRequest("input is missing or empty; send a text, or a list of texts")
        prompt = Prompt(request, self.history)
        prompt.add_field("input")
        prompt.finish(_SETTINGS)
