"""Embeddings from Gemini and Ollama.

litellm's transformer would take a text such as "files/a" for a link to a file, so the texts are wrapped here.
"""

import base64
import struct

from router.engines.attempt import Attempt
from router.engines.translation.answer import chat_usage
from router.engines.translation.shapes import Json, Uncarried
from router.types import Format


def request(attempt: Attempt, asked: Json, format: Format | None) -> Json:
    texts, size = asked["input"], asked.get("dimensions")
    texts = [texts] if isinstance(texts, str) else texts
    if not all(isinstance(text, str) for text in texts):
        raise Uncarried("input as token numbers, which are OpenAI's own; send the texts")
    if format == "gemini":
        shared = {"model": f"models/{attempt.offer.bare_model}"} | (
            {"outputDimensionality": size} if size else {}
        )
        return {"requests": [shared | {"content": {"parts": [{"text": text}]}} for text in texts]}
    body = {"input": texts} | ({"dimensions": size} if size else {})
    return body | {"model": attempt.offer.bare_model, "truncate": False} if format == "ollama" else body


def answer(attempt: Attempt, asked: Json, reply: Json) -> Json:
    found = reply["embeddings"] if "embeddings" in reply else [item["embedding"] for item in reply["data"]]
    vectors = [vector["values"] if isinstance(vector, dict) else vector for vector in found]
    if asked.get("encoding_format") == "base64":
        vectors = [base64.b64encode(struct.pack(f"<{len(v)}f", *v)).decode() for v in vectors]
    tokens = chat_usage(attempt, 0)["prompt_tokens"]
    return {
        "object": "list",
        "data": [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(vectors)],
        "model": attempt.offer.bare_model,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }
