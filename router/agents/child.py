"""Running a command as if nothing stood between it and the shell.

It shares this process's group, and so its terminal: keys such as Ctrl-C reach it directly. The signals
that reach only this process are passed on.
"""

import os
import resource
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from signal import Signals
from typing import NoReturn

_FROM_KEYS = {signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH}
_PASSED_ON = {*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}


def run_to_end(program: str, arguments: list[str], environ: Mapping[str, str]) -> int:
    """Its exit status, or minus the signal that ended it. This process must have no other thread."""
    # Some systems drop a signal whose default is to be ignored, even while it is blocked.
    handlers = {number: signal.signal(number, lambda *_: None) for number in (signal.SIGCHLD, signal.SIGCONT)}
    usual_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        child = os.posix_spawn(
            program, arguments, environ, setsigmask=usual_mask, setsigdef=ignored_by_python
        )
        return _follow(child)
    finally:
        # The key that ended the child may still be waiting here.
        while pending := signal.sigpending() & _AWAITED:
            signal.sigwait(pending)
        signal.pthread_sigmask(signal.SIG_SETMASK, usual_mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _follow(child: int) -> int:
    asked_to_stop = False
    while True:
        number, from_terminal = _next_signal()
        asked_to_stop = number == signal.SIGTSTP or (asked_to_stop and number != signal.SIGCONT)
        if number != signal.SIGCHLD:
            if not from_terminal:
                os.kill(child, number)
            continue
        changed, status = os.waitpid(child, os.WNOHANG | os.WUNTRACED)
        if changed and not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        # A full-screen program reads Ctrl-Z as a key and stops itself. The shell must see that.
        if changed and (asked_to_stop or _terminal_group() is not None):
            os.kill(os.getpid(), signal.SIGSTOP)


def _next_signal() -> tuple[int, bool]:
    """And whether the terminal sent it, in which case the child has it already."""
    if sys.platform == "linux":
        received = signal.sigwaitinfo(_AWAITED)
        return received.si_signo, received.si_signo in _FROM_KEYS and received.si_code > 0
    number = signal.sigwait(_AWAITED)
    return number, number in _FROM_KEYS and _terminal_group() == os.getpgrp()


def _terminal_group() -> int | None:
    """The process group that has this process's terminal, if it has one."""
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor)
    return None


def end_like(status: int) -> NoReturn:
    """A shell leaves a loop only if its command died of Ctrl-C, and not if it exited with 130."""
    if status < 0:
        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != Signals.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
