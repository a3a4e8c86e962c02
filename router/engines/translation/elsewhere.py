"""Providers with no dialect here, such as Bedrock: litellm makes the call, and its usage is booked."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

import litellm
import openai
from msgspec import json

from router.engines import failures
from router.engines.attempt import Attempt
from router.engines.translation.providers.chat import ESSENTIAL, OpenAIChat
from router.engines.translation.shapes import Json, Uncarried
from router.pricing.tariff import always_searches
from router.types import Usage

_OWN_CREDENTIALS = ("bedrock", "sagemaker", "vertex_ai")
"""These sign in through their cloud's own tools."""


class Elsewhere(OpenAIChat):
    reads_own_reasoning = False
    limits_searches = False

    def request(self, messages: list[Json], settings: Json) -> Json:
        offer = self.attempt.offer
        if (supported := litellm.get_supported_openai_params(self.model, offer.engine.provider)) is not None:
            paid_cap = {"max_tokens"} if offer.engine.billing == "paid" else set()
            for name in sorted((settings.keys() & ESSENTIAL | paid_cap).difference(supported)):
                raise Uncarried(f"`{name}`, which litellm does not pass on for this model")
        usage = {"stream_options": {"include_usage": True}} if self.attempt.request.stream else {}
        return {"messages": messages, **settings, **usage, "max_tokens": self.cap}

    def fetches(self, url: str, kind: str) -> bool:
        return True


async def complete(attempt: Attempt, body: Json) -> Json:
    async with _calling(attempt) as target:
        reply = _metered(attempt, await litellm.acompletion(**body, **target))
    attempt.reading.counted = bool(attempt.reading.usage)
    return reply


async def embed(attempt: Attempt, body: Json) -> Json:
    async with _calling(attempt) as target:
        reply = _metered(attempt, await litellm.aembedding(**body, **target))
    attempt.reading.counted = bool(attempt.reading.usage)
    return reply


async def stream(attempt: Attempt, body: Json) -> AsyncGenerator[list[Json]]:
    async with _calling(attempt) as target, aclosing(await litellm.acompletion(**body, **target)) as chunks:
        async for chunk in chunks:
            yield [_metered(attempt, chunk)]
        # `chunks.chunks` are the provider's. Where none had a count, litellm has made one up.
        given = any(getattr(chunk, "usage", None) for chunk in chunks.chunks)
        attempt.reading.counted = given and bool(attempt.reading.usage)


@asynccontextmanager
async def _calling(attempt: Attempt) -> AsyncIterator[Json]:
    offer, reading = attempt.offer, attempt.reading
    engine = offer.engine
    # Given no key, litellm would look for one, and some providers settle for OpenAI's.
    key = engine.api_key or (None if engine.provider.startswith(_OWN_CREDENTIALS) else "none")
    reading.billable = True
    try:
        yield {
            "model": offer.model,
            "api_base": engine.api_base,
            "api_key": key,
            "timeout": engine.timeout,
            "max_retries": 0,
            "drop_params": True,
        }
    except litellm.Timeout:
        raise failures.from_exception(offer, TimeoutError()) from None
    except openai.APIError as error:  # The root of litellm's own errors.
        reading.billable = bool(reading.output_bytes)
        status, headers = getattr(error, "status_code", 500), getattr(error, "litellm_response_headers", None)
        body = json.encode({"error": {"message": error.message.partition("Traceback")[0]}})
        raise failures.from_reply(offer, status, headers or {}, body, same_format=False) from None


def _metered(attempt: Attempt, answer: Any) -> Json:
    reply: Json = answer.model_dump(exclude_none=True, warnings=False)
    for choice in reply.get("choices", ()):
        said = choice.get("delta") or choice.get("message", {})
        texts = [said.get("content", ""), said.get("reasoning_content", "")]
        texts += [call["function"].get("arguments", "") for call in said.get("tool_calls", ())]
        attempt.reading.output_bytes += len("".join(texts).encode())
    usage = reply.get("usage", {})
    if prompt := usage.get("prompt_tokens"):
        details = usage.get("prompt_tokens_details", {})
        read = details.get("cached_tokens", 0)
        written = details.get("cache_write_tokens") or details.get("cache_creation_tokens", 0)
        long = details.get("cache_creation_token_details", {}).get("ephemeral_1h_input_tokens", 0)
        counts = Usage(
            input=max(0, prompt - read - written),
            output=usage.get("completion_tokens", 0),
            cache_read=read,
            cache_write=max(0, written - long),
            cache_write_long=long,
            web_searches=details.get("web_search_requests") or int(always_searches(attempt.offer.model)),
            service_tier=reply.get("service_tier"),
        )
        attempt.reading.usage = (counts,)
    return reply
