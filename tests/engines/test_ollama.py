import socket
import subprocess
import sys

import pytest
import requests
from aiohttp import web
from msgspec.structs import replace

from router.engines import ollama_api
from router.engines.attempt import Attempt
from router.engines.ollama import Windows, pull, survey
from router.errors import EngineFailure
from router.types import Engine, Offer, Request, Secret
from tests.programs import free_port
from tests.simulated import Ollama, OllamaModel, OpenAI
from tests.simulated.script import Refusal

EMBEDDER = OllamaModel(("embedding",), 2048)
PLAIN = OllamaModel(("completion",))
CLOUD = OllamaModel(remote_host="https://ollama.com:443")


@pytest.fixture(autouse=True)
def forget_descriptions():
    """Simulated models all have one digest, and ports are reused."""
    ollama_api.describe.cache_clear()


def configured(url, model="llama3.2:3b", **settings):
    usual = {"name": "PNO", "provider": "ollama_chat", "api_base": url, "billing": "free", "local": True}
    engine = Engine(**usual | settings)
    return Offer(
        engine=engine, model=f"ollama_chat/{model}", context=32_768, max_output=1, abilities=frozenset()
    )


def surveyed(models, model="llama3.2:3b", context=None, **settings):
    with Ollama(models) as ollama:
        return survey(configured(ollama.url, model, **settings), context=context)


def names(offers):
    return [offer.bare_model for offer in offers]


def attempt(offer, prompt_tokens, output_cap=100):
    request = Request(format="chat", fields={}, headers={}, model="auto")
    return Attempt(request=request, offer=offer, output_cap=output_cap, prompt_tokens=prompt_tokens)


def chat(attempt, text, options):
    window = {"num_ctx": options.pop("num_ctx"), "num_predict": attempt.output_cap}
    body = {
        "model": attempt.offer.bare_model,
        "messages": [{"role": "user", "content": text}],
        "stream": False,
    }
    with requests.Session() as session:
        session.trust_env = False
        return session.post(
            f"{attempt.offer.engine.api_base}/api/chat", json=body | options | {"options": window}
        )


class Altered(Ollama):
    def __init__(self, routes, *models):
        super().__init__(*models)
        self.altered = routes

    def routes(self):
        return super().routes() | self.altered


def test_abilities_are_read_from_the_model():
    found = surveyed({"llama3.2:3b": OllamaModel(("completion", "vision", "thinking", "insert"))})
    assert found.offer.abilities == {"images", "thinking", "json"}
    assert (found.offer.engine.missing, found.offer.engine.note, found.pullable) == (None, None, False)


@pytest.mark.parametrize(
    ("trained", "setting", "context"),
    [(131_072, None, 32_768), (8192, None, 8192), (131_072, 65_536, 65_536), (8192, 65_536, 8192)],
)
def test_the_context_is_the_setting_but_never_above_the_trained_length(trained, setting, context):
    assert surveyed({"llama3.2:3b": OllamaModel(context=trained)}, context=setting).offer.context == context


@pytest.mark.parametrize("typed", ["qwen3", "Qwen3", "qwen3:LATEST", "registry.ollama.ai/library/qwen3"])
def test_any_spelling_of_a_pulled_model_is_that_model(typed):
    found = surveyed(["other", "qwen3"], typed)
    assert (found.offer.bare_model, found.offer.engine.note) == (typed, None)
    assert names(found.others) == ["other:latest"]


@pytest.mark.parametrize(
    ("models", "chosen"),
    [
        ({"embed:1": EMBEDDER, "big:cloud": OllamaModel(), "alias:1": CLOUD, "plain:1": PLAIN}, "plain:1"),
        ({"plain:1": PLAIN, "tools:1": OllamaModel()}, "tools:1"),
        (["qwen3:8b", "llama3.2:latest"], "llama3.2:latest"),
    ],
)
def test_the_closest_local_chat_model_stands_in_and_is_named(models, chosen):
    found = surveyed(models)
    assert (found.offer.bare_model, found.offer.engine.missing, found.pullable) == (chosen, None, True)
    assert f"llama3.2:3b is not pulled, so {chosen} stands in" in found.offer.engine.note
    assert chosen not in names(found.others)


def test_the_stand_in_does_not_depend_on_the_order_of_the_listing():
    assert surveyed(["a:1", "b:1"]).offer.model == surveyed(["b:1", "a:1"]).offer.model


def test_with_no_local_chat_model_it_says_what_to_pull_and_still_offers_embeddings():
    found = surveyed({"embed:1": EMBEDDER, "big:120b-cloud": CLOUD, "draws:1": OllamaModel(("image",))})
    assert "ollama pull llama3.2:3b" in found.offer.engine.missing
    assert found.pullable
    assert [(o.bare_model, o.traits["mode"], o.engine.missing) for o in found.others] == [
        ("embed:1", "embedding", None)
    ]


def test_a_priced_model_takes_no_stand_in():
    assert "not pulled" in surveyed(["other"], billing="paid").offer.engine.missing


def test_an_embedding_model_is_never_offered_for_chat():
    found = surveyed({"embed:1": EMBEDDER}, "embed:1")
    assert "cannot chat" in found.offer.engine.missing
    assert names(found.others) == ["embed:1"]


@pytest.mark.parametrize("model", ["big:cloud", "big:120b-cloud", "alias:1"])
def test_a_configured_cloud_model_is_neither_local_nor_free(model):
    unpriced = surveyed({model: CLOUD}, model).offer.engine
    assert (unpriced.local, unpriced.billing) == (False, "paid")
    assert "engines.PNO.price" in unpriced.missing
    priced = surveyed({model: CLOUD}, model, billing="paid").offer
    assert (priced.engine.local, priced.engine.missing, priced.context) == (False, None, 131_072)


def test_ollamas_own_host_counts_as_the_cloud():
    assert ollama_api.in_cloud(configured("https://ollama.com").engine, "big:120b")
    assert not ollama_api.in_cloud(configured("https://my-ollama.com").engine, "big:120b")


def test_a_model_is_looked_at_once_and_a_cloud_model_never():
    with Ollama({"llama3.2:3b": OllamaModel(), "alias:1": CLOUD}) as ollama:
        for _ in range(3):
            survey(configured(ollama.url), context=None)
    assert [r.model for r in ollama.requests if r.path == "/api/show"] == ["llama3.2:3b"]


def test_a_damaged_model_spoils_no_other_and_its_error_hides_the_key():
    def show(request):
        if request.body["model"] == "bad:1":
            raise Refusal(f"invalid file magic for {request.headers['Authorization']}", 500)
        return Ollama.routes(ollama)["POST /api/show"](request)

    with Altered({"POST /api/show": show}, ["bad:1", "good:1"]) as ollama:
        found = survey(configured(ollama.url, "bad:1", api_key=Secret("sesame")), context=None)
    assert "invalid file magic for Bearer <key>" in found.offer.engine.missing
    assert names(found.others) == ["good:1"]


@pytest.mark.parametrize(
    ("version", "ready"), [("0.9.6", False), ("0.12.5", False), ("0.12.6-rc1", True), ("0.0.0", True)]
)
def test_an_ollama_that_would_cut_prompts_is_not_used(version, ready):
    with Altered({"GET /api/version": lambda request: {"version": version}}) as ollama:
        missing = survey(configured(ollama.url), context=None).offer.engine.missing
    assert missing is None if ready else "update it" in missing


def test_with_nothing_listening_it_says_to_install_or_to_start(monkeypatch, tmp_path):
    offer = configured(f"http://me:sesame@127.0.0.1:{free_port()}")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "install Ollama" in survey(offer, context=None).offer.engine.missing
    (tmp_path / "ollama").touch(0o755)
    missing = survey(offer, context=None).offer.engine.missing
    assert "ollama serve" in missing
    assert "install" not in missing
    assert "sesame" not in missing


def test_a_silent_server_is_given_up(monkeypatch):
    monkeypatch.setattr(ollama_api, "TIMEOUT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        found = survey(configured(f"http://127.0.0.1:{silent.getsockname()[1]}"), context=None)
    assert "did not answer" in found.offer.engine.missing


def test_another_kind_of_server_is_told_apart():
    page = {"GET /api/version": lambda request: web.Response(text="<html>")}
    with OpenAI() as openai, Altered(page) as website:
        for offer in (configured(openai.url, api_key=openai.key), configured(website.url)):
            assert "is not Ollama" in survey(offer, context=None).offer.engine.missing


def test_pulling_reports_progress_and_makes_the_engine_ready():
    with Ollama([]) as ollama:
        steps = list(pull(configured(ollama.url)))
        assert survey(configured(ollama.url), context=None).offer.engine.missing is None
    assert [done for _, done, _ in steps] == [0, 0, 10**9, 2 * 10**9, 2 * 10**9]
    assert steps[-1] == ("success", 2 * 10**9, 2 * 10**9)


@pytest.mark.parametrize(
    ("last", "cause"), [('{"error": "no space left"}\n', "no space left"), ("", "broke off")]
)
def test_a_pull_that_does_not_finish_is_a_failure(last, cause):
    broken = {"POST /api/pull": lambda request: web.Response(text='{"status": "pulling manifest"}\n' + last)}
    with Altered(broken) as ollama, pytest.raises(EngineFailure, match=cause):
        list(pull(configured(ollama.url)))


def test_the_window_grows_in_steps_and_never_shrinks():
    windows, offer = Windows(), configured("http://127.0.0.1:1")
    sizes = [windows.options(attempt(offer, tokens))["num_ctx"] for tokens in (10, 900, 2000, 10, 30_000, 10)]
    assert sizes == [4096, 4096, 8192, 8192, 32_768, 32_768]
    assert windows.options(attempt(replace(offer, model="ollama_chat/other"), 10))["num_ctx"] == 4096


def test_an_agents_huge_cap_does_not_take_the_whole_context():
    offer = replace(configured("http://127.0.0.1:1"), context=131_072)
    assert Windows().options(attempt(offer, 100, 128_000))["num_ctx"] == 16_384


def test_a_second_process_keeps_the_window_that_is_loaded():
    with Ollama() as ollama:
        for tokens in (5000, 10):
            call = attempt(survey(configured(ollama.url), context=None).offer, tokens)
            assert chat(call, "hello", Windows().options(call)).ok
    assert (ollama.loaded, ollama.reloads) == ({"llama3.2:3b": 16_384}, 0)


def test_dense_text_leaves_room_for_its_answer():
    with Ollama(bytes_per_token=1.4) as ollama:
        call = attempt(configured(ollama.url), 1400, 1000)
        assert chat(call, "0f," * 1820, Windows().options(call)).ok
    assert ollama.calls[0].max_tokens == 1000


def test_calls_refused_together_enlarge_the_window_once_and_all_try_again():
    windows, offer = Windows(), replace(configured("http://127.0.0.1:1"), context=131_072)
    calls = [attempt(offer, 10) for _ in range(8)]
    assert {windows.options(call)["num_ctx"] for call in calls} == {4096}
    assert {(windows.grow(call), windows.options(call)["num_ctx"]) for call in calls} == {(True, 16_384)}


def test_importing_needs_neither_aiohttp_nor_litellm():
    code = "import sys, router.engines.ollama; assert not {'aiohttp', 'litellm'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_real_ollama_is_surveyed(real_ollama):
    found = survey(configured(real_ollama.url), context=None)
    assert (found.offer.bare_model, found.offer.context) == (real_ollama.model, real_ollama.context)
    assert found.offer.abilities == {"tools", "json"}
    assert "is not Ollama" in survey(configured(f"{real_ollama.url}/v1"), context=None).offer.engine.missing


def test_a_real_ollama_says_why_it_cannot_pull(real_ollama):
    with pytest.raises(EngineFailure, match="invalid model name"):
        list(pull(configured(real_ollama.url, "no such!")))


def test_a_real_ollama_refuses_a_long_prompt_at_every_window_and_never_cuts_it(real_ollama):
    offer = replace(configured(real_ollama.url, real_ollama.model), context=real_ollama.context)
    windows, call, tried = Windows(), attempt(offer, 10), []
    while not tried or windows.grow(call):
        tried.append(windows.options(call)["num_ctx"])
        reply = chat(call, "apple " * 9000, windows.options(call))
        assert (reply.status_code, reply.json()) == (
            400,
            {"error": "the input length exceeds the context length"},
        )
    assert tried == [4096, 8192]
    assert survey(offer, context=None).offer.traits["loaded_window"] == 8192


def test_a_real_ollama_ends_an_answer_that_fills_the_window_and_drops_no_prompt(real_ollama):
    call = attempt(survey(configured(real_ollama.url, real_ollama.model), context=32).offer, 10, 200)
    answer = chat(call, "Write a long story about a dragon.", Windows().options(call)).json()
    assert answer["done_reason"] == "length"
    assert answer["prompt_eval_count"] + answer["eval_count"] == 32 + 1
