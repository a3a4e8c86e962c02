"""How a client can tell that a stream is over. Gemini's streams end only by closing."""

import re
from collections.abc import Mapping

from router.types import Format

# Each ends in a line break or holds bare quotes, so no text within an event can pose as one.
LAST_EVENTS: Mapping[Format, re.Pattern[bytes]] = {
    "chat": re.compile(rb"\[DONE\][\r\n]"),
    "messages": re.compile(rb'message_stop(?:[\r\n]|"\s*})'),
    "responses": re.compile(rb'"type": ?"response\.(?:completed|incomplete)"'),
}
