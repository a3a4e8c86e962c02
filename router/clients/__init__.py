"""Who is calling, what the human behind them said, and how each client needs to be refused."""

from router.clients.caller import read_caller
from router.clients.refusals import refusal
from router.clients.words import human_words

__all__ = ["human_words", "read_caller", "refusal"]
