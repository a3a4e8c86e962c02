"""Runs the benchmark that is named: a module of this folder with a `main`."""

import ast
import sys
from importlib import import_module
from pathlib import Path

FILES = {
    file.stem: file
    for file in sorted(Path(__file__).parent.glob("*.py"))
    if "\ndef main(" in file.read_text()
}
FILES.pop("__main__", None)

asked = sys.argv[1] if len(sys.argv) > 1 else "proxy"
if asked in FILES:
    name, sys.argv[:2] = asked, [f"scripts/bench {asked}"]
elif asked.startswith("--") and asked != "--help":
    name = "proxy"
else:
    print("Usage: scripts/bench [NAME] [OPTIONS]\n")
    for name, file in FILES.items():
        print(f"  {name:<10} {ast.get_docstring(ast.parse(file.read_text())).splitlines()[0]}")
    sys.exit(0 if asked == "--help" else 2)
import_module(f"scripts.benchmarks.{name}").main()
