"""Usage as Gemini reports it. Its input includes the cache, and its output leaves out thoughts."""

import re
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from router.dialects.meter import ABSENT, Count, Meter, data_of, lenient, string_after
from router.types import Offer, Reading, Request, Usage


class _Share(Struct, rename="camel", gc=False):
    modality: str = ""
    token_count: Count = 0


class _Counts(Struct, rename="camel", gc=False):
    """A count of zero is left out."""

    prompt_token_count: Count
    cached_content_token_count: Count = 0
    tool_use_prompt_token_count: Count = 0
    candidates_token_count: Count = 0
    thoughts_token_count: Count = 0
    prompt_tokens_details: tuple[_Share, ...] = ()
    cache_tokens_details: tuple[_Share, ...] = ()
    candidates_tokens_details: tuple[_Share, ...] = ()
    service_tier: str | None = None


class _Grounding(Struct, rename="camel", gc=False):
    web_search_queries: tuple[str, ...] = ()


class _Candidate(Struct, rename="camel", gc=False):
    finish_reason: str | None = None
    grounding_metadata: _Grounding | None = None
    url_context_metadata: Any = None


class _Feedback(Struct, rename="camel", gc=False):
    block_reason: str | None = None


class _Response(Struct, rename="camel", gc=False):
    response_id: Any = None
    candidates: tuple[_Candidate, ...] = ()
    prompt_feedback: _Feedback | None = None
    usage_metadata: Raw = ABSENT
    error: Any = None


_RESPONSE = Decoder(_Response)
_COUNTS = Decoder(_Counts)
_NOTABLE = re.compile(rb'"(?:finishReason|error|blockReason|groundingMetadata|urlContextMetadata)"')


class GeminiMeter(Meter):
    answer = string_after("text")

    def __init__(self, reading: Reading, request: Request | None = None, offer: Offer | None = None) -> None:
        super().__init__(reading, request, offer)
        self._open_choices = request.choices if request else 1
        self._queries: set[str] = set()
        self._read_pages = False

    def read_event(self, event: bytes) -> bool:
        # The event with the first content is read, since it tells what the hidden thinking took.
        ordinary = self.started and not self.finished and not _NOTABLE.search(event)
        self.measure(event)
        if (call := event.find(b'"functionCall"')) >= 0:
            self.started = True
            self.reading.output_bytes += max(0, event.find(b"}", call) - call)
        if not ordinary:
            self._read(data_of(event), whole=False)
        return True

    def read_body(self, body: bytes) -> None:
        self._read(body, whole=True)

    def _read(self, data: bytes, *, whole: bool) -> None:
        response = lenient(data, _RESPONSE)
        if response is None:
            return
        if response.error:
            self.error = data
            return
        self.identify(response.response_id)
        for candidate in response.candidates:
            self._open_choices -= bool(candidate.finish_reason)
            self._read_pages = self._read_pages or bool(candidate.url_context_metadata)
            if candidate.grounding_metadata:
                self._queries.update(filter(None, candidate.grounding_metadata.web_search_queries))
        blocked = bool(response.prompt_feedback and response.prompt_feedback.block_reason)
        self.finished = self.finished or whole or blocked or self._open_choices <= 0
        if counts := lenient(response.usage_metadata, _COUNTS):
            self.count(self._usage(counts), final=self.finished)

    def _usage(self, counts: _Counts) -> Usage | None:
        plain = counts.prompt_token_count - counts.cached_content_token_count
        if plain < 0:
            return None
        # What a search brings back is covered by its fee. Fetched pages and the results of code are input.
        fetched = counts.tool_use_prompt_token_count if self._read_pages or not self._queries else 0
        audio = _share(counts.prompt_tokens_details, "AUDIO") - _share(counts.cache_tokens_details, "AUDIO")
        return Usage(
            input=plain + fetched,
            output=counts.candidates_token_count + counts.thoughts_token_count,
            cache_read=counts.cached_content_token_count,
            audio_input=max(0, min(audio, plain)),
            audio_output=_share(counts.candidates_tokens_details, "AUDIO"),
            image_output=_share(counts.candidates_tokens_details, "IMAGE"),
            web_searches=len(self._queries),
            service_tier=counts.service_tier and counts.service_tier.lower(),
        )


def _share(shares: tuple[_Share, ...], modality: str) -> int:
    return sum(share.token_count for share in shares if share.modality == modality) if shares else 0
