"""`route hook NAME` as Claude Code runs it: without the time that the whole command takes to start."""

import gc
import os
import sys

# Nearly all of this process's short life is imports, which leave no garbage to look for.
gc.disable()

from router.agents.hooks.answers import run  # noqa: E402

status = run(" ".join(sys.argv[1:]))
sys.stderr.flush()
# The ledger is closed and the alerts are out by now, so there is no need to take every module apart.
os._exit(status)
