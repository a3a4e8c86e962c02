"""The Responses format."""

import hmac
import itertools
import time

from .exchange import Chunk, Exchange, encode, event, split, text_of
from .script import Refusal

FIELDS = {
    *("access_programs", "background", "background_options", "client_metadata", "context_management"),
    *("conversation", "image", "include", "input", "instructions", "max_output_tokens", "max_tool_calls"),
    *("metadata", "model", "moderation", "parallel_tool_calls", "previous_response_id", "prompt", "store"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "reasoning", "safety_identifier"),
    *("service_tier", "storage_routing", "stream", "stream_options", "temperature", "text", "tool_choice"),
    *("tools", "top_logprobs", "top_p", "truncation", "user"),
}
ID_PREFIXES = {"message": "msg", "function_call": "fc", "custom_tool_call": "ctc", "reasoning": "rs"}
INPUT_PARTS = {"input_text", "input_image", "input_file", "input_audio"}


class Responses(Exchange):
    def read(self):
        body, request, provider = self.body, self.request, self.provider
        provider.check_fields(self, FIELDS, "input")
        given = body["input"]
        given = [{"role": "user", "content": given}] if isinstance(given, str) else given
        self.items, self.tools = self._history() + given, {}
        self._read_tools(body.get("tools") or ())
        self._read_items()
        request.tool_names = list(self.tools)
        output = (body.get("text") or {}).get("format") or {}
        if output.get("type") in ("json_schema", "json_object"):
            request.schema = output.get("schema", {})
        self.count_prompt(self.items, body.get("instructions"), body.get("tools"))
        provider.check_limits(self, "max_output_tokens", 16)

    def _history(self):
        previous = self.body.get("previous_response_id")
        if previous and previous not in self.provider.stored:
            raise Refusal(
                f"Previous response with id '{previous}' not found.",
                param="previous_response_id",
                code="previous_response_not_found",
            )
        return self.provider.stored.get(previous, [])

    def _read_tools(self, tools, namespace=None):
        for index, tool in enumerate(tools):
            if tool["type"] == "namespace":
                self._read_tools(tool["tools"], tool["name"])
            elif tool["type"] in ("function", "custom"):
                if "name" not in tool:
                    raise Refusal(f"Missing required parameter: 'tools[{index}].name'.")
                self.provider.check_name(f"tools[{index}].name", tool["name"], 128)
                self.tools[tool["name"]] = (tool["type"], namespace)

    def _read_items(self):
        texts, called, answered = [self.body.get("instructions")], set(), set()
        for index, item in enumerate(self.items):
            where, kind = f"input[{index}]", item.get("type", "message")
            if item.get("id") and kind in ID_PREFIXES:
                self.provider.check_name(f"{where}.id", item["id"], 64)
                if not item["id"].startswith(prefix := ID_PREFIXES[kind]):
                    raise Refusal(f"Invalid '{where}.id': Expected an ID that begins with '{prefix}'.")
            if kind == "message":
                self._check_message(where, item)
                texts.append(text_of(item["content"]))
            elif kind == "additional_tools":
                self._read_tools(item["tools"])
            elif kind == "reasoning":
                self._check_reasoning(item)
            elif kind in ("function_call", "custom_tool_call"):
                self.provider.check_name(f"{where}.call_id", item["call_id"], 64)
                called.add(item["call_id"])
            elif kind in ("function_call_output", "custom_tool_call_output"):
                if item["call_id"] not in called:
                    raise Refusal(
                        f"No tool call found for function call output with call_id {item['call_id']}."
                    )
                answered.add(item["call_id"])
                self.request.tool_results.append(text_of(item["output"]))
        if unanswered := called - answered:
            raise Refusal(f"No tool output found for function call {min(unanswered)}.", param="input")
        self.request.text = "\n".join(filter(None, texts))

    def _check_message(self, where, item):
        if item["role"] not in ("user", "assistant", "system", "developer"):
            raise Refusal(f"Invalid value: '{item['role']}'.", param=f"{where}.role")
        allowed = {"output_text", "refusal"} if item["role"] == "assistant" else INPUT_PARTS
        for part in () if isinstance(item["content"], str) else item["content"]:
            if part["type"] not in allowed:
                raise Refusal(f"Invalid value: '{part['type']}'.", param=f"{where}.content")

    def _seal(self, nonce):
        return f"gAAAAA{nonce}{hmac.digest(str(self.provider.key).encode(), nonce.encode(), 'sha256').hex()}"

    def _check_reasoning(self, item):
        if sealed := item.get("encrypted_content"):
            if sealed != self._seal(sealed[6:-64]):
                raise Refusal(
                    "The encrypted content could not be verified.", code="invalid_encrypted_content"
                )
        elif f"resp_{item.get('id', '').removeprefix('rs_')}" not in self.provider.stored:
            raise Refusal(f"Item with id '{item.get('id')}' not found.", 404, param="input")

    def usage(self):
        tokens = self.tokens
        details = {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.written}
        if tokens.written:
            lifetimes = {"ttl_30m_tokens": tokens.cache_write, "ttl_12h_tokens": tokens.cache_write_long}
            details["cache_write_tokens_details"] = lifetimes
        return {
            "input_tokens": tokens.prompt,
            "input_tokens_details": details,
            "output_tokens": tokens.output,
            "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
            "total_tokens": tokens.prompt + tokens.output,
        }

    def _output(self):
        if self.thinking is not None:
            summary = [{"type": "summary_text", "text": self.thinking}]
            item = {"type": "reasoning", "id": f"rs_{self.id}", "summary": summary}
            yield item | {"encrypted_content": self._seal(self.id)}
        if self.text:
            content = [{"type": "output_text", "text": self.text, "annotations": [], "logprobs": []}]
            item = {"type": "message", "id": f"msg_{self.id}", "role": "assistant", "content": content}
            yield item | {"status": "incomplete" if self.cut else "completed"}
        for index, (name, arguments) in enumerate(self.tool_calls):
            kind, namespace = self.tools.get(
                name, ("custom" if isinstance(arguments, str) else "function", None)
            )
            item = {"call_id": f"call_{self.id}{index}", "name": name, "status": "completed"}
            item |= {"namespace": namespace} if namespace else {}
            if kind == "custom":
                text = arguments if isinstance(arguments, str) else next(iter(arguments.values()))
                yield item | {"type": "custom_tool_call", "id": f"ctc_{self.id}{index}", "input": text}
            else:
                text = encode(arguments).decode()
                yield item | {"type": "function_call", "id": f"fc_{self.id}{index}", "arguments": text}

    def _response(self, **fields):
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": int(time.time()),
            "model": self.model,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "parallel_tool_calls": self.body.get("parallel_tool_calls", True),
            "previous_response_id": self.body.get("previous_response_id"),
            "service_tier": "auto",
            "tool_choice": self.body.get("tool_choice", "auto"),
            "tools": self.body.get("tools") or [],
            "usage": None,
        } | fields

    def whole(self):
        output, tier = list(self._output()), self.reply.service_tier or "default"
        response = self._response(status="completed", output=output, service_tier=tier)
        if self.cut:
            response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        if self.body.get("store") is not False:
            self.provider.stored[response["id"]] = self.items + output
        return self.with_usage(response)

    def _event(self, kind, **fields):
        data = {"type": f"response.{kind}", "sequence_number": next(self._sequence), **fields}
        return event(data, named=True)

    def events(self):
        self._sequence, response = itertools.count(), self.whole()
        yield self._event("created", response=self._response())
        yield self._event("in_progress", response=self._response())
        for index, item in enumerate(response["output"]):
            blank = {"content": [], "summary": [], "arguments": "", "input": "", "status": "in_progress"}
            opening = {name: blank.get(name, value) for name, value in item.items()}
            yield self._event("output_item.added", output_index=index, item=opening)
            yield from self._item_events(item, {"item_id": item["id"], "output_index": index})
            yield self._event("output_item.done", output_index=index, item=item)
        yield self._event(response["status"], response=response)

    def _item_events(self, item, place):
        part = None
        if item["type"] == "message":
            part, wrapper, kind, field = item["content"][0], "content_part", "output_text", "text"
            place |= {"content_index": 0}
        elif item["type"] == "reasoning":
            part, wrapper, kind = item["summary"][0], "reasoning_summary_part", "reasoning_summary_text"
            field = "text"
            place |= {"summary_index": 0}
        else:
            field = "arguments" if "arguments" in item else "input"
            kind = f"{item['type']}_{field}"
        text, is_message = (part or item)[field], item["type"] == "message"
        extra = {"logprobs": []} if is_message else {}
        if part:
            yield self._event(f"{wrapper}.added", **place, part=part | {"text": ""})
        for piece in self.pieces if is_message else split(text, 2):
            yield Chunk(self._event(f"{kind}.delta", **place, delta=piece, **extra))
        yield self._event(f"{kind}.done", **place, **{field: text}, **extra)
        if part:
            yield self._event(f"{wrapper}.done", **place, part=part)

    def error_event(self):
        error = {"code": "server_error", "message": "The server had an error processing your request."}
        return self._event("failed", response=self._response(status="failed", error=error))
