"""Anthropic: keys, subscription logins, and replies in the Messages format."""

import time

from .anthropic_prompt import Prompt, model_facts, sign
from .exchange import Chunk, Exchange, encode, event, split
from .prompt_cache import PromptCache
from .provider import Provider
from .script import Failure, Refusal

MODELS = ["claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5", "claude-haiku-4-5"]
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def has_login(request):
    return request.headers.get("authorization", "").startswith("Bearer sk-ant-oat")


class Anthropic(Provider):
    name = "Anthropic"

    def __init__(self, key="sk-ant-test", **options):
        super().__init__(key, **options)

    def reset(self):
        super().reset()
        self.cache = PromptCache()
        self.login_headers = {}

    def advance(self, seconds):
        """Age the prompt cache."""
        self.cache.skipped_seconds += seconds

    def utilization(self, five_hour=0.0, seven_day=0.0, *, resets_in=3600):
        """From now on, tell subscription logins that these fractions of their limits are used."""
        now = int(time.time())
        self.login_headers = {
            "anthropic-ratelimit-unified-5h-utilization": str(five_hour),
            "anthropic-ratelimit-unified-5h-reset": str(now + resets_in),
            "anthropic-ratelimit-unified-7d-utilization": str(seven_day),
            "anthropic-ratelimit-unified-7d-reset": str(now + resets_in + 86400),
        }

    def routes(self):
        return {
            "POST /v1/messages": self.speaks(Messages),
            "POST /v1/messages/count_tokens": self._count_tokens,
            "GET /v1/models": self._models,
        }

    def authenticate(self, request):
        key = request.headers.get("x-api-key")
        if key is None and "authorization" not in request.headers:
            raise Refusal("x-api-key header is required", 401)
        if (
            key is None
            and not has_login(request)
            and request.headers["authorization"] != f"Bearer {self.key}"
        ):
            raise Refusal("Invalid bearer token", 401)
        if key is not None and key != self.key:
            raise Refusal("invalid x-api-key", 401)
        if "anthropic-version" not in request.headers:
            raise Refusal("anthropic-version: header is required")

    def error_status(self, failure):
        return failure.status

    def error_body(self, failure):
        kind = failure.type or ERROR_TYPES.get(failure.status, "api_error")
        error = {"type": kind, "message": failure.message}
        if failure.code == "enforced_spend_limit_reached":
            error["details"] = {"error_code": failure.code}
        return {"type": "error", "error": error, "request_id": "req_simulated"}

    def _count_tokens(self, request):
        return {"input_tokens": Prompt(Exchange(self, request), counting=True).tokens}

    def _models(self, request):
        common = {"type": "model", "created_at": "2026-01-01T00:00:00Z", "lifecycle": "active"}
        data = [{"id": name, "display_name": name, **common} for name in MODELS]
        return {"data": data, "has_more": False, "first_id": MODELS[0], "last_id": MODELS[-1]}


class Messages(Exchange):
    def read(self):
        self.prompt = Prompt(self, counting=False)

    def input_tokens(self):
        model = self.request.model
        return self.provider.cache.use(model, self.prompt.prefixes, model_facts(model).cache_minimum)

    def headers(self):
        login = self.provider.login_headers if has_login(self.request) else {}
        return {"request-id": f"req_{self.id}", **login}

    def usage(self):
        tokens = self.tokens
        usage = {
            "input_tokens": tokens.input,
            "cache_creation_input_tokens": tokens.written,
            "cache_read_input_tokens": tokens.cache_read,
            "cache_creation": {
                "ephemeral_5m_input_tokens": tokens.cache_write,
                "ephemeral_1h_input_tokens": tokens.cache_write_long,
            },
            "output_tokens": tokens.output,
            "service_tier": self.reply.service_tier or "standard",
        }
        if tokens.reasoning:
            usage["output_tokens_details"] = {"thinking_tokens": tokens.reasoning}
        return usage

    def whole(self):
        content = []
        if self.thinking is not None:
            signature = sign(self.prompt.prefixes[-1].digest, self.thinking)
            content.append({"type": "thinking", "thinking": self.thinking, "signature": signature})
        if self.text:
            content.append({"type": "text", "text": self.text})
        for index, (name, arguments) in enumerate(self.tool_calls):
            value = {"input": arguments} if isinstance(arguments, str) else arguments
            content.append(
                {"type": "tool_use", "id": f"toolu_{self.id}{index}", "name": name, "input": value}
            )
        stop = "max_tokens" if self.cut else "tool_use" if self.tool_calls else "end_turn"
        message = {"id": f"msg_{self.id}", "type": "message", "role": "assistant", "model": self.model}
        message |= {"content": content, "stop_reason": stop, "stop_sequence": None}
        return self.with_usage(self._kept(message))

    def _kept(self, fields):
        return {name: value for name, value in fields.items() if name not in self.reply.omit_fields}

    def events(self):
        message = self.whole()
        start = self._kept(message | {"content": [], "stop_reason": None})
        end = {"delta": self._kept({"stop_reason": message.get("stop_reason"), "stop_sequence": None})}
        if usage := message.get("usage"):
            late = {"iterations", "server_tool_use", "output_tokens_details"}
            early = {"cache_creation", "service_tier", "speed", "inference_geo"}
            start["usage"] = {name: usage[name] for name in usage if name not in late}
            start["usage"]["output_tokens"] = min(2, self.tokens.output)
            end["usage"] = {name: usage[name] for name in usage if name not in early}
        yield _event("message_start", message=start)
        yield _event("ping")
        for index, block in enumerate(message["content"]):
            yield from self._block_events(index, block)
        yield _event("message_delta", **end)
        yield _event("message_stop")

    def _block_events(self, index, block):
        if block["type"] == "text":
            empty, kind, field, pieces = {"text": ""}, "text_delta", "text", self.pieces
        elif block["type"] == "thinking":
            empty, kind, field = {"thinking": "", "signature": ""}, "thinking_delta", "thinking"
            pieces = split(block["thinking"], 2)
        else:
            empty, kind, field = {"input": {}}, "input_json_delta", "partial_json"
            pieces = split(encode(block["input"]).decode(), 2)
        yield _event("content_block_start", index=index, content_block=block | empty)
        for piece in pieces:
            yield Chunk(_event("content_block_delta", index=index, delta={"type": kind, field: piece}))
        if "signature" in block:
            delta = {"type": "signature_delta", "signature": block["signature"]}
            yield _event("content_block_delta", index=index, delta=delta)
        yield _event("content_block_stop", index=index)

    def error_event(self):
        return event(self.provider.error_body(Failure.overloaded()), named=True)


def _event(kind, **fields):
    return event({"type": kind, **fields}, named=True)
