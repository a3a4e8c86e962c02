"""What Anthropic checks in a Messages request."""

import base64
import hashlib
import hmac
import itertools
import json
import re
from typing import NamedTuple

from .exchange import MESSAGE_TOKENS, text_of
from .prompt_cache import LIFETIMES, Prefix
from .script import Refusal

FIELDS = {
    *("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config", "cache_control"),
}
GENERATION_FIELDS = {
    *("max_tokens", "stream", "temperature", "top_p", "top_k", "stop_sequences", "metadata", "container"),
    *("diagnostics", "inference_geo", "service_tier", "speed"),
}
BETA_FIELDS = {
    *("billing_policy", "compaction", "context_management", "fallback_credit_token", "fallbacks", "thread"),
    *("mcp_servers", "output_format", "resumption", "safeguards", "server_timeout_minutes", "speed"),
}
BLOCK_FIELDS = {
    "text": {"text", "citations"},
    "thinking": {"thinking", "signature"},
    "tool_use": {"id", "name", "input", "caller", "toolset_name"},
    "tool_result": {"tool_use_id", "content", "is_error", "toolset_name"},
}
FOREIGN_BLOCKS = {"image_url", "input_text", "output_text", "input_image", "function_call", "reasoning"}
NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
EXTRA = "{}: Extra inputs are not permitted"


class Facts(NamedTuple):
    recent: bool
    context: int
    max_output: int
    cache_minimum: int


def model_facts(model):
    if re.match(r"claude-(3|\w+-4)", model):
        return Facts(False, 200_000, 64_000, 4096 if "haiku" in model else 1024)
    return Facts(True, 1_000_000, 128_000, 512)


def sign(prefix, thinking):
    digest = hmac.digest(b"anthropic", prefix + thinking.encode(), "sha512")
    return base64.b64encode(digest).decode()


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def essence(block):
    """A block without what may differ between two spellings of the same prompt."""
    kept = {name: value for name, value in block.items() if name not in ("cache_control", "caller") and value}
    if "content" in kept:
        kept["content"] = [essence(inner) for inner in blocks_of(kept["content"])]
    return kept


class Prompt:
    """A checked request, as the prefixes that signatures and the cache are keyed on."""

    def __init__(self, exchange, *, counting):
        self.exchange, self.body, self.request = exchange, exchange.body, exchange.request
        self.prefixes, self._digest, self.tokens = [], b"", 0
        self._check_fields(counting)
        self._read_tools()
        self._read_messages()
        self._check_pairs()
        self._check_marks()
        if not counting:
            self._check_settings()

    def _check_fields(self, counting):
        body, allowed = self.body, FIELDS if counting else FIELDS | GENERATION_FIELDS
        beta = BETA_FIELDS if self.request.headers.get("anthropic-beta") else set()
        self.exchange.allow_only(allowed | beta, body, EXTRA)
        for name in ("model", "messages") if counting else ("model", "messages", "max_tokens"):
            if body.get(name) is None:
                raise Refusal(f"{name}: Field required")
        self.request.model = body["model"]
        if re.match(r"auto$|gpt|gemini|llama|.*/", body["model"]):
            raise Refusal(f"model: {body['model']}", 404)
        if not body["messages"]:
            raise Refusal("messages: at least one message is required")
        self.exchange.allow_only({"user_id"}, body.get("metadata") or {}, f"metadata.{EXTRA}")

    def _check_settings(self):
        body, request, provider = self.body, self.request, self.exchange.provider
        facts, cap = model_facts(request.model), body["max_tokens"]
        request.stream, request.max_tokens = bool(body.get("stream")), cap
        output = (body.get("output_config") or {}).get("format") or body.get("output_format") or {}
        request.schema = output.get("schema")
        if type(cap) is not int or cap < 0:
            raise Refusal("max_tokens: Input should be a valid non-negative integer")
        if cap > (most := provider.max_output or facts.max_output):
            limit = f"the maximum allowed number of output tokens for {request.model}"
            raise Refusal(f"max_tokens: {cap} > {most}, which is {limit}")
        budget = (body.get("thinking") or {}).get("budget_tokens")
        if budget is not None and budget < 1024:
            raise Refusal("thinking.enabled.budget_tokens: Input should be greater than or equal to 1024")
        if budget is not None and budget >= cap:
            raise Refusal("`max_tokens` must be greater than `thinking.budget_tokens`.")
        if facts.recent:
            self._check_recent_model()
        if self.tokens > (context := provider.context or facts.context):
            raise Refusal(f"prompt is too long: {self.tokens} tokens > {context} maximum")

    def _check_recent_model(self):
        body = self.body
        if body.get("temperature") not in (None, 1):
            raise Refusal("`temperature` is deprecated for this model.")
        if body.get("top_k") is not None or (body.get("top_p") or 1) < 0.99:
            raise Refusal("`top_p` and `top_k` are deprecated for this model.")
        if body["messages"][-1]["role"] == "assistant":
            raise Refusal("This model does not support assistant message prefill.")
        if (body.get("tool_choice") or {}).get("type") in ("any", "tool") and "-5-6" in body["model"]:
            raise Refusal('tool_choice: type "tool" and "any" are not supported for this model.')

    def _add(self, role, block, overhead=0):
        spelled = json.dumps([role, essence(block)], sort_keys=True).encode()
        self._digest = hashlib.sha256(self._digest + spelled).digest()
        self.tokens += self.exchange.count(block) + overhead
        inner = block.get("content") if isinstance(block.get("content"), list) else []
        mark = next(filter(None, (part.get("cache_control") for part in [block, *inner])), None)
        self.prefixes.append(Prefix(self._digest, self.tokens, mark and mark.get("ttl", "5m")))

    def _read_tools(self):
        for index, tool in enumerate(self.body.get("tools") or ()):
            if tool.get("type") in ("function", "namespace"):
                raise Refusal(f"tools.{index}: Input tag '{tool['type']}' does not match any expected tag")
            if tool.get("type") in (None, "custom"):
                if not NAME.fullmatch(tool["name"]):
                    raise Refusal(
                        f"tools.{index}.custom.name: String should match pattern '^{NAME.pattern}$'"
                    )
                if tool.get("input_schema", {}).get("type") != "object":
                    raise Refusal(f"tools.{index}.custom.input_schema.type: Input should be 'object'")
            if tool.get("name") in self.request.tool_names:
                raise Refusal("tools: Tool names must be unique.")
            self.request.tool_names.append(tool.get("name") or tool["type"])
            self._add("tool", tool)

    def _read_messages(self):
        texts = []
        for index, block in enumerate(blocks_of(self.body.get("system") or [])):
            self._check_block(f"system.{index}", block)
            # Claude Code's attribution line changes between requests, and is no part of the prompt.
            if not block["text"].startswith("x-anthropic-billing-header"):
                texts.append(block["text"])
                self._add("system", block)
        for index, message in enumerate(self.body["messages"]):
            where, role = f"messages.{index}", message["role"]
            if role not in ("user", "assistant", "system") or (role == "system" and index == 0):
                raise Refusal(f'{where}: Unexpected role "{role}". Allowed roles are "user" or "assistant"')
            if role != "system":
                self.exchange.allow_only({"role", "content"}, message, f"{where}.{EXTRA}")
                if not message["content"]:
                    raise Refusal(f"{where}: all messages must have non-empty content")
            for position, block in enumerate(blocks_of(message.get("content") or [])):
                self._check_block(f"{where}.content.{position}", block)
                self._add(role, block, 0 if position else MESSAGE_TOKENS)
                if block["type"] == "tool_result":
                    self.request.tool_results.append(text_of(block.get("content")))
            texts.append(text_of(message.get("content")))
        self.request.text = "\n".join(filter(None, texts))

    def _check_block(self, where, block):
        kind = block["type"]
        if kind in FOREIGN_BLOCKS:
            raise Refusal(f"{where}: Input tag '{kind}' does not match any expected tag")
        if kind in BLOCK_FIELDS:
            allowed = BLOCK_FIELDS[kind] | {"type"} | (set() if kind == "thinking" else {"cache_control"})
            self.exchange.allow_only(allowed, block, f"{where}.{kind}.{EXTRA}")
        if kind == "text" and not block["text"]:
            raise Refusal(f"{where}: text content blocks must be non-empty")
        if kind == "thinking" and block.get("signature") != sign(self._digest, block["thinking"]):
            raise Refusal(f"{where}: Invalid `signature` in `thinking` block")
        if kind == "redacted_thinking":
            raise Refusal(f"{where}: Invalid `data` in `redacted_thinking` block")
        if kind == "tool_use" and not re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]):
            raise Refusal(f"{where}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
        if kind == "tool_use" and not isinstance(block["input"], dict):
            raise Refusal(f"{where}.tool_use.input: Input should be a valid dictionary")

    def _check_pairs(self):
        awaited, seen = set(), set()
        turns = itertools.groupby(self.body["messages"], lambda message: message["role"])
        for role, messages in turns:
            for block in (b for message in messages for b in blocks_of(message.get("content") or [])):
                if block["type"] == "tool_result":
                    if (answered := block["tool_use_id"]) not in awaited:
                        raise Refusal(f"unexpected `tool_use_id` found in `tool_result` blocks: {answered}")
                    awaited.remove(answered)
                elif role != "assistant":
                    _require_none(awaited)
                elif block["type"] == "tool_use":
                    if block["id"] in seen:
                        raise Refusal("messages: `tool_use` ids must be unique")
                    awaited.add(block["id"])
                    seen.add(block["id"])
            if role != "assistant":
                _require_none(awaited)
        _require_none(awaited)

    def _check_marks(self):
        if (mark := self.body.get("cache_control")) and not self.prefixes[-1].ttl:
            self.prefixes[-1] = self.prefixes[-1]._replace(ttl=mark.get("ttl", "5m"))
        marks = [prefix.ttl for prefix in self.prefixes if prefix.ttl]
        if len(marks) > 4:
            raise Refusal(f"A maximum of 4 blocks with cache_control may be provided. Found {len(marks)}.")
        if set(marks) - LIFETIMES.keys():
            raise Refusal("cache_control.ttl: Input should be '5m' or '1h'")
        if marks != sorted(marks):
            raise Refusal("a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block")


def _require_none(awaited):
    if awaited:
        ids = ", ".join(sorted(awaited))
        raise Refusal(f"`tool_use` ids were found without `tool_result` blocks immediately after: {ids}")
