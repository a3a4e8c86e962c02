"""Which process a hold belongs to, and whether that process is known to be dead."""

import os
from functools import cache
from pathlib import Path


@cache
def _machine() -> str:
    # Containers can share a host name and a ledger, yet number their processes apart.
    boot, namespace = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    place = f"{boot.read_text().strip()} {namespace.stat().st_ino}" if namespace.exists() else ""
    return f"{os.uname().nodename} {place}"


def this_process() -> str:
    return f"{_machine()}/{os.getpid()}"


def is_dead(owner: str) -> bool:
    machine, _, pid = owner.rpartition("/")
    if machine != _machine():
        return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False
