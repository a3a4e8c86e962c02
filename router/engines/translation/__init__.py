"""Translation between wire formats, by litellm's transformers over our own connections.

    client's format -> Chat -> provider's format      formats/, conversation.py, steps.py, providers/
    client's format <- Chat <- provider's format      answer.py

litellm's top-level calls add logging, retries and a stream wrapper that cost several times the translation,
and hide the provider's bytes. They are kept for providers with no dialect here, in elsewhere.py.

Importing this package imports litellm, which takes seconds: do it in a thread.
"""

import gc
import logging
import os
import warnings
from functools import lru_cache

# Without these, importing litellm downloads two files and loads any `.env` that it finds.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
os.environ["LITELLM_MODE"] = "PRODUCTION"

# Looking for garbage among all that litellm builds would add a third to the wait. It is then set aside for
# good, or each full collection would walk it, and stop the event loop while it did.
_collecting = gc.isenabled()
gc.disable()
try:
    import litellm
finally:
    gc.freeze()
    if _collecting:
        gc.enable()

litellm.disable_hf_tokenizer_download = True
litellm.suppress_debug_info = True
# It warns of each setting that it fits, and quotes prompts in its errors.
logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)
warnings.filterwarnings("ignore", ".*using the `ReadOnly` qualifier", UserWarning)

_supports = litellm.utils.supports_factory


@lru_cache(4096)
def _supported_at(generation: int, model: str, provider: str | None, key: str) -> bool:
    return bool(_supports(model, provider, key))


def _supported(model: str, custom_llm_provider: str | None, key: str) -> bool:
    """litellm works each flag out afresh, which can be half the cost of a small request."""
    return _supported_at(litellm.utils.get_model_cost_mutation_generation(), model, custom_llm_provider, key)


litellm.utils.supports_factory = _supported
