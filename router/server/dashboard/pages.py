"""The two pages. Each is one document, so that nothing has to be served to someone without a key."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from html import escape
from pathlib import Path
from string import Template

from aiohttp import web

from router.config.home import command

PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff", "referrer-policy": "no-referrer"}
_FOLDER = Path(__file__).with_name("web")


def dashboard_page() -> web.Response:
    return _page("dashboard", ("elements", "standing", "spending", "activity", "dashboard"), 200)


def sign_in_page(problem: str) -> web.Response:
    response = _page("sign-in", ("elements", "sign-in"), 401, problem)
    response.headers["www-authenticate"] = "Bearer"
    return response


def _page(name: str, scripts: tuple[str, ...], status: int, problem: str = "") -> web.Response:
    style, script = _read("style.css"), "\n".join(_read(f"{script}.js") for script in scripts)
    body = Template(_read(f"{name}.html")).substitute(command=escape(command()), problem=escape(problem))
    text = Template(_read("frame.html")).substitute(style=style, script=script, body=body)
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    )
    headers = {**PRIVATE, "content-security-policy": policy}
    return web.Response(status=status, text=text, content_type="text/html", headers=headers)


@cache
def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
