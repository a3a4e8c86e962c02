"""What Gemini checks in a request. Like any protobuf API, it takes camelCase and snake_case alike."""

import base64
import binascii
import hmac
import itertools
import json
import re

from .exchange import text_of
from .script import Refusal

FIELDS = {
    *("model", "contents", "systemInstruction", "tools", "toolConfig", "generationConfig", "safetySettings"),
    *("cachedContent", "serviceTier", "store"),
}
CONFIG_FIELDS = {
    *("candidateCount", "enableEnhancedCivicAnswers", "frequencyPenalty", "imageConfig", "logprobs", "seed"),
    *(
        "maxOutputTokens",
        "mediaResolution",
        "presencePenalty",
        "responseFormat",
        "responseJsonSchema",
        "topK",
    ),
    *("responseLogprobs", "responseMimeType", "responseModalities", "responseSchema", "speechConfig", "topP"),
    *("stopSequences", "temperature", "thinkingConfig"),
}
PART_FIELDS = {
    *("text", "inlineData", "fileData", "functionCall", "functionResponse", "executableCode", "toolCall"),
    *("codeExecutionResult", "toolResponse", "thought", "thoughtSignature", "mediaResolution"),
    *("videoMetadata", "partMetadata"),
}
FUNCTION_FIELDS = {
    *("name", "description", "parameters", "parametersJsonSchema", "response", "responseJsonSchema"),
    "behavior",
}
SCHEMA_FIELDS = {
    *("anyOf", "default", "description", "enum", "example", "format", "items", "maxItems", "maxLength"),
    *("maxProperties", "maximum", "minItems", "minLength", "minProperties", "minimum", "nullable", "pattern"),
    *("properties", "propertyOrdering", "required", "title", "type"),
}
SKIP_SIGNATURES = (b"skip_thought_signature_validator", b"context_engineering_is_the_way_to_go")


def camel(value):
    return {re.sub("_(.)", lambda match: match[1].upper(), name): inner for name, inner in value.items()}


def known(value, fields, where):
    value = {name: inner for name, inner in camel(value).items() if inner is not None}
    if unknown := value.keys() - fields:
        raise Refusal(
            f"Invalid JSON payload received. Unknown name \"{min(unknown)}\" at '{where}': Cannot find field."
        )
    return value


def listed(value):
    return [value] if isinstance(value, dict) else value or []


def sign(nonce):
    return base64.b64encode(nonce + hmac.digest(b"gemini", nonce, "sha512")).decode()


def is_genuine(signature):
    if signature.encode() in SKIP_SIGNATURES:
        return True
    try:
        raw = base64.b64decode(signature.replace("-", "+").replace("_", "/") + "==")
    except binascii.Error:
        return False
    return raw in SKIP_SIGNATURES or raw == base64.b64decode(sign(raw[:-64]))


def read_prompt(exchange, body):
    """Check a request, describe it in `exchange.request`, and return its generation settings."""
    request, body = exchange.request, known(body, FIELDS, "")
    if not body.get("contents"):
        raise Refusal("* GenerateContentRequest.contents: contents is not specified")
    if body.get("cachedContent"):
        raise Refusal("CachedContent not found (or permission denied)", 403)
    contents = [_content(one, f"contents[{index}]") for index, one in enumerate(listed(body["contents"]))]
    system = listed((body.get("systemInstruction") or {}).get("parts"))
    _check_turns(contents)
    parts = [part for content in contents for part in content["parts"]]
    request.text = text_of(system + [part for part in parts if not part.get("thought")])
    request.tool_results = [_result(part["functionResponse"]) for part in parts if "functionResponse" in part]
    request.tool_names = list(_tool_names(listed(body.get("tools"))))
    config = known(body.get("generationConfig", {}), CONFIG_FIELDS, "generation_config")
    _check_schema(config.get("responseSchema", {}), "generation_config.response_schema")
    if config.get("responseMimeType") == "application/json":
        request.schema = config.get("responseJsonSchema") or config.get("responseSchema") or {}
    exchange.count_prompt(contents, system, body.get("tools"))
    return config


def _content(content, where):
    content = known(content, {"role", "parts"}, where)
    role = content.get("role") or "user"
    if role not in ("user", "model", "function"):
        raise Refusal("Please use a valid role: user, model.")
    if not content.get("parts"):
        raise Refusal(f"* GenerateContentRequest.{where}.parts: contents.parts must not be empty.")
    parts = [known(part, PART_FIELDS, f"{where}.parts") for part in listed(content["parts"])]
    for part in parts:
        if part.get("thoughtSignature") and not is_genuine(part["thoughtSignature"]):
            raise Refusal("Corrupted thought signature.")
    return {"role": role, "parts": parts}


def _check_turns(contents):
    awaited, unsigned = 0, None
    for from_model, group in itertools.groupby(contents, lambda content: content["role"] == "model"):
        parts = [part for content in group for part in content["parts"]]
        results = sum("functionResponse" in part for part in parts)
        if results and not awaited:
            raise Refusal(
                "Please ensure that function response turn comes immediately after a function call turn."
            )
        _require_results(results, awaited)
        calls = [part for part in parts if "functionCall" in part]
        awaited = len(calls)
        if calls and not calls[0].get("thoughtSignature"):
            unsigned = calls[0]["functionCall"]["name"]
        if not from_model and not results:  # only the current turn's calls must be signed
            unsigned = None
    _require_results(0, awaited)
    if unsigned:
        raise Refusal(f"Function call is missing a thought_signature in functionCall parts: `{unsigned}`.")


def _require_results(results, calls):
    if results != calls:
        raise Refusal(
            "Please ensure that the number of function response parts is equal to the number of function "
            "call parts of the function call turn."
        )


def _result(result):
    if not result.get("name"):
        raise Refusal("* GenerateContentRequest.contents.parts.function_response.name: Name cannot be empty.")
    values = list(result["response"].values())
    return values[0] if len(values) == 1 and isinstance(values[0], str) else json.dumps(result["response"])


def _tool_names(tools):
    for tool in tools:
        for index, function in enumerate(camel(tool).get("functionDeclarations") or ()):
            where = f"tools[0].function_declarations[{index}]"
            function = known(function, FUNCTION_FIELDS, where)
            if not re.fullmatch(r"[a-zA-Z_][\w.:-]{0,127}", function["name"]):
                raise Refusal(f"* GenerateContentRequest.{where}.name: Invalid function name.")
            _check_schema(function.get("parameters", {}), f"{where}.parameters")
            yield function["name"]


def _check_schema(schema, where):
    schema = known(schema, SCHEMA_FIELDS, where)
    kind = schema.get("type", "")
    if not isinstance(kind, str):
        raise Refusal(
            f"Invalid JSON payload received. Unknown name \"type\" at '{where}': cannot start list."
        )
    if kind.lower() == "array" and "items" not in schema:
        raise Refusal(f"* GenerateContentRequest.{where}.items: missing field.")
    for name, inner in schema.get("properties", {}).items():
        _check_schema(inner, f"{where}.properties[{name}]")
    for inner in [*schema.get("anyOf", ()), *listed(schema.get("items"))]:
        _check_schema(inner, f"{where}.items")
