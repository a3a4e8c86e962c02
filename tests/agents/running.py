"""`route exec` in a process of its own, around small programs."""

import json
import os
import subprocess
import sys

ROUTE_EXEC = [sys.executable, "-P", "-m", "router", "exec"]
_ASK = """
import json, os, sys, urllib.error, urllib.request
model, *headers = sys.argv[1:]
body = {"model": model, "max_tokens": 1000, "messages": [{"role": "user", "content": "Hello"}]}
headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], **dict(h.split("=") for h in headers)}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
try:
    print(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).status)
except urllib.error.HTTPError as refusal:
    print(refusal.code, json.load(refusal)["error"]["message"])
"""


def python(code, *arguments):
    return [sys.executable, "-I", "-c", code, *arguments]


def ask(model="PNC", *headers):
    """A program that sends one request, and prints its status."""
    return python(_ASK, model, *headers)


SHOW_ENVIRONMENT = python("import json, os; print(json.dumps(dict(os.environ)))")


def route_exec(*arguments, status=0, cwd=None, input="", **environ):
    done = subprocess.run(
        [*ROUTE_EXEC, *arguments],
        env=os.environ | environ,
        cwd=cwd,
        input=input,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stderr
    return done


def environment_of(*options, **environ):
    return json.loads(route_exec(*options, "--", *SHOW_ENVIRONMENT, **environ).stdout)
