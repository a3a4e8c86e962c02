"""OpenAI's Responses, with Codex's nested and free-form tools."""

from collections.abc import Iterator
from typing import Any

from litellm.litellm_core_utils.streaming_chunk_builder_utils import ChunkProcessor, _assembled_message_fields
from litellm.responses.additional_tools import hoist_additional_tools
from litellm.responses.litellm_completion_transformation import compaction_trigger
from litellm.responses.litellm_completion_transformation.client_tool_search import bridge_client_tool_search
from litellm.responses.litellm_completion_transformation.compaction_items import decode_compaction_item
from litellm.responses.litellm_completion_transformation.streaming_iterator import (
    LiteLLMCompletionStreamingIterator,
)
from litellm.responses.litellm_completion_transformation.transformation import (
    LiteLLMCompletionResponsesConfig as Adapter,
)
from litellm.responses.litellm_completion_transformation.transformation import (
    with_unpaired_tool_outputs_as_user_turns,
)
from litellm.types.utils import ModelResponse
from msgspec import json

from router.dialects.fields import SAFE_DEPTH, is_too_deep
from router.engines.translation.formats.base import ClientFormat, Feed
from router.engines.translation.shapes import Json, Slot, Uncarried, compact

_ITEMS = frozenset(
    (
        *("message", "reasoning", "function_call", "function_call_output", "custom_tool_call"),
        *("custom_tool_call_output", "additional_tools", "web_search_call", "tool_search_call"),
        *("tool_search_output", "compaction", "compaction_trigger"),
    )
)
_PARTS = frozenset(
    ("input_text", "output_text", "text", "refusal", "input_image", "input_file", "input_audio")
)
_COPIED = ("temperature", "top_p", "parallel_tool_calls", "prompt_cache_key")
_TOOLS = ("function", "custom", "namespace", "tool_search", "web_search")
_ARGUMENTS = "response.function_call_arguments"
_PIECES = ("response.output_text.delta", "response.reasoning_summary_text.delta", f"{_ARGUMENTS}.delta")


class _Events(LiteLLMCompletionStreamingIterator):  # type: ignore[misc]
    def _with_encoded_response_id(self, response: Any) -> Any:
        return response

    def _stamp_sequence_number(self, event: Any) -> Any:
        return event

    def create_litellm_model_response(self) -> Any:
        """litellm's own would also run a tokenizer and price the call."""
        chunks = self.collected_chat_completion_chunks
        last, message = chunks[-1], dict(_assembled_message_fields(ChunkProcessor(chunks), chunks))
        choice = {"message": message, "finish_reason": last["choices"][0]["finish_reason"]}
        return ModelResponse(id=last["id"], model=self.model, choices=[choice], usage=last["usage"])

    def _queue_tool_call_delta_events(self, tool_calls: list[Any]) -> None:
        """litellm cuts arguments into events of ten characters: give it the first ten, and add the rest."""
        for call in tool_calls:
            arguments = call.function.arguments or ""
            call.function.arguments = arguments[:10]
            super()._queue_tool_call_delta_events([call])
            if rest := arguments[10:]:
                self._tool_args_by_call_id[self._tool_call_id(call)] += rest
                if self._pending_tool_events and hasattr(self._pending_tool_events[-1], "delta"):
                    self._pending_tool_events[-1].delta += rest


class Responses(ClientFormat):
    id_prefix = "resp_"

    def to_chat(self) -> Json:
        body = self.body
        for name in ("prompt", "background"):
            if body.get(name):
                raise Uncarried(f"`{name}`")
        items = body.pop("input", [])
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        for item in items:
            _check(item)
        self._compacts = compaction_trigger.ends_in_compaction_trigger(items)
        if self._compacts:
            body = compaction_trigger.without_a_forced_tool(body)
            items = compaction_trigger.with_trailing_compaction_trigger_as_summary_prompt(items)
        hoisted = hoist_additional_tools(items, body.get("tools"), drop_params=True)
        searched = bridge_client_tool_search(hoisted.input, hoisted.tools, ())
        tools = list(_tools(searched.tools))
        self._namespaces = {
            member["name"]: tool["name"]
            for tool in tools
            for member in tool.get("tools", ())
            if member["type"] == "custom"
        }
        self._items, self._request = searched.input, {**body, "tools": tools, "store": False}
        # The reply repeats these, and would fail on them only once it had been paid for.
        if is_too_deep(self._request):
            raise Uncarried(f"settings that are nested past {SAFE_DEPTH} levels")
        # These steps, without litellm's look-ups about the target, which are slow and would ask Ollama.
        messages = Adapter.transform_responses_api_input_to_messages(
            self._items, self._request, replay_reasoning=True, only_since_compaction=True
        )
        chat_tools, search = Adapter.transform_responses_api_tools_to_chat_completion_tools(tools)
        text = body.get("text", {})
        return {name: body[name] for name in _COPIED if name in body} | {
            "messages": messages
            if _all_paired(self._items)
            else with_unpaired_tool_outputs_as_user_turns(messages),
            "tools": chat_tools,
            "tool_choice": Adapter._chat_tool_choice(body.get("tool_choice"), tools),
            "web_search_options": search,
            "response_format": Adapter.transform_text_format_to_response_format(text),
            "verbosity": text.get("verbosity"),
            "reasoning_effort": body.get("reasoning", {}).get("effort"),
        }

    def whole(self, choices: list[Json], usage: Json) -> Json:
        answer = self.as_response(choices, usage)
        if self._compacts:
            answer = compaction_trigger.as_compaction_reply(answer, llm_provider=None)
        response: Json = Adapter.transform_chat_completion_response_to_responses_api_response(
            self._items, self._request, answer
        ).model_dump(mode="json", exclude_none=True, warnings=False)
        response["output"] = [item for item in response["output"] if not _is_blank(item)]
        return self._mend_response(response)

    def begin(self, usage: Json) -> list[Json]:
        self._feed, self._sequence = Feed(), -1
        summary = compaction_trigger.CompactionSummaryStream(llm_provider=None) if self._compacts else None
        self._events = _Events(self.model, self._feed, self._items, self._request, compaction_summary=summary)
        return []

    def add(self, choice: Json) -> list[Json]:
        return list(self._mend(self._feed.push(self.as_chunk(choice), self._events)))

    def end(self, reason: str, usage: Json) -> list[Json]:
        chunk = self.as_chunk({"delta": {}, "finish_reason": reason}, usage)
        return list(self._mend(self._feed.push(chunk, self._events, last=True)))

    def slot(self, event: Json) -> Slot | None:
        return (event, "delta") if event["type"] in _PIECES else None

    def frame(self, event: Json) -> bytes:
        event["sequence_number"] = self._sequence = self._sequence + 1
        return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), json.encode(event))

    def _mend(self, produced: list[Any]) -> Iterator[Json]:
        for model in produced:
            event = model.model_dump(mode="json", exclude_none=True, warnings=False)
            kind, item = event["type"], event.get("item", {})
            if kind.startswith(_ARGUMENTS) and event["item_id"].startswith("ctc"):
                continue  # A free-form tool's input is known only once its JSON wrapping is whole.
            self._mend_item(item)
            if "response" in event:
                self._mend_response(event["response"])
            if kind == "response.output_item.done" and item["type"] == "custom_tool_call":
                place = {"item_id": item["id"], "output_index": event["output_index"]}
                yield {"type": "response.custom_tool_call_input.delta", "delta": item["input"], **place}
                yield {"type": "response.custom_tool_call_input.done", "input": item["input"], **place}
            if kind.startswith("response.output_text.d"):
                event.setdefault("logprobs", [])
            if kind.startswith("response.reasoning_summary"):
                event.setdefault("summary_index", 0)
            yield event
            if kind == "response.output_item.added" and item["type"] == "reasoning":
                place = {"item_id": item["id"], "output_index": event["output_index"], "summary_index": 0}
                part = {"type": "summary_text", "text": ""}
                yield {"type": "response.reasoning_summary_part.added", "part": part, **place}

    def _mend_response(self, response: Json) -> Json:
        for item in response["output"]:
            self._mend_item(item)
        response.update(tools=self.body.get("tools", []), store=False, error=None)
        return response

    def _mend_item(self, item: Json) -> None:
        if "call_id" in item:
            item["call_id"] = self.call_ids.get(item["call_id"], item["call_id"])
        if item.get("type") == "custom_tool_call" and item["name"] in self._namespaces:
            item["namespace"] = self._namespaces[item["name"]]
        if item.get("type") == "reasoning":
            # litellm shapes it like a message, which OpenAI's SDK cannot read.
            item.pop("role", None)
            texts = [{"type": "summary_text", "text": part["text"]} for part in item.pop("content", ())]
            item["summary"] = item.get("summary") or texts


def _check(item: Json) -> None:
    """litellm skips any item or part that it does not know."""
    kind = item.get("type") or "message"
    if kind not in _ITEMS:
        raise Uncarried(f"a `{kind}` item")
    if kind == "compaction" and decode_compaction_item(item.get("encrypted_content")) is None:
        raise Uncarried("a history that OpenAI compacted, which only OpenAI can read")
    if kind == "custom_tool_call":
        item["arguments"] = compact({"content": item.get("input", "")})
    parts = item.get("content" if kind == "message" else "output")
    for part in parts if isinstance(parts, list) else ():
        if part.get("type") not in _PARTS:
            raise Uncarried(f"a `{part.get('type')}` part")
        if part["type"] == "input_image" and not part.get("image_url"):
            raise Uncarried("an image that is kept by OpenAI; send its content instead")


def _tools(tools: list[Json]) -> Iterator[Json]:
    for tool in tools:
        if not tool["type"].startswith(_TOOLS):
            raise Uncarried(f"OpenAI's `{tool['type']}` tool")
        if tool.get("external_web_access") is False:
            continue  # Only OpenAI can search without going to the web.
        if tool["type"] == "namespace" and tool.get("description") and tool["tools"]:
            # litellm would repeat the description for each member, and the hold counts it once.
            first, *others = tool["tools"]
            first = first | {"description": f"{tool['description']}\n\n{first.get('description') or ''}"}
            yield tool | {"description": "", "tools": [first, *others]}
        else:
            yield tool


def _all_paired(items: list[Json]) -> bool:
    calls = {item["call_id"] for item in items if item.get("type") in ("function_call", "custom_tool_call")}
    return all(item.get("call_id") in calls for item in items if "output" in item)


def _is_blank(item: Json) -> bool:
    return item["type"] == "message" and not any(p.get("text") or p.get("refusal") for p in item["content"])
