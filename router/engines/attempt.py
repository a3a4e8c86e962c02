"""What goes into an engine, and what comes out."""

from collections.abc import AsyncGenerator, Mapping

from msgspec import Struct, field

from router.types import Offer, Reading, Request, Secret


class Attempt(Struct, kw_only=True):
    request: Request
    offer: Offer
    output_cap: int | None
    """The cap that the hold covers, already fitted to the model. None leaves a free call uncapped."""
    prompt_tokens: int
    """A realistic count."""
    login: Secret | None = None
    """Set only for an engine that stands for the client's subscription."""
    switched: bool = False
    """Another engine or model is known to have answered earlier in this conversation."""
    reading: Reading = field(default_factory=Reading)

    @property
    def sent_cap(self) -> int | None:
        """The cap that the call leaves with. Never 0, which many servers take for no cap at all."""
        caps = [cap for cap in (self.output_cap, self.request.output_cap) if cap is not None]
        return max(1, min(*caps, self.offer.max_output)) if caps else None


class Reply(Struct, kw_only=True):
    """An answer in the client's format: a whole body, or a stream whose first content has arrived."""

    headers: Mapping[str, str]
    """The provider's headers that the client should see."""
    body: bytes = b""
    events: AsyncGenerator[bytes] | None = None
    """Whole events. It raises EngineFailure if the stream breaks, and closing it cancels the call."""
