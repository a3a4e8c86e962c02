"""Models that charge more than their request shows are held for it."""

from tests.engines.translation_rig import PIXEL


def served_by(world, model, usd):
    engines = {"PNX": {"model": f"openai/{model}", "economy_model": None}}
    return world.configure(only=["PNX"], engines=engines, budgets={"spend": {"usd": usd}}).serve()


def test_a_search_model_s_fee_is_held(world):
    assert served_by(world, "gpt-5-search-api", 0.009).chat(model="PNX", max_tokens=10).status_code == 402


def test_an_image_is_held_at_what_gpt_4o_mini_counts_it_as(world):
    image = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}]
    assert served_by(world, "gpt-4o-mini", 0.007).chat(image, model="PNX", max_tokens=10).status_code == 402
