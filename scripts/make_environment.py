"""Makes a locked environment for scripts/python, with the standard library alone."""

import fcntl
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def make(name: str, stamp: str) -> None:
    folder = ROOT / ".tools" / name
    python, made_from = folder / "bin" / "python", folder / "made-from"
    folder.parent.mkdir(exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if python.exists() and made_from.exists() and made_from.read_text() == stamp:
            return  # Another process made it while this one waited.

        def run(*command: str | Path) -> None:
            # The child holds the lock too, in case it outlives this process.
            subprocess.run(command, check=True, cwd=ROOT, pass_fds=[lock.fileno()])

        print(f"Installing the locked dependencies in {folder}. This happens once.", flush=True)
        # The stamp goes first and comes back last, so a half-made environment is never used.
        made_from.unlink(missing_ok=True)
        run(sys.executable, "-I", "-m", "venv", "--clear", folder)
        locked = ("--require-hashes", "--requirement")
        pip = (python, "-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile")
        run(*pip, *locked, "requirements/build.txt")
        uv = (folder / "bin" / "uv", "pip", "install", "--quiet", "--python", python, "--no-deps")
        # Compiled now, or the first call that needs litellm would wait for that.
        run(*uv, "--compile-bytecode", "--require-hashes", "--requirements", f"requirements/{name}.txt")
        run(*uv, "--no-build-isolation", "--editable", ".")
        made_from.write_text(stamp)


if __name__ == "__main__":
    try:
        make(*sys.argv[1:])
    except subprocess.CalledProcessError:
        sys.exit(
            "The install failed, for the reason above. Mend that and run this again.\n"
            "If you use a mirror of PyPI, name it in both PIP_INDEX_URL and UV_DEFAULT_INDEX."
        )
    except OSError as error:
        sys.exit(f"The install failed ({error}). The checkout must be writable, with 1 GB free.")
    except KeyboardInterrupt:
        sys.exit(130)
