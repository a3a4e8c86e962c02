"""Google's Gemini API."""

import re

from .exchange import Chunk, Exchange, embedding, encode, text_of
from .gemini_prompt import camel, read_prompt, sign
from .provider import Provider
from .script import Failure, Refusal

MODELS = ["gemini-3.5-flash-lite", "gemini-3.8-flash", "gemini-embedding-001"]
CONTEXT, MAX_OUTPUT = 1_048_576, 65_536
STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
RPC = "type.googleapis.com/google.rpc."


class Gemini(Provider):
    name = "Gemini"

    def __init__(self, key="gemini-test-key", **options):
        super().__init__(key, **options)

    def routes(self):
        # litellm appends `/models/...` to an api_base as it stands, so the version is optional.
        models = "(?:/v1|/v1beta|/v1alpha)?/models"
        return {
            f"POST {models}/([^/:]+):(generateContent|streamGenerateContent)": self.speaks(Generation),
            f"POST {models}/([^/:]+):(?:embedContent|batchEmbedContents)": self.speaks(Embeddings),
            f"POST {models}/([^/:]+):countTokens": self._count_tokens,
            f"GET {models}": self._models,
        }

    def authenticate(self, request):
        key = request.headers.get("x-goog-api-key") or request.query.get("key")
        if not key:
            raise Refusal("Method doesn't allow unregistered callers. Please use an API key.", 403)
        if key != self.key:
            raise Refusal("API key not valid. Please pass a valid API key.", code="API_KEY_INVALID")

    def error_headers(self, failure):
        return {}

    def error_body(self, failure):
        status, details = self.error_status(failure), []
        if failure.code == "API_KEY_INVALID":
            details.append({"@type": f"{RPC}ErrorInfo", "reason": failure.code, "domain": "googleapis.com"})
        if failure.quota_id:
            details.append({"@type": f"{RPC}QuotaFailure", "violations": [{"quotaId": failure.quota_id}]})
        if failure.retry_after is not None:
            details.append({"@type": f"{RPC}RetryInfo", "retryDelay": f"{failure.retry_after:g}s"})
        error = {"code": status, "message": failure.message, "status": STATUSES.get(status, "INTERNAL")}
        return {"error": error | ({"details": details} if details else {})}

    def _count_tokens(self, request, model):
        exchange, body = Exchange(self, request), camel(request.body)
        request.model = model
        read_prompt(exchange, body.get("generateContentRequest", body))
        return {"totalTokens": exchange.prompt_tokens}

    def _models(self, request):
        limits = {"inputTokenLimit": CONTEXT, "outputTokenLimit": MAX_OUTPUT}
        return {"models": [{"name": f"models/{name}", **limits} for name in MODELS]}


class Generation(Exchange):
    def __init__(self, provider, request, model, method):
        super().__init__(provider, request)
        request.model, request.stream = model, method == "streamGenerateContent"

    def read(self):
        request, provider = self.request, self.provider
        if re.match(r"auto$|claude|gpt|llama", request.model):
            raise Refusal(f"models/{request.model} is not found for API version v1beta.", 404)
        if request.stream and request.query.get("alt") != "sse":
            raise Refusal("This simulation streams only with alt=sse.")
        config = read_prompt(self, self.body)
        request.max_tokens, self.choices = config.get("maxOutputTokens"), config.get("candidateCount") or 1
        most, context = provider.max_output or MAX_OUTPUT, provider.context or CONTEXT
        if request.max_tokens is not None and not 1 <= request.max_tokens <= most:
            raise Refusal(
                f"Unable to submit request because it has a maxOutputTokens value of {request.max_tokens} "
                f"but the supported range is from 1 (inclusive) to {most + 1} (exclusive)."
            )
        if self.prompt_tokens > context:
            limit = f"the maximum number of tokens allowed ({context})"
            raise Refusal(f"The input token count ({self.prompt_tokens}) exceeds {limit}.")

    def usage(self):
        tokens = self.tokens
        counts = {
            "promptTokenCount": tokens.prompt,
            "cachedContentTokenCount": tokens.cache_read,
            "candidatesTokenCount": tokens.output - tokens.reasoning,
            "thoughtsTokenCount": tokens.reasoning,
            "totalTokenCount": tokens.prompt + tokens.output,
        }
        tier = {"serviceTier": self.reply.service_tier} if self.reply.service_tier else {}
        return {name: count for name, count in counts.items() if count} | tier

    def _thoughts(self):
        return [{"text": self.thinking, "thought": True}] if self.thinking else []

    def _calls(self):
        parts = []
        for index, (name, arguments) in enumerate(self.tool_calls):
            value = {"input": arguments} if isinstance(arguments, str) else arguments
            parts.append({"functionCall": {"name": name, "args": value, "id": f"{self.id[:8]}{index}"}})
        if parts:
            parts[0]["thoughtSignature"] = sign(self.id.encode())
        return parts

    def _response(self, parts, **fields):
        content = {"parts": parts, "role": "model"}
        candidates = [{"content": content, **fields, "index": index} for index in range(self.choices)]
        return {"candidates": candidates, "modelVersion": self.model, "responseId": self.id}

    def _final(self, parts):
        if self.thinking is not None and not self.tool_calls:
            parts[-1]["thoughtSignature"] = sign(self.id.encode())
        response = self._response(parts, finishReason="MAX_TOKENS" if self.cut else "STOP")
        return self.with_usage(response, "usageMetadata")

    def whole(self):
        text = [{"text": self.text}] if self.text or not self.tool_calls else []
        return self._final(self._thoughts() + text + self._calls())

    def events(self):
        so_far = {"promptTokenCount": self.tokens.prompt, "totalTokenCount": self.tokens.prompt}
        usage = {} if self.reply.omit_usage else {"usageMetadata": so_far}
        texts = [[{"text": piece}] for piece in self.pieces]
        for parts in filter(None, [self._thoughts(), *texts, self._calls()]):
            yield Chunk(_event(self._response(parts) | usage))
        yield _event(self._final([{"text": ""}]))

    def error_event(self):
        return _event(self.provider.error_body(Failure.overloaded()))


class Embeddings(Exchange):
    generates = False

    def __init__(self, provider, request, model):
        super().__init__(provider, request)
        request.model = model

    def read(self):
        items = [camel(item) for item in self.body.get("requests", [self.body])]
        self.inputs = [
            (text_of(item["content"]["parts"]), item.get("outputDimensionality")) for item in items
        ]
        self.request.text = "\n".join(text for text, _ in self.inputs)
        self.prompt_tokens = sum(self.count(text) for text, _ in self.inputs)

    def usage(self):
        return {"promptTokenCount": self.tokens.prompt}

    def whole(self):
        vectors = [{"values": embedding(text, size)} for text, size in self.inputs]
        data = {"embeddings": vectors} if "requests" in self.body else {"embedding": vectors[0]}
        return self.with_usage(data, "usageMetadata")


def _event(data):
    return b"data: " + encode(data) + b"\r\n\r\n"
