"""A network with nothing but loopback, holding the simulated providers and whatever a test runs there."""

import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from tests.simulated import Anthropic, Gemini, Ollama, OpenAI
from tests.world import World

# A socket stays in the network where it was made, so the test's own threads can serve on these.
_KEEPER = """
import fcntl, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
channel = socket.socket(fileno=0)
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
while channel.recv(1):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        socket.send_fds(channel, [b"."], [listener.fileno()])
"""


@contextmanager
def offline_world(home, monkeypatch):
    """A World whose `inside` is the start of a command that runs in that network.

    Its `serve` listens there too, but calls out from the test's own network, and so reaches no engine.
    """
    with ExitStack() as cleanups:
        ours, theirs = socket.socketpair()
        with theirs:
            unshare = ["unshare", "--map-root-user", "--net", sys.executable, "-I", "-c", _KEEPER]
            keeper = cleanups.enter_context(subprocess.Popen(unshare, stdin=theirs))
        cleanups.enter_context(ours)

        def listen(*_):
            ours.send(b".")
            _, descriptors, *_ = socket.recv_fds(ours, 1, 1)
            assert descriptors, "These tests need `unshare --map-root-user --net` to be allowed."
            return socket.socket(fileno=descriptors[0])

        providers = Anthropic(), Anthropic("sk-ant-second"), OpenAI(), Gemini(), Ollama()
        for provider in providers:
            listener = listen()
            provider.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            provider.listen = lambda listener=listener: listener
            cleanups.enter_context(provider)
        monkeypatch.setattr("tests.world.listen", listen)
        world = World(home, providers, monkeypatch, cleanups)
        world.inside = ["nsenter", f"--target={keeper.pid}", "--user", "--net", "--preserve-credentials"]
        yield world
