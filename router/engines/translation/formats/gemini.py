"""Google's generateContent."""

from collections.abc import Iterator
from typing import Any

from litellm.google_genai.adapters.transformation import GoogleGenAIAdapter
from litellm.litellm_core_utils.json_validation_rule import normalize_json_schema_types
from pydantic.alias_generators import to_camel

from router.engines.translation.formats.base import ClientFormat
from router.engines.translation.shapes import (
    Json,
    Slot,
    Uncarried,
    compact,
    plain_base64,
    signed_id,
    split_id,
    text_part,
)

_ADAPTER = GoogleGenAIAdapter()
_CARRIED = frozenset(("text", "inlineData", "fileData", "functionCall", "functionResponse"))
_REMARKS = frozenset(("thought", "thoughtSignature", "mediaResolution", "partMetadata"))
_RECORDS = frozenset(("executableCode", "codeExecutionResult", "toolCall", "toolResponse"))
_SETTINGS = {
    "candidateCount": "n",
    "seed": "seed",
    "presencePenalty": "presence_penalty",
    "frequencyPenalty": "frequency_penalty",
}


class Gemini(ClientFormat):
    id_prefix = ""

    def to_chat(self) -> Json:
        body = _camel(self.body)
        config, tools = (
            _camel(body.get("generationConfig", {})),
            list(map(_camel, _listed(body.get("tools")))),
        )
        if {kind.upper() for kind in config.get("responseModalities", ())} - {"TEXT"}:
            raise Uncarried("a request for images or audio in the answer")
        for name in {name for tool in tools for name in tool} - {"functionDeclarations", "googleSearch"}:
            raise Uncarried(f"Google's `{name}` tool")
        calling = _camel(_camel(body.get("toolConfig", {})).get("functionCallingConfig", {}))
        contents = list(_contents(body["contents"]))
        chat: Json = _ADAPTER.translate_generate_content_to_completion(
            self.model,
            contents,
            {name: value for name, value in config.items() if not name.startswith("response")},
            tools=[{"functionDeclarations": list(_functions(tools, calling.get("allowedFunctionNames")))}],
            toolConfig={"functionCallingConfig": {"mode": calling["mode"].upper()}}
            if "mode" in calling
            else None,
        )
        _pair_calls(chat["messages"], contents)
        # litellm keeps the first part alone.
        if system := [text_part(p["text"]) for p in _parts(body.get("systemInstruction", {}), {"text"})]:
            chat["messages"].insert(0, {"role": "system", "content": system})
        if any("googleSearch" in tool for tool in tools):
            chat["web_search_options"] = {}
        thinking = _camel(config.get("thinkingConfig", {}))
        self._shows_thoughts = thinking.get("includeThoughts")
        settings = {ours: config[theirs] for theirs, ours in _SETTINGS.items() if theirs in config}
        return chat | settings | _thinking(thinking) | {"response_format": _response_format(config)}

    def whole(self, choices: list[Json], usage: Json) -> Json:
        candidates = []
        for choice in choices:
            message = choice["message"]
            message["content"] = message.get("content") or message.get("refusal")
            reply = _ADAPTER.translate_completion_to_generate_content(self.as_response([choice]))
            candidate = reply["candidates"][0] | {"index": choice["index"]}
            parts = candidate["content"]["parts"]
            calls = [part for part in parts if "functionCall" in part]
            for part, call in zip(calls, message.get("tool_calls", ()), strict=True):
                part["functionCall"]["id"], signature = split_id(self.call_ids[call["id"]])
                part.update({"thoughtSignature": signature} if signature else {})
                # litellm gives a call that the cap cut short no arguments, and the client would run it.
                if choice["finish_reason"] == "length" and not part["functionCall"]["args"]:
                    parts.remove(part)
            parts[:0] = self._thoughts(message)
            candidates.append(candidate)
        return self._envelope(candidates) | {"usageMetadata": _usage(usage)}

    def begin(self, usage: Json) -> list[Json]:
        self._calls: dict[int, Json] = {}
        return []

    def add(self, choice: Json) -> list[Json]:
        """Calls wait for the end, since this format sends each one whole."""
        delta = choice["delta"]
        for call in delta.get("tool_calls", ()):
            known = self._calls.setdefault(call["index"], call)
            if known is not call:
                known["function"]["arguments"] += call["function"]["arguments"]
        parts = self._thoughts(delta)
        if text := delta.get("content") or delta.get("refusal"):
            parts.append({"text": text})
        return [self._envelope([{"content": {"role": "model", "parts": parts}, "index": 0}])] if parts else []

    def end(self, reason: str, usage: Json) -> list[Json]:
        message = {"tool_calls": list(self._calls.values())}
        return [self.whole([{"index": 0, "message": message, "finish_reason": reason}], usage)]

    def slot(self, event: Json) -> Slot | None:
        first, *others = event["candidates"][0]["content"]["parts"]
        return None if others else (first, "text")

    def _thoughts(self, message: Json) -> list[Json]:
        thought = self._shows_thoughts and message.get("reasoning_content")
        return [{"text": thought, "thought": True}] if thought else []

    def _envelope(self, candidates: list[Json]) -> Json:
        return {"candidates": candidates, "modelVersion": self.model, "responseId": self.id}


def _camel(value: Json) -> Json:
    """Google takes both spellings of a field, and litellm mostly one."""
    return {
        to_camel(name) if "_" in name else name: inner for name, inner in value.items() if inner is not None
    }


def _listed(value: Any) -> list[Json]:
    return [value] if isinstance(value, dict) else value or []


def _parts(content: Json, carried: frozenset[str] | set[str] = _CARRIED) -> Iterator[Json]:
    for part in map(_camel, _listed(content.get("parts"))):
        for name in part.keys() - carried - _REMARKS - _RECORDS:
            raise Uncarried(f"a `{name}` part")
        if "inlineData" in part:
            part["inlineData"]["data"] = plain_base64(part["inlineData"]["data"])
        if inner := part.get("functionResponse", {}).get("parts"):
            part["functionResponse"]["parts"] = list(_parts({"parts": inner}, {"inlineData", "fileData"}))
        if records := part.keys() & _RECORDS:
            yield {"text": compact({name: part[name] for name in sorted(records)})}
        elif part.keys() & carried and not part.get("thought"):
            yield part


def _contents(contents: Any) -> Iterator[Json]:
    for content in _listed(contents):
        parts = list(_parts(content))
        role = "model" if str(content.get("role")).lower() in ("model", "assistant") else "user"
        if any(("functionResponse" if role == "model" else "functionCall") in part for part in parts):
            raise Uncarried(f"a tool's {'result' if role == 'model' else 'call'} in a turn of the {role}")
        # Results must follow their calls at once, and litellm puts them after the turn's text.
        results = [part for part in parts if "functionResponse" in part]
        others = [part for part in parts if "functionResponse" not in part]
        yield from ({"role": role, "parts": group} for group in (results, others) if group)


def _pair_calls(messages: list[Json], contents: list[Json]) -> None:
    """litellm gives all calls to one tool the same id, and leaves their signatures behind."""
    parts = [part for content in contents for part in content["parts"]]
    calls = enumerate(part for part in parts if "functionCall" in part)
    results = (part["functionResponse"] for part in parts if "functionResponse" in part)
    waiting: list[tuple[Json, str]] = []
    for message in messages:
        for call in message.get("tool_calls", ()):
            number, part = next(calls)
            asked, signature = part["functionCall"], part.get("thoughtSignature")
            call_id = asked.get("id") or f"call_{number}"
            call["id"] = signed_id(call_id, signature) if signature else call_id
            call["function"]["arguments"] = compact(asked.get("args") or {})
            waiting.append((asked, call["id"]))
        if message["role"] == "tool":
            result = next(results)
            named = [pair for pair in waiting if pair[0]["name"] == result.get("name")]
            if not named:
                raise Uncarried(f"a result of `{result.get('name')}` that answers no call")
            pair = next((pair for pair in named if pair[0].get("id") == result.get("id")), named[0])
            waiting.remove(pair)
            message["tool_call_id"] = pair[1]
            media = message["content"][1:] if isinstance(message["content"], list) else []
            text = _result_text(result.get("response") or {})
            message["content"] = [text_part(text), *media] if media else text


def _result_text(response: Json) -> str:
    match response:
        case {"output": str(text)} if len(response) == 1:
            return text
    return compact(response)


def _functions(tools: list[Json], allowed: list[str] | None) -> Iterator[Json]:
    for tool in tools:
        for function in map(_camel, _listed(tool.get("functionDeclarations"))):
            if not allowed or function["name"] in allowed:
                yield function | (
                    {"parameters": _schema(function["parameters"])} if "parameters" in function else {}
                )


def _schema(schema: Json) -> Json:
    """Google's own dialect of schema as JSON Schema."""
    schema = _camel(schema)
    schema.pop("propertyOrdering", None)
    for name in schema.keys() & {"minItems", "maxItems", "minLength", "maxLength"}:
        schema[name] = int(schema[name])
    if "properties" in schema:
        schema["properties"] = {name: _schema(inner) for name, inner in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = _schema(schema["items"])
    if "anyOf" in schema:
        schema["anyOf"] = list(map(_schema, schema["anyOf"]))
    nullable = schema.pop("nullable", False)
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = [kind.lower(), "null"] if nullable else kind.lower()
    return schema


def _response_format(config: Json) -> Json | None:
    """litellm drops JSON without a schema, and any schema that is not an object's."""
    if "responseFormat" in config:
        raise Uncarried("`responseFormat`; use `responseJsonSchema`")
    schema = config.get("responseJsonSchema") or _schema(config.get("responseSchema", {}))
    if schema:
        schema = normalize_json_schema_types(schema)
        return {"type": "json_schema", "json_schema": {"name": "response", "schema": schema}}
    return {"type": "json_object"} if config.get("responseMimeType") == "application/json" else None


def _thinking(config: Json) -> Json:
    if level := config.get("thinkingLevel"):
        return {"reasoning_effort": level.lower()}
    budget = int(config.get("thinkingBudget", -1))
    if budget < 0:
        return {}
    return {"thinking": {"type": "enabled", "budget_tokens": budget} if budget else {"type": "disabled"}}


def _usage(usage: Json) -> Json:
    """litellm leaves out the cached and the thinking tokens."""
    thoughts = usage["completion_tokens_details"]["reasoning_tokens"]
    return {
        "promptTokenCount": usage["prompt_tokens"],
        "cachedContentTokenCount": usage["prompt_tokens_details"]["cached_tokens"],
        "candidatesTokenCount": usage["completion_tokens"] - thoughts,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": usage["total_tokens"],
    }
