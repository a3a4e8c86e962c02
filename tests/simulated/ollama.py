"""Ollama's native API, with its silent cut of a prompt that passes the window."""

from dataclasses import dataclass
from datetime import UTC, datetime

from aiohttp import web

from .exchange import ATTACHMENT_TOKENS, Chunk, Exchange, embedding, encode
from .provider import Provider
from .script import Refusal

DEFAULT_WINDOW = 4096
SIZE = 2_000_000_000
DETAILS = {"format": "gguf", "family": "llama", "parameter_size": "3.2B", "quantization_level": "Q4_K_M"}


@dataclass(frozen=True)
class OllamaModel:
    capabilities: tuple[str, ...] = ("completion", "tools")  # also "vision", "thinking", "embedding"
    context: int = 131_072  # the trained length
    remote_host: str | None = None  # set on cloud models


def tagged(name):
    return name if ":" in name else f"{name}:latest"


class Ollama(Provider):
    name = "Ollama"
    stream_type = "application/x-ndjson"

    def __init__(self, models=("llama3.2:3b",), *, key=None, **options):
        """`models` are the pulled ones: names, or a dict from name to OllamaModel."""
        described = models if isinstance(models, dict) else dict.fromkeys(models, OllamaModel())
        self._installed = {tagged(name): model for name, model in described.items()}
        super().__init__(key, **options)

    def reset(self):
        super().reset()
        self.models = dict(self._installed)
        self.loaded = {}  # name -> window
        self.reloads = 0  # times that a loaded model was asked for with another window
        self.truncated = 0  # prompts cut silently

    def routes(self):
        return {
            "POST /api/chat": self.speaks(Chat),
            "POST /api/embed": self.speaks(Embeddings),
            "POST /api/show": self._show,
            "POST /api/pull": self._pull,
            "GET /api/tags": lambda request: {"models": [self._entry(name) for name in self.models]},
            "GET /api/ps": self._running,
            "GET /api/version": lambda request: {"version": "0.24.0"},
            "(?:GET|HEAD) /": lambda request: web.Response(text="Ollama is running"),
        }

    def authenticate(self, request):
        """Ollama asks for no key."""

    def error_body(self, failure):
        return {"error": failure.message}

    def find(self, request):
        request.model = request.body.get("model") or request.body["name"]
        if tagged(request.model) not in self.models:
            raise Refusal(f"model '{request.model}' not found", 404)
        return self.models[tagged(request.model)]

    def trained_length(self, model):
        return self.context or model.context

    def load(self, name, window):
        self.reloads += self.loaded.get(tagged(name), window) != window
        self.loaded[tagged(name)] = window

    def _entry(self, name):
        entry = {"name": name, "model": name, "size": SIZE, "digest": "0" * 64, "details": DETAILS}
        return entry | {"modified_at": "2027-01-01T00:00:00Z"} | _remote(name, self.models[name])

    def _running(self, request):
        return {"models": [self._entry(name) | {"context_length": n} for name, n in self.loaded.items()]}

    def _show(self, request):
        model = self.find(request)
        return {
            "capabilities": model.capabilities,
            "details": DETAILS,
            "template": "{{ .Tools }}{{ .Prompt }}" if "tools" in model.capabilities else "{{ .Prompt }}",
            "model_info": {
                "general.architecture": "llama",
                "llama.context_length": self.trained_length(model),
            },
        } | _remote(request.model, model)

    def _pull(self, request):
        self.models.setdefault(tagged(request.body.get("model") or request.body["name"]), OllamaModel())
        if request.body.get("stream") is False:
            return {"status": "success"}
        layer = {"status": "pulling 000000000000", "digest": f"sha256:{'0' * 64}", "total": SIZE}
        progress = [layer | {"completed": done} for done in (SIZE // 2, SIZE)]
        steps = [{"status": "pulling manifest"}, layer, *progress, {"status": "success"}]
        return web.Response(body=b"".join(map(_line, steps)), content_type=self.stream_type)


class Chat(Exchange):
    def read(self):
        body, request = self.body, self.request
        model, options = self.provider.find(request), body.get("options") or {}
        messages, tools = body.get("messages") or [], body.get("tools") or []
        for ability, wanted in (("completion", True), ("tools", tools), ("thinking", body.get("think"))):
            if wanted and ability not in model.capabilities:
                raise Refusal(
                    f"{request.model} does not support {'chat' if ability == 'completion' else ability}"
                )
        for message in messages:
            if not isinstance(message.get("content") or "", str):
                raise Refusal(
                    "json: cannot unmarshal array into Go struct field messages.content of type string"
                )
            if any(
                isinstance(call["function"]["arguments"], str) for call in message.get("tool_calls") or ()
            ):
                raise Refusal(
                    "json: cannot unmarshal string into Go struct field tool_calls.function.arguments"
                )
        images = sum(len(message.get("images") or ()) for message in messages)
        if images and "vision" not in model.capabilities:
            raise Refusal("this model is missing data required for image input", 500)
        request.stream = body.get("stream") is not False
        request.max_tokens = cap if (cap := options.get("num_predict") or 0) > 0 else None
        request.text = "\n".join(m["content"] for m in messages if m["role"] != "tool" and m.get("content"))
        request.tool_results = [m.get("content") or "" for m in messages if m["role"] == "tool"]
        request.tool_names = [tool["function"]["name"] for tool in tools]
        request.schema = {} if body.get("format") == "json" else body.get("format") or None
        self.count_prompt([message | {"images": None} for message in messages], tools)
        self.prompt_tokens += images * ATTACHMENT_TOKENS
        self._fit(min(options.get("num_ctx") or DEFAULT_WINDOW, self.provider.trained_length(model)))

    def _fit(self, window):
        request = self.request
        self.provider.load(request.model, window)
        if self.prompt_tokens > window:
            if self.body.get("truncate") is False:
                raise Refusal("the input length exceeds the context length")
            self.provider.truncated += 1
            self.prompt_tokens = window
            request.text = request.text[-int(window * self.provider.bytes_per_token) :]
        if self.body.get("shift") is False:
            request.max_tokens = min(request.max_tokens or window, window - self.prompt_tokens)

    def _message(self, done=False, **fields):
        message = {"role": "assistant", "content": "", **fields}
        return {
            "model": self.model,
            "created_at": datetime.now(UTC).isoformat(),
            "message": message,
            "done": done,
        }

    def _thought(self):
        return {"thinking": self.thinking} if self.thinking else {}

    def _calls(self):
        calls = []
        for index, (name, arguments) in enumerate(self.tool_calls):
            value = {"input": arguments} if isinstance(arguments, str) else arguments
            function = {"index": index, "name": name, "arguments": value}
            calls.append({"id": f"call_{self.id[:7]}{index}", "function": function})
        return {"tool_calls": calls} if calls else {}

    def _final(self, **fields):
        counts = {"prompt_eval_count": self.tokens.prompt, "eval_count": self.tokens.output}
        ending = {"done_reason": "length" if self.cut else "stop", "total_duration": 1_000_000}
        return (
            self._message(True, **fields)
            | ending
            | ({} if self.reply.omit_usage else counts | self.reply.usage)
        )

    def whole(self):
        return self._final(content=self.text, **self._thought(), **self._calls())

    def events(self):
        for fields in filter(None, [self._thought(), *({"content": p} for p in self.pieces), self._calls()]):
            yield Chunk(_line(self._message(**fields)))
        yield _line(self._final())

    def error_event(self):
        return _line({"error": "an error was encountered while running the model"})


class Embeddings(Exchange):
    generates = False

    def read(self):
        if "embedding" not in self.provider.find(self.request).capabilities:
            raise Refusal("this model does not support embeddings", 501)
        given = self.body["input"]
        self.inputs = [given] if isinstance(given, str) else given
        self.request.text = "\n".join(self.inputs)
        self.prompt_tokens = sum(map(self.count, self.inputs))

    def whole(self):
        vectors = [embedding(text, self.body.get("dimensions")) for text in self.inputs]
        counts = {} if self.reply.omit_usage else {"prompt_eval_count": self.tokens.prompt}
        return {"model": self.model, "embeddings": vectors, **counts}


def _remote(name, model):
    return {"remote_host": model.remote_host, "remote_model": name} if model.remote_host else {}


def _line(data):
    return encode(data) + b"\n"
