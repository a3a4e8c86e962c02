"""Simulated providers on real loopback sockets, which refuse what the real ones refuse.

with Anthropic() as claude:
    claude.script(Failure.overloaded(), Reply("Paris", tokens=Tokens(input=10, output=2)))
    ...  # call claude.url with claude.key
    assert claude.billed == [("claude-sonnet-5-6", Tokens(10, 2))]
    assert not claude.refused
"""

from .anthropic import Anthropic
from .gemini import Gemini
from .ollama import Ollama, OllamaModel
from .openai import OpenAI
from .script import Failure, Reply, Request, Tokens

__all__ = ["Anthropic", "Failure", "Gemini", "Ollama", "OllamaModel", "OpenAI", "Reply", "Request", "Tokens"]
