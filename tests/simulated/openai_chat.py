"""The Chat Completions format."""

import re
import time

from .exchange import Chunk, Exchange, encode, event, split, text_of
from .script import Failure, Refusal

FIELDS = {
    *("messages", "model", "audio", "frequency_penalty", "function_call", "functions", "logit_bias", "n"),
    *("logprobs", "max_completion_tokens", "max_tokens", "metadata", "modalities", "moderation", "seed"),
    *("parallel_tool_calls", "prediction", "presence_penalty", "prompt_cache_key", "prompt_cache_options"),
    *("prompt_cache_retention", "reasoning_effort", "response_format", "safety_identifier", "service_tier"),
    *("stop", "store", "stream", "stream_options", "temperature", "tool_choice", "tools", "top_logprobs"),
    *("top_p", "user", "verbosity", "web_search_options"),
}
ROLES = {"system", "developer", "user", "assistant", "tool", "function"}
PARTS = {"text", "image_url", "input_audio", "refusal", "file"}


class Chat(Exchange):
    def read(self):
        body, request, provider = self.body, self.request, self.provider
        provider.check_fields(self, FIELDS, "messages")
        if body.get("stream_options") and not request.stream:
            raise Refusal("The 'stream_options' parameter is only allowed when 'stream' is enabled.")
        old_cap = body.get("max_tokens") is not None
        if old_cap and not provider.compatible and re.match(r"gpt-[5-9]|o\d", request.model):
            raise Refusal(
                "Unsupported parameter: 'max_tokens' is not supported with this model. "
                "Use 'max_completion_tokens' instead.",
                param="max_tokens",
                code="unsupported_parameter",
            )
        for index, tool in enumerate(body.get("tools") or ()):
            name = tool[tool["type"]]["name"]
            provider.check_name(f"tools[{index}].function.name", name, 128)
            request.tool_names.append(name)
        if request.tool_names and not provider.compatible and self._reasons():
            raise Refusal(
                f"Function tools with reasoning_effort are not supported for {request.model} in "
                "/v1/chat/completions. Please use /v1/responses instead.",
                param="reasoning_effort",
            )
        self._read_messages()
        output = body.get("response_format") or {}
        if output.get("type") in ("json_schema", "json_object"):
            request.schema = output.get("json_schema", {}).get("schema", {})
        self.choices = body.get("n") or 1
        self.count_prompt(body["messages"], body.get("tools"))
        # DeepSeek knows only the older name, and ignores the newer one.
        old_cap = old_cap or provider.compatible == "deepseek"
        provider.check_limits(self, "max_tokens" if old_cap else "max_completion_tokens", 1)

    def _reasons(self):
        """Of the models to which Chat then refuses tools. The newer ones reason unless told not to."""
        model, effort = self.request.model, self.body.get("reasoning_effort")
        if effort is None:
            return bool(re.match(r"gpt-(5\.[6-9]|[6-9])", model))
        return effort != "none" and bool(re.match(r"gpt-(5\.[4-9]|[6-9])", model))

    def _read_messages(self):
        awaited, texts = set(), []
        for index, message in enumerate(self.body["messages"]):
            role, content = message["role"], message.get("content")
            if role not in ROLES:
                raise Refusal(f"Invalid value: '{role}'.", param=f"messages[{index}].role")
            if content is None and role != "assistant":
                raise Refusal("Invalid value for 'content': expected a string, got null.")
            for part in content if isinstance(content, list) else ():
                if part["type"] not in PARTS:
                    raise Refusal(f"Invalid value: '{part['type']}'.", param=f"messages[{index}].content")
            if role == "tool":
                if message["tool_call_id"] not in awaited:
                    raise Refusal(
                        "Invalid parameter: messages with role 'tool' must be a response to a preceding "
                        "message with 'tool_calls'."
                    )
                awaited.remove(message["tool_call_id"])
                self.request.tool_results.append(text_of(content))
                continue
            _require_none(awaited)
            texts.append(text_of(content))
            for position, call in enumerate(message.get("tool_calls") or ()):
                self.provider.check_name(f"messages[{index}].tool_calls[{position}].id", call["id"], 40)
                if "function" in call and not isinstance(call["function"]["arguments"], str):
                    raise Refusal(f"Invalid type for 'messages[{index}].tool_calls': arguments is a string.")
                awaited.add(call["id"])
        _require_none(awaited)
        self.request.text = "\n".join(filter(None, texts))

    def usage(self):
        tokens, kind = self.tokens, self.provider.compatible
        usage = {
            "prompt_tokens": tokens.prompt,
            "completion_tokens": tokens.output,
            "total_tokens": tokens.prompt + tokens.output,
            "prompt_tokens_details": {
                "cached_tokens": tokens.cache_read,
                "cache_write_tokens": tokens.written,
            },
            "completion_tokens_details": {"reasoning_tokens": tokens.reasoning},
        }
        if kind == "deepseek":
            usage["prompt_tokens_details"] = {"cached_tokens": tokens.cache_read}
            usage["prompt_cache_hit_tokens"] = tokens.cache_read
            usage["prompt_cache_miss_tokens"] = tokens.prompt - tokens.cache_read
        elif kind == "openrouter":  # charges $1 a million tokens, unless the reply's `usage` says otherwise
            usage |= {"cost": usage["total_tokens"] / 1e6, "is_byok": False}
            usage["cost_details"] = {"upstream_inference_cost": None}
        elif kind == "vllm":
            del usage["completion_tokens_details"]
            usage["prompt_tokens_details"] = (
                {"cached_tokens": tokens.cache_read} if tokens.cache_read else None
            )
        return usage

    def _envelope(self, kind, choices):
        data = {"id": f"chatcmpl-{self.id}", "object": kind, "created": int(time.time()), "model": self.model}
        if not self.provider.compatible:
            data["service_tier"] = self.reply.service_tier or "default"
        return data | {"choices": choices}

    def _thought(self):
        """OpenAI's own Chat replies never show reasoning."""
        if not (self.thinking and self.provider.compatible):
            return {}
        return {
            "reasoning" if self.provider.compatible == "openrouter" else "reasoning_content": self.thinking
        }

    def _calls(self):
        for index, (name, arguments) in enumerate(self.tool_calls):
            value = {"input": arguments} if isinstance(arguments, str) else arguments
            function = {"name": name, "arguments": encode(value).decode()}
            yield {"id": f"call_{self.id}{index}", "type": "function", "function": function}

    def _finish_reason(self):
        return "length" if self.cut else "tool_calls" if self.tool_calls else "stop"

    def whole(self):
        message = {"role": "assistant", "content": self.text, "refusal": None, **self._thought()}
        if self.tool_calls:
            message |= {"content": self.text or None, "tool_calls": list(self._calls())}
        choice = {"message": message, "logprobs": None, "finish_reason": self._finish_reason()}
        choices = [{"index": index, **choice} for index in range(self.choices)]
        return self.with_usage(self._envelope("chat.completion", choices))

    def events(self):
        asked = (self.body.get("stream_options") or {}).get("include_usage")

        def delta(fields, finish_reason=None):
            choices = (
                {"index": i, "delta": fields, "finish_reason": finish_reason} for i in range(self.choices)
            )
            extra = {"usage": None} if asked else {}
            return b"".join(event(self._envelope("chat.completion.chunk", [one]) | extra) for one in choices)

        if self.provider.compatible == "openrouter":
            yield b": OPENROUTER PROCESSING\n\n"
        yield delta({"role": "assistant", "content": ""})
        if thought := self._thought():
            yield Chunk(delta(thought))
        for piece in self.pieces:
            yield Chunk(delta({"content": piece}))
        for index, call in enumerate(self._calls()):
            opening = call | {"index": index, "function": call["function"] | {"arguments": ""}}
            yield Chunk(delta({"tool_calls": [opening]}))
            for piece in split(call["function"]["arguments"], 2):
                yield Chunk(delta({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}))
        yield delta({}, self._finish_reason())
        if asked and not self.reply.omit_usage:
            yield event(self.with_usage(self._envelope("chat.completion.chunk", [])))
        yield b"data: [DONE]\n\n"

    def error_event(self):
        return event(self.provider.error_body(Failure.server_error()))


def _require_none(awaited):
    if awaited:
        raise Refusal(
            "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
            f"'tool_call_id'. These did not have response messages: {', '.join(sorted(awaited))}"
        )
