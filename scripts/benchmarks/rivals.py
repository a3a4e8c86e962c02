"""Other gateways, each installed in an environment of its own and pointed at one simulated provider."""

import subprocess
import sys
from pathlib import Path

import click
import yaml
from uv import find_uv_bin

from .servers import KEY, ROOT

LITELLM = "litellm[proxy]==1.116.0"
FERRO = "ferrogw==1.5.10"


def _program(name, requirement):
    folder = ROOT / ".tools" / "rivals" / name
    made_from = folder / "made-from"
    if not made_from.exists() or made_from.read_text() != requirement:
        click.echo(f"Installing {requirement} in {folder}. This happens once.", err=True)
        uv = find_uv_bin()
        subprocess.run([uv, "venv", "-q", "--allow-existing", "-p", sys.executable, folder], check=True)
        subprocess.run(
            [uv, "pip", "install", "-q", "--compile-bytecode", "-p", folder, requirement], check=True
        )
        made_from.write_text(requirement)
    return folder / "bin" / name


def litellm(stage, engine):
    home = stage.home()
    model = {"model": engine["model"], "api_base": engine["api_base"], "api_key": engine["key"]}
    settings = {
        "model_list": [{"model_name": "auto", "litellm_params": model}],
        "general_settings": {"master_key": KEY},
        "litellm_settings": {"telemetry": False, "disable_hf_tokenizer_download": True},
    }
    (home / "config.yaml").write_text(yaml.safe_dump(settings))
    environ = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "ERROR",
        # Every simulated chunk is the same word, which it would take for a model in a loop.
        "REPEATED_STREAMING_CHUNK_LIMIT": "1000",
    }
    options = ["--config", "config.yaml", "--host", "127.0.0.1", "--port", "{port}"]
    return stage.start("LiteLLM proxy", [_program("litellm", LITELLM), *options], home, environ)


def ferro(stage, engine):
    home = stage.home()
    provider, model = engine["model"].split("/")
    target = {"virtual_key": provider, "models": [model]}
    (home / "config.yaml").write_text(yaml.safe_dump({"strategy": {"mode": "single"}, "targets": [target]}))
    environ = {
        f"{provider.upper()}_BASE_URL": engine["api_base"],
        f"{provider.upper()}_API_KEY": engine["key"],
        "GATEWAY_CONFIG": "config.yaml",
        "MASTER_KEY": KEY,
        "PORT": "{port}",
        "RATE_LIMIT_RPS": "1000000",
        "RATE_LIMIT_BURST": "1000000",
        # The simulated provider has no catalogue, so Ferro uses its own copy and downloads none.
        "FERRO_MODEL_CATALOG_URL": f"{engine['api_base']}/catalog.json",
    }
    server = stage.start("Ferro", [_program("ferrogw", FERRO), "serve"], home, environ)
    server.model = model
    return server


def bare_relay(stage, engine):
    script, origin = Path(__file__).with_name("bare_relay.py"), engine["api_base"].removesuffix("/v1")
    command = [sys.executable, "-P", script, "{port}", origin, engine["key"]]
    server = stage.start("Bare aiohttp relay", command, stage.home(), {})
    server.model = engine["model"].partition("/")[2]
    return server
