"""What litellm's own complexity router, at its default settings, makes of a prompt."""

import os
from collections.abc import Callable

from router.types import Assessment, TaskType

_NEAREST_TASK: dict[str, TaskType] = {
    "code_generation": "coding",
    "code_understanding": "review",
    "technical_design": "architecture",
    "analytical_reasoning": "reasoning",
    "writing": "writing",
    "factual_lookup": "chat",
    "general": "general",
}
_OUTPUT_TOKENS = 200
"""It predicts no length, so every answer gets the same."""


def litellm_assessor() -> Callable[[str], Assessment]:
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or the import goes to the network
    from litellm.router_strategy.adaptive_router.classifier import classify_prompt
    from litellm.router_strategy.complexity_router.complexity_router import ComplexityRouter

    router = ComplexityRouter("baseline", ctx=None)

    def assess(prompt: str) -> Assessment:
        _, score, _ = router.classify(prompt)
        # Its scores run from -1 to 1, and a negative one divided by a cost would rank backwards.
        return Assessment(_NEAREST_TASK[classify_prompt(prompt).value], (score + 1) / 2, _OUTPUT_TOKENS)

    return assess
