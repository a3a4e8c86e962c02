"""OpenAI, and the servers that copy its Chat format."""

import base64
import re
import struct

from .exchange import Exchange, embedding
from .openai_chat import Chat
from .openai_responses import Responses
from .provider import Provider
from .script import Refusal

MODELS = ["gpt-6.2-sol", "gpt-6-luna", "gpt-4o", "text-embedding-3-small"]
COMPATIBLE = ("vllm", "openrouter", "deepseek")


class OpenAI(Provider):
    name = "OpenAI"

    def __init__(self, key="sk-openai-test", *, compatible=None, **options):
        """With `compatible` it speaks Chat alone, under any model name. With no `key` it asks for none."""
        if compatible not in (None, *COMPATIBLE):
            raise ValueError(f"compatible must be one of {COMPATIBLE}")
        self.compatible = compatible
        super().__init__(key, **options)

    def reset(self):
        super().reset()
        self.stored = {}  # a response's id -> every item up to its end

    def routes(self):
        if self.compatible:
            root = {"vllm": "/v1", "openrouter": "(?:/api)?/v1", "deepseek": "(?:/v1|/beta)?"}[
                self.compatible
            ]
            return {f"POST {root}/chat/completions": self.speaks(Chat), f"GET {root}/models": self._models}
        return {
            "POST /v1/chat/completions": self.speaks(Chat),
            "POST /v1/responses": self.speaks(Responses),
            "POST /v1/embeddings": self.speaks(Embeddings),
            "GET /v1/models": self._models,
        }

    def authenticate(self, request):
        if self.key and "authorization" not in request.headers:
            raise Refusal("You didn't provide an API key.", 401)
        if self.key and request.headers["authorization"] != f"Bearer {self.key}":
            raise Refusal("Incorrect API key provided.", 401, code="invalid_api_key")

    def error_body(self, failure):
        usual = "server_error" if failure.status >= 500 else "invalid_request_error"
        kind = failure.type or ("requests" if failure.status == 429 else usual)
        return {
            "error": {"message": failure.message, "type": kind, "param": failure.param, "code": failure.code}
        }

    def check_fields(self, exchange, fields, required):
        body = exchange.body
        for name in ("model", required):
            if body.get(name) in (None, []):
                raise Refusal(f"Missing required parameter: '{name}'.", code="missing_required_parameter")
        exchange.request.model, exchange.request.stream = body["model"], bool(body.get("stream"))
        if self.compatible:
            return
        exchange.allow_only(fields, body, "Unknown parameter: '{}'.", code="unknown_parameter")
        if re.match(r"auto$|claude|gemini|llama|.*/", body["model"]):
            raise Refusal(f"The model `{body['model']}` does not exist.", 404, code="model_not_found")

    def check_limits(self, exchange, cap_name, least):
        request, cap = exchange.request, exchange.body.get(cap_name)
        context, most = (128_000, 16_384) if request.model.startswith("gpt-4o") else (922_000, 128_000)
        context, most, request.max_tokens = self.context or context, self.max_output or most, cap
        if cap is not None and (type(cap) is not int or cap < least):
            raise Refusal(f"Invalid '{cap_name}': expected an integer >= {least}.", param=cap_name)
        if cap is not None and cap > most:
            limit = f"This model supports at most {most} completion tokens"
            raise Refusal(f"{cap_name} is too large: {cap}. {limit}.", param=cap_name, code="invalid_value")
        if exchange.prompt_tokens > context:
            raise Refusal(
                f"This model's maximum context length is {context} tokens. "
                f"However, your messages resulted in {exchange.prompt_tokens} tokens.",
                code=None if self.compatible else "context_length_exceeded",
            )

    def check_name(self, where, value, longest):
        if len(value) > longest:
            expected = f"Expected a string with maximum length {longest}, but got length {len(value)}"
            raise Refusal(f"Invalid '{where}': string too long. {expected}.", code="string_above_max_length")
        if not re.fullmatch(r"[a-zA-Z0-9_-]+", value):
            raise Refusal(f"Invalid '{where}': expected a string that matches '^[a-zA-Z0-9_-]+$'.")

    def _models(self, request):
        data = [{"id": name, "object": "model", "created": 0, "owned_by": "system"} for name in MODELS]
        return {"object": "list", "data": data}


class Embeddings(Exchange):
    generates = False

    def read(self):
        self.provider.check_fields(self, {"model", "input", "dimensions", "encoding_format", "user"}, "input")
        given = self.body["input"]
        self.inputs = [given] if isinstance(given, str) or isinstance(given[0], int) else given
        self.request.text = "\n".join(map(str, self.inputs))
        self.prompt_tokens = sum(self.count(one) if isinstance(one, str) else len(one) for one in self.inputs)

    def usage(self):
        return {"prompt_tokens": self.tokens.prompt, "total_tokens": self.tokens.prompt}

    def whole(self):
        vectors = [embedding(text, self.body.get("dimensions")) for text in self.inputs]
        if self.body.get("encoding_format") == "base64":
            vectors = [base64.b64encode(struct.pack(f"<{len(v)}f", *v)).decode() for v in vectors]
        data = [{"object": "embedding", "index": i, "embedding": vector} for i, vector in enumerate(vectors)]
        return self.with_usage({"object": "list", "data": data, "model": self.model})
