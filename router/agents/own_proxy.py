"""The proxy that a run starts for itself."""

import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from router.config.home import command

_LAST_LOG_BYTES = 16_000


@contextmanager
def own_proxy(module: str, environ: Mapping[str, str]) -> Iterator[str]:
    """Runs `module` to serve on a new socket until its standard input ends, and gives the address.

    It has a process and a session of its own: stopped by Ctrl-Z in the middle of a transaction, it would
    lock the ledger for everyone. On a terminal its log waits for the end.
    """
    with tempfile.TemporaryFile() as log:
        with socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(listener.fileno())],
                env={
                    "OPENBLAS_NUM_THREADS": "1",
                    **environ,
                    "ROUTER_COMMAND": command(),
                    "ROUTER_JOBS": "off",
                },
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=log if sys.stderr.isatty() else None,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        try:
            with process:
                yield url
        finally:
            if log.seek(max(0, log.seek(0, 2) - _LAST_LOG_BYTES)):
                log.readline()
            with suppress(OSError):
                sys.stderr.write(log.read().decode(errors="replace"))
